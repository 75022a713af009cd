"""Finds GPUs and machines by the names that people, clouds and nodes give them."""

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from pipeline.errors import InputError
from pipeline.formats.driver_tables import GpuOverride
from pipeline.formats.hardware import (
    CLOUDS,
    Cloud,
    GpuArchitecture,
    GpuEntry,
    InstanceFamily,
    Placement,
    fabric_parts,
    without_brands,
    words_of,
)
from pipeline.formats.manifest import Manifest
from pipeline.formats.tables import ExtraMachine, ExtraTables, join_tables, parse_tables
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.formats.user_file.table_fields import pci_id_in
from pipeline.formats.vendors import NVIDIA, KnownVendor, vendor_of
from pipeline.node.gpus import FabricPart
from pipeline.project.tables import (
    driver_tables,
    gpu_table,
    is_gpu_id,
    kubernetes_table,
    shipped_machines,
)

MAX_NAME_LENGTH = 200

# GPU feature discovery appends these to the product's name.
_SHARING = re.compile(r"(-mig-[0-9].*|-mig-invalid)?(-shared)?$")
# Words in the names of GPUs that are plug-in cards, which no NVSwitch connects.
_CARDS = frozenset({"geforce", "quadro", "rtx", "titan", "pcie", "nvl"})
# An HGX board with up to this many GPUs links them directly.
_MOST_WITHOUT_NVSWITCH = 4


@dataclass(frozen=True)
class Gpu:
    """One variant of a GPU model, with what the tables know of it."""

    pci_id: str
    name: str
    model: str = field(compare=False)
    architecture: GpuArchitecture | None = field(compare=False, repr=False)
    first_branch: int | None = field(compare=False, repr=False)
    mig_profiles: Mapping[str, Placement] = field(compare=False, repr=False)
    # The processor's architecture, if the GPU comes with only one.
    arch: str | None = field(compare=False, repr=False)
    # Whether it is made for boards with NVSwitches. None if that is unknown.
    is_hgx: bool | None = field(compare=False, repr=False)
    overrides: tuple[GpuOverride, ...] = field(compare=False, repr=False)
    # Whether it shares its memory with NVIDIA's Grace processor.
    is_grace: bool = field(default=False, compare=False, repr=False)

    @property
    def vendor(self) -> KnownVendor:
        vendor = vendor_of(self.pci_id)
        assert vendor, "`Hardware` makes no GPU of another vendor"
        return vendor


@dataclass(frozen=True)
class Machine:
    """An instance type or a server, with its GPUs."""

    name: str
    cloud: Cloud | None
    gpu: Gpu
    gpu_count: int
    arch: str
    # The software that its NVSwitches need. Empty if it has none.
    fabric: tuple[FabricPart, ...]
    needs_grid: bool = False
    # None if its boot modes are unknown.
    is_bios_only: bool | None = None
    has_efa: bool = False
    # The network cards that take an EFA. Empty if none does, or if no table says.
    efa_cards: tuple[int, ...] = ()
    # If False, `fabric` is what the machine would need if it had NVSwitches.
    is_fabric_known: bool = True

    @property
    def may_have_nvswitch(self) -> bool:
        return bool(self.fabric)

    @property
    def has_nvswitch(self) -> bool | None:
        return bool(self.fabric) if self.is_fabric_known else None

    def with_nvswitch(self, has_nvswitch: bool | None) -> "Machine":
        """Return a copy that has NVSwitches, has none, or (with None) may have them."""
        architecture = self.gpu.architecture
        parts = self.fabric or fabric_parts(bool(architecture and architecture.nvlink5))
        fabric = () if has_nvswitch is False else parts
        return replace(self, fabric=fabric, is_fabric_known=has_nvswitch is not None)


def machine_with(name: str, variants: tuple[Gpu, ...], count: int, *, is_exact: bool) -> Machine:
    """Describe a machine that no table has, as far as its GPUs tell.

    Its GPU is one of `variants`. It has `count` of them, or, unless `is_exact`, possibly more.
    """
    gpu = next((variant for variant in variants if variant.is_hgx), variants[0])
    machine = Machine(
        name, cloud=None, gpu=gpu, gpu_count=count, arch=gpu.arch or DEFAULT_ARCH, fabric=()
    )
    are_hgx = {variant.is_hgx for variant in variants}
    if are_hgx == {False} or (is_exact and count == 1):
        return machine
    if are_hgx == {True} and count > _MOST_WITHOUT_NVSWITCH:
        return machine.with_nvswitch(has_nvswitch=True)
    # Two to four may be a small board, or a virtual machine's share of a large one.
    return machine.with_nvswitch(has_nvswitch=None)


