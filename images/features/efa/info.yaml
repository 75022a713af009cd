description: The driver of Amazon's Elastic Fabric Adapter, for training on several nodes
type: element
features:
  include: [localdisks]
# Debian's kernels have its source, and are built without it.
kernel_modules:
  - name: efa
    kernel_source: drivers/infiniband/hw/efa
    make: [CONFIG_INFINIBAND_EFA=m]
