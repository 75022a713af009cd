"""The builder container, on the user's Docker engine."""
