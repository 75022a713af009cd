"""A running fleet against a manifest."""
