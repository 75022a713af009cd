"""Adds the matrix's tables to a manifest, and what self-picking nodes need of them."""

from collections.abc import Iterator
from typing import Any

from pipeline.formats.hardware import GpuArchitecture
from pipeline.formats.manifest import Manifest
from pipeline.formats.tables import Rows, join_tables
from pipeline.formats.vendors import NVIDIA
from pipeline.formats.versions import VersionRange
from pipeline.resolve.evidence import tested_on
from pipeline.resolve.hardware import Gpu, Hardware
from pipeline.resolve.known_bad import account_of

Row = dict[str, Any]


def with_tables(built: Rows, manifest: Manifest) -> Manifest:
    """Return the manifest with the matrix's rows, `built`. Published rows stay."""
    manifest = manifest.model_copy(update={"tables": join_tables(manifest.tables, built)})
    if manifest.vendor != NVIDIA:
        # No node of another vendor picks a driver.
        return manifest
    hardware = Hardware(manifest)
    # `pipeline.node.autodriver.history` reads these, in images that stay in the field for years.
    own = {
        "tested": list(_tested_rows(manifest, hardware)),
        "faults": [*_fault_rows(manifest, hardware), *_grace_rows(manifest, hardware)],
    }
    for_nodes = {name: rows for name, rows in (manifest.for_nodes | own).items() if rows}
    return manifest.model_copy(update={"for_nodes": for_nodes})


def _tested_rows(manifest: Manifest, hardware: Hardware) -> Iterator[Row]:
    """Yield a row for each kind of machine that ran a GPU test: which nodes that result covers."""
    runs = (run for pair in manifest.pairs for run in pair.evidence if run.level == "gpu")
    places = {(run.instance_type or "", run.gpu_model or ""): run for run in runs}
    for _, run in sorted(places.items()):
        machine = hardware.find_machine(run.instance_type or "")
        ranges = set[str]()
        for gpu in tested_on(run, hardware):
            ranges.update(_id_ranges_like(gpu, hardware))
        yield {
            "instance_type": run.instance_type,
            "gpu_model": run.gpu_model,
            "device_ids": sorted(ranges),
            "fabric": list(machine.fabric) if machine else [],
        }


def _fault_rows(manifest: Manifest, hardware: Hardware) -> Iterator[Row]:
    """Yield a row for each known fault to avoid, with version ranges and GPU names spelled out.

    Faults that need MIG are left out, since a self-picking node has none.
    """
    entries = (*manifest.drivers, *(fallback.driver_entry for fallback in manifest.fallbacks))
    versions = dict.fromkeys(entry.version for entry in entries)
    for row in hardware.drivers.bad_drivers:
        when = row.when
        drivers = [version for version in versions if row.has_version(version)]
        if not drivers or not row.avoid or when.mig:
            continue
        kernels = None
        if when.kernel:
            affected = VersionRange.parse(when.kernel)
            built = {entry.kernel for entry in manifest.installers if entry.driver in drivers}
            if manifest.fallbacks:
                built |= {image.kernel for image in manifest.images}
            kernels = sorted(kernel for kernel in built if affected.contains(kernel))
        ranges = set[str]()
        for name in when.gpus:
            ranges.update(_id_ranges_named(name, hardware))
        yield {
            "text": account_of(row),
            "drivers": drivers,
            "kernels": kernels,
            "device_ids": sorted(ranges),
            "machines": [name.lower() for name in when.machines],
            "modules": when.modules,
            "nvswitch": when.nvswitch,
        }


def _grace_rows(manifest: Manifest, hardware: Hardware) -> Iterator[Row]:
    """Yield a row that keeps Grace machines from the proprietary modules.

    The lists of older drivers allow those modules there, and a node goes by the list.
    """
    installers = (*manifest.installers, *manifest.fallbacks)
    if not any(installer.arch == "arm64" for installer in installers):
        return
    entries = (*manifest.drivers, *(fallback.driver_entry for fallback in manifest.fallbacks))
    listed = {gpu.pci_id for entry in entries for gpu in entry.gpus}
    grace_ids = [pci_id for pci_id in sorted(listed) if hardware.gpu_with_id(pci_id).is_grace]
    # To a node, a row with no ids means every GPU.
    if grace_ids:
        yield {
            "text": "NVIDIA supports only the open modules on a Grace machine",
            "drivers": list(dict.fromkeys(entry.version for entry in entries)),
            "kernels": None,
            "device_ids": [_single_id_range(pci_id) for pci_id in grace_ids],
            "machines": [],
            "modules": "proprietary",
            "nvswitch": None,
        }


def _id_ranges_named(name: str, hardware: Hardware) -> list[str]:
    """Return the ranges of PCI device ids for an architecture, a GPU's name or a PCI id."""
    if architecture := hardware.table.architecture_named(name):
        return _id_ranges_of(architecture, hardware)
    gpus = hardware.find_gpus(name) or (hardware.gpu_with_id(name),)
    return [_single_id_range(gpu.pci_id) for gpu in gpus]


def _id_ranges_like(gpu: Gpu, hardware: Hardware) -> list[str]:
    """Return the ranges of the GPU's architecture, or its own id if that is unknown."""
    if gpu.architecture:
        return _id_ranges_of(gpu.architecture, hardware)
    return [_single_id_range(gpu.pci_id)]


def _id_ranges_of(architecture: GpuArchitecture, hardware: Hardware) -> list[str]:
    """Return the architecture's own ranges, and the single GPUs that the table assigns to it."""
    ranges = list(architecture.device_ids)
    for entry in hardware.table.gpus:
        if entry.architecture and hardware.table.architecture_of(entry.pci_id) == architecture:
            ranges.append(_single_id_range(entry.pci_id))
    return ranges


def _single_id_range(pci_id: str) -> str:
    return f"{pci_id[-4:]}-{pci_id[-4:]}"
