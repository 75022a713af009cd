"""Joins node images to a real Kubernetes control plane on loopback."""
