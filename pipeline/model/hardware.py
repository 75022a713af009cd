"""The tables of GPUs and of the clouds' machines."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pipeline.model.catalog import PciId
from pipeline.model.fields import Many, ModuleTypeName, Name, Written, shaped
from pipeline.node.gpus import FabricPart

Cloud = Literal["aws", "gcp", "azure"]
CLOUDS: tuple[Cloud, ...] = ("aws", "gcp", "azure")


class Architecture(Written):
    name: str
    device_ids: Many[Annotated[str, shaped(r"[0-9a-f]{4}-[0-9a-f]{4}", "a run of device ids")]]
    first_branch: int | None = None
    last_branch: int | None = None
    modules: Many[ModuleTypeName] = ("open", "proprietary")

    def has(self, pci_id: str) -> bool:
        return any(run[:4] <= pci_id[-4:] <= run[-4:] for run in self.device_ids)


class Placement(Written):
    slots: int
    starts: tuple[int, ...]
    first_branch: int | None = None


class MigOffer(Written):
    geometry: Name
    profiles: tuple[str, ...]


class GpuEntry(Written):
    pci_id: PciId
    model: str
    name: str
    also: str = ""
    first_branch: int | None = None
    mig: MigOffer | None = None


class GpuTable(Written):
    architectures: tuple[Architecture, ...]
    mig_geometries: dict[Name, tuple[Placement, ...]]
    gpus: tuple[GpuEntry, ...]


class InstanceFamily(Written):
    pci_id: PciId
    types: dict[int, tuple[str, ...]]
    arch: Literal["amd64", "arm64"] = "amd64"
    nvswitch: bool = False
    nvlink5: bool = False
    needs_grid: bool = False
    bios_only: bool | tuple[str, ...] = False

    def fabric(self, gpus: int) -> tuple[FabricPart, ...]:
        """What an installer needs for CUDA to start on its types with that many GPUs."""
        if not self.nvswitch or gpus == 1:
            return ()
        return ("fabricmanager", "nvlsm") if self.nvlink5 else ("fabricmanager",)

    def is_bios_only(self, name: str) -> bool:
        return self.bios_only if isinstance(self.bios_only, bool) else name in self.bios_only


def fabric_gap(needed: Sequence[FabricPart], held: Sequence[FabricPart]) -> str | None:
    """What follows "the installer has", if it lacks a part."""
    words = {"fabricmanager": "no fabric manager", "nvlsm": "no nvlsm, which NVLink 5 needs"}
    return next((words[part] for part in needed if part not in held), None)


class MachineTable(Written):
    aws: dict[Name, InstanceFamily]
    gcp: dict[Name, InstanceFamily]
    azure: dict[Name, InstanceFamily]
