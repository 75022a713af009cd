# yaml-language-server: $schema=matrix.schema.json
# Installers for nodes that run Garden Linux's own images. For node images of your own from its
# packages, remove `images`, add `toolkit: 1.20.2` and set `flavors: [aws-gardener]`.
schema: 1
name: gardenlinux
images: false
flavors: [cloud, metal]
os:
  - {version: 1877.23, base: gardenlinux}
  - {version: 2150.9.0, base: gardenlinux}
drivers:
  - {version: 580, source: nvidia}
  - {version: 595, source: nvidia, modules: [open]}
