"""The format of images/architectures.yaml, which holds the facts of each processor architecture."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.formats.user_file.fields import UserFileModel


class QemuSettings(UserFileModel):
    """How QEMU runs a guest of one architecture."""

    program: str
    # The Debian package that has the program.
    package: str
    machine: str
    # The value of `-cpu` for each accelerator.
    cpus: Mapping[str, str]
    # The Debian package that has the three UEFI files below.
    firmware_package: str
    firmware: Path
    secure_boot_firmware: Path
    firmware_variables: Path


class Architecture(UserFileModel):
    """One row of the table. Paths inside an image have no leading slash."""

    # What `uname -m` prints.
    uname: str
    # The `e_machine` in the header of its ELF files.
    elf_machine: int
    # Debian's folder for shared libraries.
    library_dir: str
    # The dynamic loader.
    loader: str
    # The file in /EFI/BOOT that UEFI firmware starts.
    efi_program: str
    # The formats that `grub-mkimage` writes.
    grub_efi_target: str
    grub_bios_target: str
    # Packages that build steps need in addition to the `tools` of toolsets.yaml.
    tools: tuple[str, ...]
    # GPT partition types.
    root_type: str
    usr_type: str
    usr_verity_type: str
    qemu: QemuSettings
