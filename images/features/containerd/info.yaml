description: containerd and runc, and what a Kubernetes node's network needs
type: element
features:
  include: [server]
