"""Releases what was tested: the order of release, channels and retention."""
