description: Physical machines, with the kernel that has their drivers
type: platform
features:
  include: [cloud]
