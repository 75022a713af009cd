# yaml-language-server: $schema=matrix.schema.json
schema: 1
name: gpu-node
toolkit: 1.20.2
containerd: 2.3
flavors: [aws-gardener]
architectures: [amd64]
os:
  - {version: 13.1.0, base: debian-13, kernel: previous, containerd: base}
  - {version: 13.2.0, base: debian-13, toolkit: 1.19.1}
  - {version: 13.3.0, base: debian-13}
drivers:
  - {version: 470, source: debian-sid}
  - {version: 535, source: debian-13}
  - {version: 550, source: debian-13, modules: [open, proprietary]}
