"""The smoke test, as it runs inside a booted node image."""
