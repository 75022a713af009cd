"""The shipped tables of GPUs, machines, drivers and Kubernetes, with a user's rows added."""

from collections.abc import Iterator
from functools import cache

from pipeline.errors import suggest
from pipeline.formats.driver_tables import BranchFacts, DriverTables, GpuOverride
from pipeline.formats.hardware import GpuEntry, GpuTable, MachineTable
from pipeline.formats.kubernetes import KubernetesTable
from pipeline.formats.tables import MAX_ROWS, ExtraTables, key_of
from pipeline.formats.user_file.messages import Fault
from pipeline.formats.user_file.table_fields import pci_id_in
from pipeline.formats.vendors import vendor_of
from pipeline.host import shipped
from pipeline.host.user_files import read_document
from pipeline.text.plurals import count_of


@cache
def shipped_gpus() -> GpuTable:
    return read_document(shipped.IMAGES / "gpus.yaml").validate(GpuTable)


@cache
def shipped_machines() -> MachineTable:
    return read_document(shipped.IMAGES / "machines.yaml").validate(MachineTable)


@cache
def shipped_drivers() -> DriverTables:
    return read_document(shipped.IMAGES / "drivers.yaml").validate(DriverTables)


@cache
def shipped_kubernetes() -> KubernetesTable:
    return read_document(shipped.IMAGES / "kubernetes.yaml").validate(KubernetesTable)


def kubernetes_table(extra: ExtraTables) -> KubernetesTable:
    """Return the shipped table of Kubernetes and containerd, with the user's rows added."""
    table = shipped_kubernetes()
    return KubernetesTable(
        kubernetes=(*table.kubernetes, *extra.extra_kubernetes),
        containerd=(*table.containerd, *extra.extra_containerd),
    )


def gpu_table(extra: ExtraTables) -> GpuTable:
    """Return the shipped table of GPUs, with the user's rows added."""
    table = shipped_gpus()
    replaced = {entry.pci_id for entry in extra.extra_gpu_models}
    kept = (entry for entry in table.gpus if entry.pci_id not in replaced)
    gpus = (*kept, *(_with_shipped_facts(row, table) for row in extra.extra_gpu_models))
    known = {entry.pci_id for entry in gpus}
    # A row of `extra_gpus` also gives a GPU its name.
    named = {
        row.pci_id: GpuEntry(pci_id=row.pci_id, name=row.name)
        for row in extra.extra_gpus
        if row.pci_id not in known
    }
    return table.model_copy(update={"gpus": (*gpus, *named.values())})


def _with_shipped_facts(row: GpuEntry, table: GpuTable) -> GpuEntry:
    """Fill what a user's row does not state from the shipped row with the same PCI id.

    A row that corrects one fact of a shipped GPU must not lose the others, such as arm64.
    """
    stated = {field: getattr(row, field) for field in row.model_fields_set}
    for entry in table.gpus:
        if entry.pci_id == row.pci_id:
            return entry.model_copy(update=stated)
    return row


def driver_tables(extra: ExtraTables) -> DriverTables:
    """Return the shipped driver tables with the user's rows added, and `modules` filled in."""
    tables = shipped_drivers()
    branches = dict(tables.branches)
    for row in extra.extra_branches:
        known = branches.get(row.branch) or BranchFacts()
        branches[row.branch] = BranchFacts.model_construct(
            max_cuda=row.max_cuda or known.max_cuda,
            end_of_life=row.end_of_life or known.end_of_life,
        )
    overrides = list(tables.gpu_overrides)
    for gpu in extra.extra_gpus:
        architecture = gpu_table(extra).architecture_of(gpu.pci_id)
        # Every GPU that is too new for the table runs with the open modules alone.
        usual_modules = architecture.modules if architecture else ("open",)
        modules = gpu.modules or usual_modules
        overrides.append(GpuOverride(**gpu.model_dump() | {"modules": modules}))
    bad = {row.name: row for row in (*tables.bad_drivers, *extra.extra_bad_drivers)}
    return DriverTables(
        branches=branches, gpu_overrides=tuple(overrides), bad_drivers=tuple(bad.values())
    )


