"""Code that runs on a node: the standard library only."""
