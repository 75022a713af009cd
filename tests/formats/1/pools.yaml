schema: 1
cluster: gpu.example.com
provider: aws
accelerator_label: example.com/accelerator
region: us-east-1
zones: [us-east-1a]
os: 13.3.0
flavor: aws-gardener
volume_gib: 200
mig_strategy: mixed
namespace: gpu
pull_secret: registry-login
prometheus_labels: [release=monitoring]
test_image: registry.example/python:3.13

pools:
  - {name: legacy, machine: p2.xlarge, min: 1, max: 2, driver: 470.256.02, zones: us-east-1b}
  - {name: infer, machine: g6.xlarge, max: 10, os: [13.1.0, 13.2.0], cuda: 12.2, driver: 535}
  - {name: shared, machine: g4dn.xlarge, max: 4, time_slices: 4, resource: nvidia.com/gpu.shared}
  - {name: small, machine: p5.4xlarge, max: 2, mig: all-1g.10gb}
  - {name: own, machine: rack.large, gpu: "10de:20b0", gpus: 2, max: 3, mig: {1g.5gb: 2, 3g.20gb: 1}}
  - name: train
    machine: p4d.24xlarge
    max: 8
    mig:
      - {gpus: 0-1, layout: all-balanced}
      - {gpus: [2, 4], layout: {4g.20gb: 1}}

gardener:
  image_name: gpu-node
  extension: os-site
  cloud_profile: aws-site
  namespace: garden-example
  capabilities: true
kops:
  subnets: [private-a]
  containerd: 1.7
karpenter:
  instance_profile: nodes
  join_script: join.sh
autodriver:
  manifest: https://store.example/gpu
  registry_auth_file: login
