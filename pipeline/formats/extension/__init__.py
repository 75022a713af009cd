"""The files and settings of the Gardener extension."""
