"""Which GPUs a driver supports, and with which module types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

ModuleType = Literal["open", "proprietary"]
MODULE_TYPES: tuple[ModuleType, ...] = ("open", "proprietary")
# The daemons of NVSwitch machines. NVLink 5 needs both.
FabricPart = Literal["fabricmanager", "nvlsm"]
NVIDIA_VENDOR_ID = "10de"

Chip = Mapping[str, Any]


@dataclass(frozen=True, order=True)
class Gpu:
    pci_id: str
    name: str
    module_types: tuple[ModuleType, ...]


def supported_gpus(
    chips: Sequence[Chip], overrides: Iterable[Gpu], built: Iterable[ModuleType]
) -> list[Gpu]:
    """Read the `chips` of a supported-gpus.json, for a driver built with these module types.

    An override adds a GPU that the list omits. It never contradicts what the list says.
    """
    # Older lists never use this flag, and there `kernelopen` alone means either module type.
    marks_proprietary = any("gsp_proprietary_supported" in _features(chip) for chip in chips)
    listed = [
        Gpu(_pci_id(chip), chip["name"], _module_types(chip, marks_proprietary)) for chip in chips
    ]
    listed_ids = {gpu.pci_id for gpu in listed}
    available = set(built)
    usable: dict[tuple[str, str], set[ModuleType]] = {}
    for gpu in [*listed, *(gpu for gpu in overrides if gpu.pci_id not in listed_ids)]:
        usable.setdefault((gpu.pci_id, gpu.name), set()).update(available & set(gpu.module_types))
    return sorted(Gpu(*key, tuple(sorted(types))) for key, types in usable.items() if types)


def unsupported_gpus(chips: Sequence[Chip], supported: Iterable[Gpu]) -> dict[str, str]:
    """By PCI id, what each GPU needs that the list knows and this driver cannot run."""
    supported_ids = {gpu.pci_id for gpu in supported}
    needs: dict[str, str] = {}
    for chip in chips:
        if _pci_id(chip) not in supported_ids:
            if legacy := chip.get("legacybranch"):
                need = f"branch {legacy.partition('.')[0]}"
            else:
                need = f"the {'open' if 'kernelopen' in _features(chip) else 'proprietary'} modules"
            needs.setdefault(_pci_id(chip), f"{chip['name']} needs {need}")
    return needs


def _pci_id(chip: Chip) -> str:
    return f"{NVIDIA_VENDOR_ID}:{int(chip['devid'], 16):04x}"


def _features(chip: Chip) -> Sequence[str]:
    return chip.get("features") or ()


def _module_types(chip: Chip, marks_proprietary: bool) -> tuple[ModuleType, ...]:
    # First, because a dropped GPU can still carry `kernelopen`.
    if "legacybranch" in chip:
        return ()
    if "kernelopen" not in _features(chip):
        return ("proprietary",)
    if marks_proprietary and "gsp_proprietary_supported" not in _features(chip):
        return ("open",)
    return MODULE_TYPES
