url: https://developer.download.nvidia.com/compute/nvidia-driver/redist
