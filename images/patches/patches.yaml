patches:
  - file: open-550-pci-resize-resource.patch
    driver: 550
    modules: [open]
    reason: pci_resize_resource() gained an argument, which stable kernels backported.
