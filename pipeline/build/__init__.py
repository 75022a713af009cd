"""Turns a lock into node images, installers, static evidence and a manifest."""
