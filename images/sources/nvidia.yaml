base: debian-13
runfiles:
  archive: nvidia
  # Data centre releases, then desktop releases.
  paths:
    - tesla/$version/NVIDIA-Linux-x86_64-$version.run
    - XFree86/Linux-x86_64/$version/NVIDIA-Linux-x86_64-$version.run
  releases: {archive: nvidia-docs, path: datacenter/tesla/drivers/releases.json}
  redistributables: nvidia-redist
