"""The tasks that look at a fleet and at a manifest."""
