"""Reads the files of a project: its matrix, features, patches and lock, and the shipped data."""
