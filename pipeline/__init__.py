"""gpubake: GPU node images and matching NVIDIA driver installers, from a matrix."""

__version__ = "0.1.0"
