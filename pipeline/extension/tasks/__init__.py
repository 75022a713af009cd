"""The tasks `extension-build` and `extension-run`."""