class Hardware:
    """Looks up GPUs and machines.

    It knows the shipped tables, then a manifest's rows, then the `extra` rows, each of which
    overrides the one before. It also knows the GPUs in the lists of the manifest's drivers.
    """

    def __init__(self, manifest: Manifest | None = None, extra: ExtraTables | None = None) -> None:
        rows = join_tables(manifest.tables if manifest else {}, extra.rows() if extra else {})
        self.extra = parse_tables(rows)
        self.table = gpu_table(self.extra)
        self.drivers = driver_tables(self.extra)
        self.kubernetes = kubernetes_table(self.extra)
        drivers = manifest.drivers if manifest else ()
        listed = ((gpu.pci_id, gpu.name) for driver in drivers for gpu in driver.gpus)
        in_tables = ((entry.pci_id, entry.name) for entry in self.table.gpus)
        self._names = list(dict.fromkeys([*in_tables, *listed]))
        # One id can have several names, and the first stands for it.
        self._name_by_id = dict(reversed(self._names))
        self._entries = {entry.pci_id: entry for entry in reversed(self.table.gpus)}
        self._gpus_by_name: dict[str, tuple[Gpu, ...]] = {}
        machines = [
            machine
            for cloud in CLOUDS
            for family in getattr(shipped_machines(), cloud).values()
            for machine in self._machines_of(cloud, family)
        ]
        self.machines = {machine.name.lower(): machine for machine in machines}
        for row in self.extra.extra_machines:
            # A later release may have published a GPU's name that this one lacks.
            if variants := self.find_gpus(row.gpu) or self._gpus_with_id(row.gpu):
                self.machines[row.name.lower()] = self._extra_machine(row, variants)

    @staticmethod
    @cache
    def shipped() -> "Hardware":
        """Return the shipped tables alone."""
        return Hardware()

    def find_machine(self, name: str) -> Machine | None:
        """Return the machine of this name, if known. Azure's `Standard_` may be left off."""
        key = name.strip().lower()
        return self.machines.get(key) or self.machines.get(f"standard_{key}")

    def machine(self, name: str, otherwise: str = "Name its GPU instead.") -> Machine:
        """Return the machine of this name, or raise with `otherwise` in the hint."""
        if machine := self.find_machine(name):
            return machine
        known = (machine.name for machine in self.machines.values())
        raise InputError(
            f"{name!r:.80} is not a known GPU instance type",
            f"{_did_you_mean(name, known)}{otherwise} Or add it to `extra_machines`.",
        )

    def gpu_with_id(self, text: str) -> Gpu:
        """Return the GPU with a PCI id such as 10de:20b0 or 0x20B0, even if no table has it."""
        if not (pci_id := pci_id_in(text)):
            raise InputError(
                f"{text!r:.80} is not a PCI id", "Write it as `lspci -nn` does, such as 10de:20b0."
            )
        if not vendor_of(pci_id):
            raise InputError(f"{text!r} is not NVIDIA's (10de), AMD's (1002) or Intel's (8086)")
        return self._gpu(pci_id)

    def is_gpu(self, pci_id: str) -> bool:
        """Whether a table or a driver's list has this PCI id."""
        return pci_id in self._name_by_id

    def find_gpus(self, name: str) -> tuple[Gpu, ...]:
        """Return every GPU of this name. A short name, such as A100, means all variants."""
        if len(name) > MAX_NAME_LENGTH:
            return ()
        if name not in self._gpus_by_name:
            self._gpus_by_name[name] = self._search(_SHARING.sub("", name.strip().lower(), count=1))
        return self._gpus_by_name[name]

    def gpus_named(self, name: str) -> tuple[Gpu, ...]:
        """Return every GPU of this name, or raise if there is none."""
        if gpus := self.find_gpus(name) or self._gpus_with_id(name):
            return gpus
        known = [
            *(entry.model or entry.name for entry in self.table.gpus),
            *(name for _, name in self._names),
        ]
        raise InputError(
            f"{name!r:.80} is not a known GPU",
            _did_you_mean(name, known) + "A PCI id names any GPU.",
        )

    def _search(self, name: str) -> tuple[Gpu, ...]:
        words = words_of(name)
        unbranded_words = without_brands(words)
        entries = self.table.variants_named(name)
        if entries and words_of(entries[0].name) == words:
            return self._one_of_each(entries)
        # A driver's own name comes before a model's: "NVIDIA H100" is also one variant.
        if exact := [pci_id for pci_id, known in self._names if words_of(known) == words]:
            return tuple(map(self._gpu, dict.fromkeys(exact)))
        if entries:
            return self._one_of_each(entries)
        ids = (
            pci_id
            for pci_id, known in self._names
            if unbranded_words and without_brands(words_of(known)) == unbranded_words
        )
        return tuple(map(self._gpu, dict.fromkeys(ids)))

    def _one_of_each(self, entries: list[GpuEntry]) -> tuple[Gpu, ...]:
        """Return one GPU for each PCI id, from the first entry that has the id."""
        first: dict[str, GpuEntry] = {}
        for entry in entries:
            first.setdefault(entry.pci_id, entry)
        return tuple(self._gpu(pci_id, entry) for pci_id, entry in first.items())

    def _gpu(self, pci_id: str, entry: GpuEntry | None = None) -> Gpu:
        architecture = self.table.architecture_of(pci_id)
        first_branch = architecture.first_branch if architecture else None
        entry = entry or self._entries.get(pci_id)
        name = entry.name if entry else self._name_by_id.get(pci_id, f"GPU {pci_id}")
        processor = entry or self._grace_model_in(name)
        profiles: dict[str, Placement] = {}
        if entry and entry.mig:
            geometry = self.table.mig_geometries.get(entry.mig.geometry, ())
            profiles = dict(zip(entry.mig.profiles, geometry, strict=False))
            variants = [f"{smallest}+me" for smallest in entry.mig.profiles[:1]]
            for variant in (*variants, *self.table.mig_variants.get(pci_id, ())):
                if placement := profiles.get(re.split("[+-]", variant)[0]):
                    profiles[variant] = placement
        return Gpu(
            pci_id=pci_id,
            name=name,
            model=(entry and entry.model) or name,
            architecture=architecture,
            first_branch=(entry and entry.first_branch) or first_branch,
            mig_profiles=profiles,
            arch=processor.arch if processor else None,
            is_hgx=vendor_of(pci_id) == NVIDIA and _is_hgx(name, entry, architecture),
            overrides=tuple(row for row in self.drivers.gpu_overrides if row.pci_id == pci_id),
            is_grace=bool(processor and processor.grace),
        )

    def _grace_model_in(self, name: str) -> GpuEntry | None:
        """Find the row of a Grace model by a name, for a new PCI id that only a driver lists."""
        words = words_of(name)
        models = (entry for entry in self.table.gpus if entry.grace)
        return next((each for each in models if words_of(each.model or each.name) <= words), None)

    def _machines_of(self, cloud: Cloud, family: InstanceFamily) -> Iterable[Machine]:
        gpu = self._gpu(family.pci_id)
        for count, names in family.types.items():
            for name in names:
                yield Machine(
                    name=name,
                    cloud=cloud,
                    gpu=gpu,
                    gpu_count=count,
                    arch=family.arch,
                    fabric=family.fabric(count),
                    needs_grid=family.needs_grid,
                    # Azure has UEFI on some sizes, and no list of them was to be had.
                    is_bios_only=None if cloud == "azure" else family.is_bios_only(name),
                    has_efa=family.efa and count > 1,
                    efa_cards=family.efa_cards(name),
                    is_fabric_known=family.nvswitch != "unknown" or count == 1,
                )

    def _gpus_with_id(self, text: str) -> tuple[Gpu, ...]:
        return (self.gpu_with_id(text),) if is_gpu_id(text) else ()

    def _extra_machine(self, row: ExtraMachine, variants: tuple[Gpu, ...]) -> Machine:
        """Make the machine that a row of `extra_machines` describes."""
        machine = machine_with(row.name, variants, row.gpus, is_exact=True)
        if row.nvswitch is not None:
            machine = machine.with_nvswitch(row.nvswitch)
        # A row that corrects one fact of a shipped type must not lose the others.
        shipped = self.machines.get(row.name.lower())
        if shipped and shipped.gpu == machine.gpu and row.nvswitch is None:
            machine = machine.with_nvswitch(shipped.has_nvswitch)
        base = shipped or machine
        return replace(
            machine,
            cloud=row.cloud or base.cloud,
            arch=row.arch or base.arch,
            needs_grid=base.needs_grid if row.needs_grid is None else row.needs_grid,
            is_bios_only=base.is_bios_only if row.bios_only is None else row.bios_only,
            efa_cards=() if row.efa is False else base.efa_cards,
            has_efa=base.has_efa if row.efa is None else row.efa,
        )


