url: https://us.download.nvidia.com