def table_faults(own: ExtraTables, together: ExtraTables | None = None) -> Iterator[Fault]:
    """Yield the faults of a file's rows that no single value shows.

    `together` has the same rows joined with those of a manifest, whose GPUs they may name.
    """
    for name, rows in own.rows().items():
        if len(rows) > MAX_ROWS:
            yield (name,), f"`{name}` has {len(rows)} rows, and the limit is {MAX_ROWS}", ""
            return
        keys = [key_of(name, row) for row in rows]
        for index, key in enumerate(keys):
            if key in keys[:index]:
                yield (name, index), f"`{name}` has a second row for {key}", "Merge the two."
    table = gpu_table(together or own)
    yield from _model_faults(own, table)
    yield from _module_faults(own, table)
    for index, machine in enumerate(own.extra_machines):
        if problem := _gpu_name_problem(machine.gpu, table):
            yield ("extra_machines", index, "gpu"), *problem
        if machine.nvswitch and machine.gpus == 1:
            message = f"{machine.name} has `nvswitch`, and only one GPU"
            yield ("extra_machines", index, "nvswitch"), message, "Correct `gpus`."
    yield from _condition_faults(own, together or own, table)


def _model_faults(own: ExtraTables, table: GpuTable) -> Iterator[Fault]:
    for index, entry in enumerate(own.extra_gpu_models):
        place = ("extra_gpu_models", index)
        if entry.architecture and not table.architecture_named(entry.architecture):
            hint = suggest(entry.architecture.title(), (each.name for each in table.architectures))
            yield (*place, "architecture"), f"unknown architecture {entry.architecture!r}", hint
        if not entry.mig:
            continue
        if not (geometry := table.mig_geometries.get(entry.mig.geometry)):
            hint = suggest(entry.mig.geometry, table.mig_geometries)
            yield (*place, "mig"), f"unknown MIG geometry {entry.mig.geometry!r}", hint
        elif len(geometry) != len(entry.mig.profiles):
            message = f"geometry {entry.mig.geometry} has {count_of(len(geometry), 'profile')}"
            yield (*place, "mig"), message, "List them all, from the smallest to the largest."


def _module_faults(own: ExtraTables, table: GpuTable) -> Iterator[Fault]:
    for index, row in enumerate(own.extra_gpus):
        architecture = table.architecture_of(row.pci_id)
        if architecture and not set(row.modules or ()) <= set(architecture.modules):
            message = (
                f"{architecture.name} GPUs run only with the {architecture.modules[0]} modules"
            )
            yield ("extra_gpus", index, "modules"), message, "Remove `modules`."


def _condition_faults(own: ExtraTables, together: ExtraTables, table: GpuTable) -> Iterator[Fault]:
    """Check the names under `when`. A misspelt one would match no node, and so hide the fault."""
    machines = {machine.name.lower() for machine in together.extra_machines}
    machines |= {name.lower() for name in shipped_machines().names()}
    for index, row in enumerate(own.extra_bad_drivers):
        place = ("extra_bad_drivers", index, "when")
        for name in row.when.gpus:
            if not (
                is_gpu_id(name) or table.architecture_named(name) or table.variants_named(name)
            ):
                message = f"{name!r} is not a known GPU or architecture"
                yield (*place, "gpus"), message, "Give its PCI id, such as 10de:20b0."
        for name in row.when.machines:
            if name.lower() not in machines:
                message = f"{name!r} is not a known instance type"
                yield (*place, "machines"), message, "Correct it, or add it to `extra_machines`."


def _gpu_name_problem(name: str, table: GpuTable) -> tuple[str, str] | None:
    """Return a message and a hint, unless `name` means exactly one GPU."""
    variants = table.variants_named(name)
    if len(variants) > 1:
        names = ", ".join(variant.name for variant in variants)
        return f"{name!r} has several variants", f"Name one of: {names}."
    if not variants and not is_gpu_id(name):
        return f"{name!r} is not a known GPU", "Give its PCI id, such as 10de:20b0."
    return None


def is_gpu_id(text: str) -> bool:
    """Whether `text` is clearly the PCI id of a known vendor's device.

    A bare device id does not count, because names such as A100 and B200 are hexadecimal too.
    """
    has_prefix = ":" in text or text.lower().startswith("0x")
    return has_prefix and bool(vendor_of(pci_id_in(text) or ""))
