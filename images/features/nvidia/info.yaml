description: The NVIDIA container runtime, ready for a driver under /run/nvidia/driver
type: element
features:
  include: [containerd]
