"""Typed values and rules. Nothing here reads a file, starts a process or uses the network."""
