"""The tasks of a published store."""
