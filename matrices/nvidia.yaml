# yaml-language-server: $schema=matrix.schema.json
# Debian images with NVIDIA's current drivers. 580 is the last branch for Volta and older GPUs.
schema: 1
name: gpu-node
toolkit: 1.20.2
containerd: 2.3
flavors: [aws-gardener]
os:
  - {version: 13.0.0, base: debian-13}
drivers:
  - {version: 580, source: nvidia}
  - {version: 595, source: nvidia, modules: [open]}
