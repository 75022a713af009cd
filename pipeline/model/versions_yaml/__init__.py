"""The matrix file of gardenlinux-nvidia-installer."""
