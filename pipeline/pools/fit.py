"""Whether a pair runs some GPUs, and whether it was seen to."""

from collections.abc import Iterable, Sequence

from pipeline.model.manifest import Evidence
from pipeline.model.targets import Target
from pipeline.node import gpus as node
from pipeline.node.driver.errors import DriverError
from pipeline.node.driver.fit import Installer, choose_module_type
from pipeline.node.driver.machine import PciDevice
from pipeline.pools.hardware import Gpu, Hardware, Machine


def module_types_of(target: Target, gpu: Gpu) -> tuple[node.ModuleType, ...]:
    """The driver's table covers all its revisions, and this installer may have fewer types."""
    rows = (row for row in target.driver.gpus if row.pci_id == gpu.pci_id)
    listed = {kind for row in rows for kind in row.module_types}
    return tuple(kind for kind in target.installer.module_types if kind in listed)


def module_type_for(target: Target, gpus: Sequence[Gpu]) -> node.ModuleType | None:
    """What the installer itself picks on a node with these GPUs. None if it would refuse."""
    table = {g.pci_id: node.Gpu(g.pci_id, g.name, module_types_of(target, g)) for g in gpus}
    own = target.installer
    installer = Installer(own.driver, own.kernel, own.module_types, table, {})
    try:
        return choose_module_type(installer, [PciDevice("", gpu.pci_id) for gpu in gpus], {})
    except DriverError:
        return None


def gpu_misfit(target: Target, gpus: Sequence[Gpu]) -> str | None:
    """Why the pair cannot run a node with these GPUs, if it cannot."""
    if module_type_for(target, gpus):
        return None
    if lacking := [gpu for gpu in gpus if not module_types_of(target, gpu)]:
        causes: dict[str, list[Gpu]] = {}
        for gpu in lacking:
            causes.setdefault(_cause(target, gpu), []).append(gpu)
        return "; ".join(
            f"does not support {names_of(those, among=gpus)}{cause}"
            for cause, those in causes.items()
        )
    needs = (f"{gpu.name} needs {' or '.join(module_types_of(target, gpu))}" for gpu in gpus)
    return f"has no one module type for all: {', '.join(needs)}"


def runs_of(target: Target, kind: node.ModuleType) -> tuple[Evidence, ...]:
    """The evidence that is about these very bytes and modules."""
    subject = (*target.digests, kind)
    return tuple(
        run
        for run in target.pair.evidence
        if (run.image_digest, run.installer_digest, run.module_type) == subject
    )


def last_runs_of(target: Target, kind: node.ModuleType) -> list[Evidence]:
    return [run for run in target.last_runs() if run.module_type == kind]


def gpu_evidence(target: Target, gpu: Gpu, kind: node.ModuleType) -> Evidence | None:
    """A passed run on a real GPU of the same architecture."""
    for run in last_runs_of(target, kind):
        if (run.level, run.result) == ("gpu", "passed") and any(
            tested == gpu or (gpu.architecture and tested.architecture == gpu.architecture)
            for tested in _tested_on(run)
        ):
            return run
    return None


def fabric_evidence(target: Target, machine: Machine, kind: node.ModuleType) -> Evidence | None:
    """A passed run on NVSwitches of the same generation. One GPU never starts their daemons."""
    for run in last_runs_of(target, kind):
        tested = Hardware.shipped().find_machine(run.instance_type or "")
        if (
            (run.level, run.result) == ("gpu", "passed")
            and tested
            and (tested.fabric, tested.gpu.architecture)
            == (machine.fabric, machine.gpu.architecture)
        ):
            return run
    return None


def names_of(gpus: Sequence[Gpu], among: Iterable[Gpu] = ()) -> str:
    """Several variants go by their model's name, unless another of `among` shares it."""
    models = [gpu.model for gpu in dict.fromkeys(gpus)]
    others = {gpu.model for gpu in among if gpu not in gpus}
    names = (
        gpu.model if models.count(gpu.model) > 1 and gpu.model not in others else gpu.name
        for gpu in gpus
    )
    return " and ".join(dict.fromkeys(names))


def _tested_on(run: Evidence) -> tuple[Gpu, ...]:
    hardware = Hardware.shipped()
    machine = hardware.find_machine(run.instance_type or "")
    return (machine.gpu,) if machine else hardware.find_gpus(run.gpu_model or "")


def _cause(target: Target, gpu: Gpu) -> str:
    branch, architecture = int(target.driver.branch), gpu.architecture
    if architecture and architecture.last_branch and branch > architecture.last_branch:
        return f", as {architecture.name} ends with branch {architecture.last_branch}"
    if gpu.first_branch and branch < gpu.first_branch:
        return f", which needs branch {gpu.first_branch} or later"
    if architecture and not set(architecture.modules) & set(target.installer.module_types):
        return f" without the {architecture.modules[0]} modules"
    return ""
