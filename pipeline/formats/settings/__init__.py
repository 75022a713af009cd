"""Sections of a matrix or a pools file, each on one subject."""
