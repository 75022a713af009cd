"""The tables of GPUs and of the clouds' machines."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pipeline.errors import InputError, suggest
from pipeline.formats.user_file.fields import (
    Many,
    ModuleTypeName,
    Name,
    UserFileModel,
    debian_arch_name,
    matching,
    to_lower_case,
)
from pipeline.formats.user_file.table_fields import AnyPciId, Line, PciId
from pipeline.formats.vendors import NVIDIA, vendor_of
from pipeline.node.gpus import FabricPart

Cloud = Literal["aws", "gcp", "azure", "openstack"]
# Those in images/machines.yaml. An OpenStack site names its own machines.
CLOUDS: tuple[Cloud, ...] = ("aws", "gcp", "azure")

PROCESSORS = ("amd64", "arm64")
Processor = Annotated[Literal["amd64", "arm64"], BeforeValidator(to_lower_case)]
MigProfile = Annotated[str, matching(r"[1-7]g\.[0-9]{1,3}gb", "a MIG profile, such as 1g.5gb")]

_BRANDS = frozenset({"nvidia", "tesla", "geforce"})


def parse_processor(text: str) -> str:
    """Return the architecture that a user's text names, as Debian or as `uname` spells it."""
    arch = debian_arch_name(str(text).strip().lower())
    if arch not in PROCESSORS:
        raise InputError(f"{text!r:.60} is not an architecture", suggest(arch, PROCESSORS))
    return arch


class GpuArchitecture(UserFileModel):
    """A generation of GPUs, such as Hopper, and the drivers that run it."""

    name: str
    device_ids: Many[Annotated[str, matching(r"[0-9a-f]{4}-[0-9a-f]{4}", "a run of device ids")]]
    first_branch: int | None = None
    last_branch: int | None = None
    modules: Many[ModuleTypeName] = ("open", "proprietary")
    # Whether some of its GPUs go on boards with NVSwitches, besides those whose rows say so.
    hgx: bool = False
    nvlink5: bool = False

    def has(self, pci_id: str) -> bool:
        """Whether the GPU is NVIDIA's, and its device id is in one of the ranges."""
        if vendor_of(pci_id) != NVIDIA:
            return False
        device_id = pci_id[-4:]
        for id_range in self.device_ids:
            first, last = id_range.split("-")
            if first <= device_id <= last:
                return True
        return False


class Placement(UserFileModel):
    """How many of a GPU's memory slots one MIG profile takes, and at which it may start."""

    slots: int
    starts: tuple[int, ...]
    first_branch: int | None = None


class MigOffer(UserFileModel):
    """How a GPU can be split into Multi-Instance GPU (MIG) devices."""

    geometry: Name = Field(
        description="Where MIG devices can sit in the GPU: `seven` (as in the A100) or `four` (as "
        "in the A30)."
    )
    profiles: tuple[MigProfile, ...] = Field(
        description="The GPU's profiles, such as `1g.5gb`, in the order that `images/gpus.yaml` "
        "gives for the geometry."
    )


class GpuEntry(UserFileModel):
    """One variant of a GPU. A row for a shipped PCI id keeps the facts that it does not state."""

    never_blank = ("architecture", "first_branch", "arch", "grace", "hgx", "mig")

    pci_id: AnyPciId = Field(description="The GPU's PCI id, such as `10de:20b0`.")
    name: Line = Field(description="The GPU's name, as `nvidia-smi` prints it.")
    model: Line | None = Field(
        None,
        description="A short name that covers all variants, such as `A100`. Default: its `name`.",
    )
    also: str = Field(
        "", description="More words by which people name this variant, such as `SXM5`."
    )
    architecture: Line | None = Field(
        None, description="The GPU's generation, such as `Hopper`. Default: judged by its PCI id."
    )
    first_branch: int | None = Field(
        None,
        ge=100,
        le=999,
        description="The first driver branch that lists the GPU. It serves only as advice.",
    )
    arch: Processor | None = Field(
        None, description="Set it if the GPU comes with only one kind of processor."
    )
    grace: bool | None = Field(
        None,
        description="Whether the GPU shares its memory with NVIDIA's Grace processor, as in GH200. "
        "Such a machine needs a kernel and settings of its own.",
    )
    hgx: bool | None = Field(
        None,
        description="Whether the GPU is made for HGX boards, on which NVSwitches connect eight "
        "GPUs.",
    )
    mig: MigOffer | None = Field(None, description="The GPU's MIG profiles, if it can be split.")


