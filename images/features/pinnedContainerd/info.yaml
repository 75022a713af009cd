description: containerd 2 and its runc in place of the base's packages. The matrix key `containerd` adds this feature
type: element
features:
  include: [containerd]
components: [containerd, runc]
