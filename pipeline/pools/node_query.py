"""Finds the best pair for one node, from the names by which a user describes it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from pipeline.errors import InputError
from pipeline.formats.built_pairs import parse_channel
from pipeline.formats.hardware import parse_processor
from pipeline.formats.kubernetes import KubernetesMinor
from pipeline.formats.manifest import Channel, Evidence, Image, Installer, Manifest
from pipeline.formats.matrix import Flavor, OsVersion
from pipeline.formats.pools import DriverPin
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.formats.user_file.table_fields import CudaLevel
from pipeline.formats.vendors import NVIDIA, TITLES, KnownVendor
from pipeline.node.gpus import ModuleType
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve import resolver
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.request import NodeRequirements
from pipeline.resolve.vendors import manifest_for, with_all_tables

_MAX_NAMES = 64


@dataclass(frozen=True)
class NodeQuery:
    """A node's GPUs, and what its pair must offer. Each name may be a list with commas."""

    gpus: str | Iterable[str] = ()
    pci_ids: str | Iterable[str] = ()
    instance_types: str | Iterable[str] = ()
    cuda: str | None = None
    os_version: str | None = None
    driver: str | None = None
    flavor: str | None = None
    kubernetes: str | None = None
    channel: str = "supported"
    # A pools file, whose extra table rows then count.
    pools_file: Path | None = None
    # The processor's architecture. Default: that of the machine or the GPU, or else amd64.
    arch: str | None = None


@dataclass(frozen=True)
class Answer:
    """The pair that a node should run.

    `image`, `installer` and `evidence` are the manifest's own entries. `image` is None where the
    nodes run a stock one, which the fields from `os_version` on describe. `installer` is None for
    AMD and Intel, whose `driver` is `in-tree`.
    """

    driver: str
    module_type: ModuleType
    image: Image | None
    installer: Installer | None
    channel: Channel | None
    evidence: tuple[Evidence, ...]
    warnings: tuple[str, ...]
    os_version: str
    flavor: str
    kernel: str
    kernel_digest: str | None
    arch: str
    vendor: KnownVendor = NVIDIA


def answer_query(manifests: Sequence[Manifest], query: NodeQuery) -> Answer:
    """Return the best pair for the node, or raise `NothingFits`."""
    tables = with_all_tables(manifests)
    if query.pools_file:
        hardware = LoadedPoolsFile.read(query.pools_file).hardware(tables)
    else:
        hardware = Hardware(tables)
    requirements = _requirements_of(query, hardware)
    manifest = manifest_for(manifests, requirements.all_gpus)
    _refuse_nvidia_options(query, manifest.vendor)
    match = resolver.resolve(with_branch_facts(manifest, hardware), requirements)
    pair = match.built_pair.pair
    return Answer(
        driver=pair.driver,
        module_type=match.module_type,
        image=match.built_pair.image,
        installer=match.built_pair.installer_if_any,
        channel=pair.known_channel,
        evidence=match.evidence,
        warnings=match.warnings,
        os_version=pair.os_version,
        flavor=pair.flavor,
        kernel=pair.kernel,
        kernel_digest=pair.kernel_digest,
        arch=pair.arch,
        vendor=manifest.vendor,
    )


def _refuse_nvidia_options(query: NodeQuery, vendor: KnownVendor) -> None:
    if vendor == NVIDIA:
        return
    if query.cuda:
        raise InputError(
            f"CUDA is NVIDIA's, and the GPUs are {TITLES[vendor]}'s", "Leave --cuda out."
        )
    if query.driver:
        raise InputError(
            f"{TITLES[vendor]}'s driver is in the kernel, and has no version of its own",
            "Leave --driver out, and choose a kernel with --os.",
        )


def _requirements_of(query: NodeQuery, hardware: Hardware) -> NodeRequirements:
    gpus = [gpu for name in _split_names(query.gpus) for gpu in hardware.gpus_named(name)]
    gpus += map(hardware.gpu_with_id, _split_names(query.pci_ids))
    requirements = NodeRequirements(
        gpus=tuple(gpus),
        machines=tuple(map(hardware.machine, _split_names(query.instance_types))),
        cuda=_validate(CudaLevel, query.cuda),
        os_version=_validate(OsVersion, query.os_version),
        driver=_validate(DriverPin, query.driver),
        flavor=_validate(Flavor, query.flavor),
        kubernetes=_validate(KubernetesMinor, query.kubernetes),
        channel=parse_channel(query.channel),
        hardware=hardware,
    )
    if not requirements.all_gpus:
        raise InputError("no GPU is named", "Give a GPU's name, a PCI id or an instance type.")
    return _with_architecture(requirements, query.arch)


def _with_architecture(requirements: NodeRequirements, given: str | None) -> NodeRequirements:
    """Give the node the architecture that was asked for, or the default if nothing tells it."""
    if given is None:
        return requirements if requirements.processors else replace(requirements, arch=DEFAULT_ARCH)
    arch = parse_processor(given)
    for needed, subject in requirements.processors.items():
        if needed != arch:
            raise InputError(
                f"{subject} is {needed} hardware, and {arch} was asked for",
                "Leave the architecture out, or name other hardware.",
            )
    return replace(requirements, arch=arch)


def _split_names(given: str | Iterable[str]) -> list[str]:
    """Split at commas, and drop blanks and repeats."""
    texts = [given] if isinstance(given, str) else given
    parts = [part.strip() for text in texts for part in text.split(",")]
    names = list(dict.fromkeys(part for part in parts if part))
    if len(names) > _MAX_NAMES:
        raise InputError(f"{len(names)} names are past the limit of {_MAX_NAMES} for one node")
    return names


def _validate(field_type: Any, text: str | None) -> str | None:
    """Check a value by the rule that its field has in users' files."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise InputError(f"{text!r} is not text", "Quote it: as a number, 12.10 would be 12.1.")
    try:
        return str(TypeAdapter(field_type).validate_python(text.strip()))
    except ValidationError as invalid:
        raise InputError(invalid.errors()[0]["msg"].removeprefix("Value error, ")) from None
