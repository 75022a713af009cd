schema: 1
name: gpu-node
toolkit: 1.20.2
flavors: [aws-gardener]
architectures: [amd64]
os:
  - {version: 13.1.0, base: debian-13, kernel: previous}
  - {version: 13.2.0, base: debian-13, toolkit: 1.19.1}
drivers:
  - {version: 550, source: debian-13, modules: [open, proprietary]}
  - {version: 535, source: debian-13, revision: 2}
exclude:
  - {driver: "<560", kernel: ">=6.19", reason: does not compile}
mirrors: {debian: https://mirror.example.com/debian}
smoke: {on: ec2, bucket: staging, instance_type: [g4dn.xlarge], max_minutes: 20}
archives:
  site:
    url: https://apt.example.com/debian
    keys:
      url: https://apt.example.com/key.asc
      fingerprints: [0123456789ABCDEF0123456789ABCDEF01234567]
bases:
  site-13:
    os_id: debian
    version_id: 13
    kernel_flavor: cloud
    repositories:
      - {archive: debian, suite: trixie}
      - {archive: debian-security, suite: trixie-security}
      - {archive: site, suite: stable, components: [main]}
    go_repositories:
      - {archive: debian, suite: trixie-backports}
