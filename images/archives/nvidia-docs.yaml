url: https://docs.nvidia.com
