description: cloud-init, a serial console, and the disk drivers of virtual machines
type: element
features:
  include: [server]
