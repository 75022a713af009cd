# Its nodes report no VERSION_ID.
os_id: gardenlinux
kernel_flavor: cloud
repositories:
  - {archive: gardenlinux, suite: $version}
toolkit_base: debian-13
# Our features need these, and Garden Linux does not import them.
borrowed: [busybox, linux-sysctl-defaults]
