description: QEMU and KVM hosts, such as libvirt and Proxmox
type: platform
features:
  include: [cloud]
