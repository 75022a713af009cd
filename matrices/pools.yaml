# yaml-language-server: $schema=pools.schema.json
# A cluster with GPUs from Kepler to Hopper, for the pairs of debian.yaml.
schema: 1
cluster: gpu.example.com
zones: [us-east-1a]

pools:
  - {name: kepler, machine: p2.xlarge, min: 0, max: 2}
  - {name: legacy, machine: p3dn.24xlarge, min: 0, max: 2}
  # In mid-upgrade: new nodes get 13.3.0, with a driver that 13.1.0 has too.
  - {name: infer, machine: g6.xlarge, min: 0, max: 10, os: [13.1.0, 13.3.0]}
  - {name: notebooks, machine: g4dn.xlarge, min: 0, max: 4, driver: 535, time_slices: 4}
  - {name: small-jobs, machine: p5.4xlarge, min: 0, max: 2, cuda: 12.2, mig: all-1g.10gb}

gpu_operator:
  drivers: per-pool
gardener:
  namespace: garden-example
kops:
  version: 1.36
# For Karpenter on EKS. It needs images with a kubelet: see `aws-eks` in kubernetes.yaml.
karpenter:
  role: KarpenterNodeRole-example
