description: A writable /usr, and the packages that kOps's nodeup would install
type: element
features:
  include: [containerd]
