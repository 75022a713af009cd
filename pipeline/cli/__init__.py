"""Thin tasks and terminal output."""
