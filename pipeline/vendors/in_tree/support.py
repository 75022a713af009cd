"""Works out which GPUs an image can run, from its kernel's options, modules and firmware."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.formats.versions import numbers_of
from pipeline.host.tree import Tree
from pipeline.vendors.interface import Chip, InTreeDriver
from pipeline.vendors.modprobe import blacklisted, option_values

_FIRMWARE = "/usr/lib/firmware"
# The kernel also takes a firmware file with one of these suffixes, if it has the option.
_COMPRESSED = {".xz": "CONFIG_FW_LOADER_COMPRESS_XZ", ".zst": "CONFIG_FW_LOADER_COMPRESS_ZSTD"}
# How the PCI class of a display controller starts. Most GPUs are one, even with no display.
_DISPLAY_CLASS = "03"


@dataclass(frozen=True)
class ModuleInfo:
    """What a module says of itself."""

    # Patterns for the devices that it claims.
    aliases: tuple[str, ...]
    # The firmware files that it may ask for.
    firmware: tuple[str, ...]


@dataclass(frozen=True)
class GpuSupport:
    """Whether an image can run one GPU."""

    pci_id: str
    module: str
    # Why it cannot, or None if it can.
    obstacle: str | None


@dataclass(frozen=True)
class ImageKernel:
    """The kernel of an unpacked image, with all that decides which GPUs it runs."""

    tree: Tree
    release: str
    # The text of its .config.
    config: str
    command_line: str
    # Those of the vendor's modules that it has.
    modules: Mapping[str, ModuleInfo]

    def option(self, name: str) -> str:
        """Return the value of a kernel option, or "" if it is not set."""
        match = re.search(rf'^{name}="?([^"\n]*)', self.config, re.M)
        return match[1] if match else ""

    def arguments(self, name: str) -> list[str]:
        """Return each value that the command line gives to `name`."""
        return re.findall(rf"(?<!\S){re.escape(name)}=(\S*)", self.command_line)

    def is_blocked(self, module: str) -> bool:
        lists = self.arguments("module_blacklist") + self.arguments("modprobe.blacklist")
        return module in {*blacklisted(self.tree), *",".join(lists).split(",")}

    def is_modesetting_off(self, module: str) -> bool:
        """Whether the command line has `nomodeset`, and the module's `modeset` does not undo it."""
        is_undone = self._values_of(module, "modeset")[-1:] == ["1"]
        return "nomodeset" in self.command_line.split() and not is_undone

    def force_probe(self, module: str) -> list[str]:
        """Return the entries of the module's `force_probe`: device ids, or `*`, with `!` or not."""
        values = [
            self.option(f"CONFIG_DRM_{module.upper()}_FORCE_PROBE"),
            *self._values_of(module, "force_probe"),
        ]
        return values[-1].strip('"').lower().replace("0x", "").split(",")

    def has_firmware(self, name: str) -> bool:
        suffixes = ["", *(suffix for suffix, option in _COMPRESSED.items() if self.option(option))]
        folders = (_FIRMWARE, f"{_FIRMWARE}/updates")
        return any(self.tree.is_file(f"{at}/{name}{end}") for at in folders for end in suffixes)

    def _values_of(self, module: str, parameter: str) -> list[str]:
        """Return each value that a module's parameter is given. The last one counts."""
        from_files = option_values(self.tree, module, parameter)
        return from_files + self.arguments(f"{module}.{parameter}")


def judge_gpus(driver: InTreeDriver, kernel: ImageKernel) -> list[GpuSupport]:
    """Return a verdict on each GPU of the driver's chips. Of any other GPU nothing is known."""
    verdicts: dict[str, GpuSupport] = {}
    for chip in driver.chips:
        for pci_id in chip.pci_ids:
            obstacle = next(_obstacles(driver, chip, pci_id, kernel), None)
            earlier = verdicts.get(pci_id)
            if not earlier or (earlier.obstacle and not obstacle):
                verdicts[pci_id] = GpuSupport(pci_id, chip.module, obstacle)
    return [verdicts[pci_id] for pci_id in sorted(verdicts)]


def _obstacles(driver: InTreeDriver, chip: Chip, pci_id: str, kernel: ImageKernel) -> Iterator[str]:
    """Yield why the chip's module would not start this GPU, with the deepest cause first."""
    module = kernel.modules.get(chip.module)
    if not module:
        yield f"kernel {kernel.release} has no module {chip.module}"
        return
    for option in driver.options:
        if not kernel.option(option):
            yield f"kernel {kernel.release} is built without {option}"
    subject = f"{chip.module} of kernel {kernel.release}"
    if not any(fnmatchcase(_modalias(pci_id, chip.pci_class), each) for each in module.aliases):
        yield f"{subject} does not know {pci_id}"
    for name in chip.firmware:
        if name not in module.firmware:
            yield f"{subject} does not know this GPU: it never asks for {name}"
    for name in chip.firmware:
        if not kernel.has_firmware(name):
            yield f"the image lacks the firmware {name}"
    if kernel.is_blocked(chip.module):
        yield f"the image blocks the module {chip.module}"
    if chip.pci_class.startswith(_DISPLAY_CLASS) and kernel.is_modesetting_off(chip.module):
        yield f"`nomodeset` on the kernel's command line keeps {chip.module} from this GPU"
    yield from _force_probe_obstacles(chip, pci_id.partition(":")[2], kernel)


def _force_probe_obstacles(chip: Chip, device: str, kernel: ImageKernel) -> Iterator[str]:
    entries = kernel.force_probe(chip.module)
    is_forced = device in entries or entries == ["*"]
    is_too_old = numbers_of(kernel.release) < numbers_of(chip.probes_since or "")
    if f"!{device}" in entries or entries == ["!*"]:
        yield f"the image's {chip.module}.force_probe blocks {device}"
    elif (chip.needs_force_probe or is_too_old) and not is_forced:
        yield (
            f"{chip.module} of kernel {kernel.release} takes this GPU only with "
            f"{chip.module}.force_probe={device}"
        )


def _modalias(pci_id: str, pci_class: str) -> str:
    """Return the name by which the kernel asks for a device's module."""
    vendor, device = pci_id.upper().split(":")
    base, sub = pci_class.upper()[:2], pci_class.upper()[2:]
    return f"pci:v0000{vendor}d0000{device}sv00000000sd00000000bc{base}sc{sub}i00"