class GpuTable(UserFileModel):
    """images/gpus.yaml: the GPUs that gpubake knows by name."""

    architectures: tuple[GpuArchitecture, ...]
    mig_geometries: dict[Name, tuple[Placement, ...]]
    # By PCI id, the variants of a GPU's profiles beyond +me of its smallest.
    mig_variants: dict[PciId, tuple[str, ...]] = {}
    gpus: tuple[GpuEntry, ...]

    def architecture_named(self, name: str) -> GpuArchitecture | None:
        for architecture in self.architectures:
            if architecture.name.lower() == name.lower():
                return architecture
        return None

    def architecture_of(self, pci_id: str) -> GpuArchitecture | None:
        """Return the architecture that the GPU's row states, or else the one with its device id."""
        for entry in self.gpus:
            if entry.pci_id == pci_id and entry.architecture:
                return self.architecture_named(entry.architecture)
        for architecture in self.architectures:
            if architecture.has(pci_id):
                return architecture
        return None

    def variants_named(self, name: str) -> list[GpuEntry]:
        """Return the variant with this full name, or else all that a short name (A100) covers."""
        words = words_of(name)
        exact = [entry for entry in self.gpus if words_of(entry.name) == words]
        if exact:
            return exact
        variants = []
        for entry in self.gpus:
            required = without_brands(words_of(entry.model or entry.name))
            allowed = words_of(f"{entry.name} {entry.model or ''} {entry.also}")
            if required <= without_brands(words) <= allowed:
                variants.append(entry)
        return variants


@cache
def words_of(name: str) -> frozenset[str]:
    """Return the words of a GPU's name, spelt so that names can be compared.

    `80 GB` becomes `80gb`. SXM2, SXM4 and later all become `sxm`. SXM3 stays, because it tells the
    V100's second form from its first.
    """
    text = re.sub(r"sxm[24-9]", "sxm", name.lower())
    text = re.sub(r"(?<=[0-9]) gb\b", "gb", text)
    return frozenset(re.findall(r"[^\W_]+", text))


def without_brands(words: frozenset[str]) -> frozenset[str]:
    return words - _BRANDS


class InstanceFamily(UserFileModel):
    """A cloud's instance types with one model of GPU. images/machines.yaml explains the keys."""

    pci_id: AnyPciId
    types: dict[int, tuple[str, ...]]
    arch: Processor = "amd64"
    nvswitch: Literal["unknown"] | bool = False
    nvlink5: bool = False
    needs_grid: bool = False
    efa: bool = False
    efa_interfaces: dict[str, int] = {}
    first_efa_card: int = 0
    bios_only: bool | tuple[str, ...] = False

    def fabric(self, gpus: int) -> tuple[FabricPart, ...]:
        """Return the daemons without which CUDA does not start on its types with that many GPUs."""
        if self.nvswitch and gpus > 1:
            return fabric_parts(is_nvlink5=self.nvlink5)
        return ()

    def efa_cards(self, name: str) -> tuple[int, ...]:
        """Return the indexes of the instance type's network cards that take an EFA."""
        count = self.efa_interfaces.get(name, 0)
        return tuple(range(self.first_efa_card, self.first_efa_card + count))

    def is_bios_only(self, name: str) -> bool:
        """Whether the instance type with this name lacks UEFI."""
        return self.bios_only if isinstance(self.bios_only, bool) else name in self.bios_only


def fabric_parts(is_nvlink5: bool) -> tuple[FabricPart, ...]:
    """Return the daemons that a machine with NVSwitches needs."""
    return ("fabricmanager", "nvlsm") if is_nvlink5 else ("fabricmanager",)


def fabric_gap(needed: Sequence[FabricPart], held: Sequence[FabricPart]) -> str | None:
    """Name the first needed daemon that is not held, in words that follow "the installer has"."""
    words = {"fabricmanager": "no fabric manager", "nvlsm": "no nvlsm, which NVLink 5 needs"}
    for part in needed:
        if part not in held:
            return words[part]
    return None


class MachineTable(UserFileModel):
    """images/machines.yaml: each cloud's instance families with GPUs."""

    aws: dict[Name, InstanceFamily]
    gcp: dict[Name, InstanceFamily]
    azure: dict[Name, InstanceFamily]

    def names(self) -> list[str]:
        """Return the names of all instance types."""
        names: list[str] = []
        for cloud in CLOUDS:
            for family in getattr(self, cloud).values():
                for types in family.types.values():
                    names += types
        return names
