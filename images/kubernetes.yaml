# Which containerd goes with which Kubernetes, and when each series of containerd ends.
# docs/reference/tables.md explains the keys, and how to add rows of your own.
#
# Both tables are from containerd's RELEASES.md of August 2026. That file drops a row when its
# Kubernetes version ends, so the rows up to 1.31 are from the file's history.

# For each minor version of the kubelet: the oldest supported release of each series of containerd.
kubernetes:
  - {kubernetes: "1.26", containerd: [1.6.15, 1.7.0]}
  - {kubernetes: "1.27", containerd: [1.6.15, 1.7.0]}
  - {kubernetes: "1.28", containerd: [1.6.15, 1.7.0]}
  - {kubernetes: "1.29", containerd: [1.6.27, 1.7.11]}
  - {kubernetes: "1.30", containerd: [1.6.28, 1.7.13, 2.0.0, 2.1.0]}
  - {kubernetes: "1.31", containerd: [1.6.34, 1.7.20, 2.0.0, 2.1.0]}
  - {kubernetes: "1.32", containerd: [1.6.36, 1.7.24, 2.0.1, 2.1.0]}
  - {kubernetes: "1.33", containerd: [1.6.36, 1.7.24, 2.0.4, 2.1.0]}
  - {kubernetes: "1.34", containerd: [1.6.39, 1.7.28, 2.0.6, 2.1.3]}
  - {kubernetes: "1.35", containerd: [1.7.28, 2.1.5, 2.2.0]}
  - {kubernetes: "1.36", containerd: [2.2.0, 2.3.0]}

# For 1.7 and 2.0 the source names only a month, so the date here is that month's last day.
containerd:
  - {series: "1.4", end_of_life: 2022-03-03}
  - {series: "1.5", end_of_life: 2023-02-28}
  - {series: "1.6", end_of_life: 2025-08-23}
  - {series: "1.7", end_of_life: 2026-09-30}
  - {series: "2.0", end_of_life: 2027-03-31}
  - {series: "2.1", end_of_life: 2026-07-03}
  - {series: "2.2", end_of_life: 2026-11-06}
  - {series: "2.3", end_of_life: 2028-04-30}
