"""Resolves a matrix against the archives, and pins what it finds."""
