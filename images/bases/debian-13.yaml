os_id: debian
version_id: 13
kernel_flavor: cloud
repositories:
  - {archive: debian, suite: trixie, components: [main, contrib, non-free, non-free-firmware]}
  - {archive: debian, suite: trixie-updates, components: [main, contrib, non-free, non-free-firmware]}
  - {archive: debian-security, suite: trixie-security, components: [main, contrib, non-free, non-free-firmware]}
# The toolkit needs a newer Go than the release has.
go_repositories:
  - {archive: debian, suite: trixie-backports}