def _is_hgx(name: str, entry: GpuEntry | None, architecture: GpuArchitecture | None) -> bool | None:
    """Whether a GPU is made for boards with NVSwitches. None if unknown."""
    if entry and entry.hgx is not None:
        return entry.hgx
    # Beside an Arm processor, the NVSwitches are in the rack and not in the machine.
    if entry and entry.arch == "arm64":
        return False
    if (architecture and not architecture.hgx) or words_of(name) & _CARDS:
        return False
    return True if "sxm" in words_of(name) else None


def _did_you_mean(name: str, known: Iterable[str]) -> str:
    """Suggest a close name, or return "".

    Only names of the same family count: GH200 is no typo for H200, nor p6e-gb200 for p6-b200.
    """
    name = name[:MAX_NAME_LENGTH].lower()
    spelling = {
        candidate.lower(): candidate
        for candidate in known
        if _family_of(candidate.lower()) == _family_of(name)
    }
    close = difflib.get_close_matches(name, spelling, n=1, cutoff=0.7)
    return f"Did you mean {spelling[close[0]]!r}? " if close else ""


def _family_of(name: str) -> str:
    """Return what comes before an instance type's dot, or else before the first digit."""
    if "." in name:
        return name.partition(".")[0]
    return re.split(r"[0-9]", re.sub(r"^(nvidia|tesla|standard)[-_ ]", "", name))[0]
