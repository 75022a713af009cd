# End-of-life dates are from endoflife.date, a community source. `max_cuda` is the CUDA level
# that nvidia-smi reports for the branch.
branches:
  470: {max_cuda: 11.4, end_of_life: 2024-07-20}
  535: {max_cuda: 12.2, end_of_life: 2026-06-01}
  550: {max_cuda: 12.4, end_of_life: 2025-04-17}

# GPUs that a driver supports although its supported-gpus.json omits them.
gpu_overrides:
  - pci_id: 10de:1eb8
    name: Tesla T4
    driver: ">=535,<=550"
    modules: [open, proprietary]
    source: Listed in the GSP firmware chapter (gsp.html) of the 535.274.02 and 550.163.01 READMEs.
