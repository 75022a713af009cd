# User space is the compute, utility and video libraries. A cloud kernel has no DRM, so the
# graphics libraries are left out.
base: debian-13
branches:
  550:
    modules:
      open: nvidia-open-kernel-dkms
      proprietary: nvidia-kernel-dkms
    documentation: nvidia-driver
    userspace:
      - firmware-nvidia-gsp
      - libcuda1
      - libcudadebugger1
      - libnvcuvid1
      - libnvidia-cfg1
      - libnvidia-encode1
      - libnvidia-ml1
      - libnvidia-nvvm4
      - libnvidia-opticalflow1
      - libnvidia-pkcs11-openssl3
      - libnvidia-ptxjitcompiler1
      - nvidia-cuda-mps
      - nvidia-driver-bin
      - nvidia-opencl-icd
      - nvidia-smi
  535:
    modules:
      proprietary: nvidia-tesla-535-kernel-dkms
    documentation: nvidia-tesla-535-driver
    userspace:
      - firmware-nvidia-tesla-535-gsp
      - libnvidia-tesla-535-cfg1
      - libnvidia-tesla-535-cuda1
      - libnvidia-tesla-535-cudadebugger1
      - libnvidia-tesla-535-encode1
      - libnvidia-tesla-535-ml1
      - libnvidia-tesla-535-nvcuvid1
      - libnvidia-tesla-535-nvvm4
      - libnvidia-tesla-535-opticalflow1
      - libnvidia-tesla-535-pkcs11-openssl3
      - libnvidia-tesla-535-ptxjitcompiler1
      - nvidia-tesla-535-driver-bin
      - nvidia-tesla-535-opencl-icd
      - nvidia-tesla-535-smi
