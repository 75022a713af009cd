# The GPU of each EC2 instance family, from Karpenter's instance type reference, with the id that
# pci.ids gives that model. Among types of one size, `smoke` tries the families in this order.
# `nvswitch` applies to a family's types with several GPUs, which need a fabric manager.
families:
  g4dn: {pci_id: "10de:1eb8"}  # T4
  g6: {pci_id: "10de:27b8"}  # L4
  g5: {pci_id: "10de:2237"}  # A10G
  g6e: {pci_id: "10de:26b9"}  # L40S
  g7: {pci_id: "10de:2c3a"}  # RTX PRO 4500
  g7e: {pci_id: "10de:2bb5"}  # RTX PRO 6000
  p3dn: {pci_id: "10de:1db5"}  # V100, 32 GB
  p4d: {pci_id: "10de:20b0", nvswitch: true}  # A100, 40 GB
  p4de: {pci_id: "10de:20b2", nvswitch: true}  # A100, 80 GB
  p5: {pci_id: "10de:2330", nvswitch: true}  # H100
  p5e: {pci_id: "10de:2335", nvswitch: true}  # H200
  p5en: {pci_id: "10de:2335", nvswitch: true}  # H200
  p6-b200: {pci_id: "10de:2901", nvswitch: true}
  p6-b300: {pci_id: "10de:3182", nvswitch: true}
