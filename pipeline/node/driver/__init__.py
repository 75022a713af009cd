"""`nvidia-driver`, the entry point of an installer."""
