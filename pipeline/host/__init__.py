"""This machine: processes, the sandbox, downloads and the cache."""
