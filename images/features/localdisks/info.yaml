description: setup-local-disks, which puts containerd's and the kubelet's data on the machine's NVMe disks
type: element
features:
  include: [containerd]
