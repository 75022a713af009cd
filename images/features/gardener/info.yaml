description: What Gardener's user data and node agent expect of a worker
type: element
features:
  include: [containerd]
