"""The manifest as a page for people."""
