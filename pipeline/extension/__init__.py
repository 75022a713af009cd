"""The Gardener extension: its two controllers, and what builds and runs them."""
