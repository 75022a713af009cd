"""The tasks that serve worker pools."""
