"""Runs each pair, in a VM or on cloud GPUs, and turns what it did into evidence."""
