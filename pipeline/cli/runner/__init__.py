"""Where a task runs: on this host, or in the builder container."""
