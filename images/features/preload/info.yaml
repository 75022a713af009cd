description: Imports the container images that the node image holds into containerd, at boot
type: element
features:
  include: [containerd]
