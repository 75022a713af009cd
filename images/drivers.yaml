# End-of-life dates are from endoflife.date, a community source. `max_cuda` is the CUDA level
# that nvidia-smi reports for the branch.
branches:
  470: {max_cuda: 11.4, end_of_life: 2024-07-20}
  535: {max_cuda: 12.2, end_of_life: 2026-06-01}
  550: {max_cuda: 12.4, end_of_life: 2025-04-17}
  570: {max_cuda: 12.8, end_of_life: 2026-01-27}
  575: {max_cuda: 12.9, end_of_life: 2026-06-03}
  580: {max_cuda: 13.0, end_of_life: 2028-08-04}
  590: {max_cuda: 13.1, end_of_life: 2026-12-22}
  595: {max_cuda: 13.2, end_of_life: 2027-03-24}
  610: {max_cuda: 13.3, end_of_life: 2027-08-03}

# GPUs that a driver supports although its supported-gpus.json omits them.
gpu_overrides:
  - pci_id: 10de:1eb8
    name: Tesla T4
    driver: ">=535,<=550"
    modules: [open, proprietary]
    source: Listed in the GSP firmware chapter (gsp.html) of the 535.274.02 and 550.163.01 READMEs.
