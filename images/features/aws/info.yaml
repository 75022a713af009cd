description: Amazon EC2, on Nitro and Xen
type: platform
features:
  include: [cloud]
