description: systemd, DHCP networking, time, SSH, and a root file system that grows
type: element
features:
  include: [base]
