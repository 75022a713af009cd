"""Finds the rows of the table of known-bad drivers that apply to a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pipeline.formats.driver_tables import BadDriver, BadDriverCondition
from pipeline.formats.user_file.table_fields import pci_id_in
from pipeline.formats.versions import VersionRange
from pipeline.node.gpus import ModuleType
from pipeline.resolve.hardware import Gpu, Hardware, Machine

# How many of a node's GPUs are split into MIG devices.
MigUse = Literal["none", "partial", "all"]


@dataclass(frozen=True)
class FaultContext:
    """The facts about a node on which a fault can depend. None or empty means unknown."""

    gpus: Sequence[Gpu]
    machines: Sequence[Machine]
    mig: MigUse | None
    kernel: str | None
    module_type: ModuleType | None


@dataclass(frozen=True)
class Fault:
    """A row of the table that applies to a node, or may apply."""

    row: BadDriver
    # False if too little is known of the node to tell whether the row applies.
    is_certain: bool

    def __str__(self) -> str:
        """Describe the fault in words that follow a driver's name."""
        verb = "has a known fault" if self.is_certain else "has a known fault that may apply"
        return f"{verb}: {account_of(self.row)}"


def account_of(row: BadDriver) -> str:
    """Describe a row's problem, with its name, its fix and its source."""
    fix = f"fixed in {row.fixed_in}; " if row.fixed_in else ""
    return f"{row.problem} ({row.name}; {fix}source: {row.source})"


def faults_of(driver: str, node: FaultContext, hardware: Hardware) -> list[Fault]:
    """Return the driver's known faults, less those that are known not to apply to the node."""
    faults = []
    for row in hardware.drivers.bad_drivers:
        if row.has_version(driver):
            results = set(_condition_results(row.when, node, hardware))
            if False not in results:
                faults.append(Fault(row, None not in results))
    return faults


def is_among(gpu: Gpu, names: Sequence[str], hardware: Hardware) -> bool:
    """Whether one of `names` means this GPU. Each is an architecture, a name or a PCI id."""
    for name in names:
        if architecture := hardware.table.architecture_named(name):
            is_meant = gpu.architecture == architecture
        elif named := hardware.find_gpus(name):
            is_meant = gpu.pci_id in {variant.pci_id for variant in named}
        else:
            is_meant = gpu.pci_id == pci_id_in(name)
        if is_meant:
            return True
    return False


def _condition_results(
    when: BadDriverCondition, node: FaultContext, hardware: Hardware
) -> Iterator[bool | None]:
    """Yield, for each key of the condition, whether the node meets it. None if unknown."""
    if when.gpus:
        yield any(is_among(gpu, when.gpus, hardware) for gpu in node.gpus) if node.gpus else None
    if when.machines:
        names = {name.lower() for name in when.machines}
        yield (
            any(machine.name.lower() in names for machine in node.machines)
            if node.machines
            else None
        )
    if when.modules:
        yield node.module_type == when.modules if node.module_type else None
    if when.kernel:
        yield VersionRange.parse(when.kernel).contains(node.kernel) if node.kernel else None
    if when.mig:
        yield _has_mig(node, when.mig)
    if when.nvswitch is not None:
        has_nvswitch = _has_nvswitch(node)
        yield None if has_nvswitch is None else has_nvswitch == when.nvswitch


def _has_mig(node: FaultContext, required: Literal["any", "partial"]) -> bool | None:
    """Whether any, or only some, of the node's GPUs are split. None if unknown."""
    if node.mig:
        return node.mig == "partial" or (node.mig == "all" and required == "any")
    has_single_gpu = bool(node.machines) and all(
        machine.gpu_count == 1 and not machine.may_have_nvswitch for machine in node.machines
    )
    if required == "partial" and has_single_gpu:
        return False
    if node.gpus and all(not gpu.mig_profiles and gpu.is_hgx is False for gpu in node.gpus):
        # None of these GPUs can be split.
        return False
    return None


def _has_nvswitch(node: FaultContext) -> bool | None:
    if node.machines:
        return node.machines[0].has_nvswitch
    if node.gpus and all(gpu.is_hgx is False for gpu in node.gpus):
        return False
    return None
