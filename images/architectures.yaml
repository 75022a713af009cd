# What gpubake knows about each processor architecture that it builds for, by Debian's name.
# A cloud's or a vendor's own spelling of an architecture is kept with that cloud or vendor.

amd64:
  uname: x86_64
  elf_machine: 62
  library_dir: usr/lib/x86_64-linux-gnu
  loader: usr/lib64/ld-linux-x86-64.so.2

  efi_program: BOOTX64.EFI
  grub_efi_target: x86_64-efi
  grub_bios_target: i386-pc
  tools: [grub-efi-amd64-bin, grub-pc-bin]

  # From the Discoverable Partitions Specification.
  root_type: 4f68bce3-e8cd-4db1-96e7-fbcaf984b709
  usr_type: 8484680c-9521-48c6-9c11-b0720656f69e
  usr_verity_type: 77ff5f63-e7b6-4633-acf4-1565b864c0e6

  qemu:
    program: qemu-system-x86_64
    package: qemu-system-x86
    machine: q35
    cpus:
      kvm: max
      # Emulated, the instructions that speed up copying and hashing are slower than plain code.
      # QEMU 7.2 has left garbage in the flags at the retry of a cmpxchg16b, and the guest panicked.
      tcg: qemu64,-cx16,+popcnt,+rdrand,+sse4.1,+sse4.2,+ssse3
    firmware_package: ovmf
    firmware: /usr/share/OVMF/OVMF_CODE_4M.fd
    secure_boot_firmware: /usr/share/OVMF/OVMF_CODE_4M.secboot.fd
    firmware_variables: /usr/share/OVMF/OVMF_VARS_4M.fd
