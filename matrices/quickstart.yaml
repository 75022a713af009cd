# yaml-language-server: $schema=matrix.schema.json
schema: 1
name: gpu-node
toolkit: 1.20.2
containerd: 2.3
flavors: [aws-gardener]
architectures: [amd64]
os:
  - {version: 13.0.0, base: debian-13, kernel: newest}
drivers:
  - {version: 550, source: debian-13, modules: [open, proprietary]}
