"""Runs the GPU checks as a Job on a node of the user's own cluster."""
