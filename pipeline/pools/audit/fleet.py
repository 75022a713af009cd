"""What the labels of a cluster's nodes say of them."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.model.errors import InputError, suggest
from pipeline.model.naming import os_tag
from pipeline.pools.audit.kubectl import NodeObject
from pipeline.pools.hardware import Hardware
from pipeline.pools.labels import ACCELERATOR, DRIVER, GARDEN_LINUX, OS_ID, OS_VERSION_ID, POOL
from pipeline.pools.request import Request

# The first that a node has names its pool.
POOL_LABELS = (
    "worker.gardener.cloud/pool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    POOL,
)
_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# People and providers write these, and not only for NVIDIA's GPUs.
_ACCELERATOR_LABELS = tuple(ACCELERATOR.values())
_FEATURE_LABELS = {"gardener": "worker.gardener.cloud/pool", "kops": "kops.k8s.io/instancegroup"}
# Node Feature Discovery's. The device id is there only where it was configured to be.
_PCI_LABEL = re.compile(r"feature\.node\.kubernetes\.io/pci-(030[02]_)?10de(?:_(\w{4}))?\.present")
# The kubelet reports PRETTY_NAME.
_GARDEN_LINUX = re.compile(r"Garden ?Linux(?: v?([0-9]+(?:\.[0-9]+)*))?", re.I)
_DEBIAN = re.compile(r"Debian GNU/Linux ([0-9]+)", re.I)


@dataclass(frozen=True)
class Traits:
    """Nodes that agree in all of this get one verdict."""

    arch: str
    kernel: str
    system: str
    image_name: str | None
    os_version: str | None
    is_from_pools: bool
    instance_type: str | None
    features: tuple[str, ...]
    has_gpu: bool
    product: str | None
    accelerator: str | None
    pci_ids: tuple[str, ...]
    wanted_driver: str | None
    loaded_driver: str | None
    os_id_label: str | None
    version_id_label: str | None

    @property
    def os_tag(self) -> str | None:
        """How the tags of installers for its OS end."""
        if self.os_id_label == GARDEN_LINUX or _GARDEN_LINUX.match(self.system):
            return os_tag(GARDEN_LINUX, None)
        if self.os_id_label and self.version_id_label:
            return os_tag(self.os_id_label, self.version_id_label)
        return os_tag("debian", match[1]) if (match := _DEBIAN.match(self.system)) else None

    @property
    def release(self) -> str | None:
        """Garden Linux's. Debian does not tell its point release."""
        return match[1] if (match := _GARDEN_LINUX.match(self.system)) else None

    def hardware_in(self, hardware: Hardware) -> Request:
        """What the node itself reported counts for more than what its type should have."""
        machine = hardware.find_machine(self.instance_type or "")
        seen = tuple(map(hardware.gpu_with_id, self.pci_ids))
        seen = seen or hardware.find_gpus(self.product or "")
        if not machine:
            # A product that no table has is not explained by a label that someone typed.
            named = () if self.product else hardware.find_gpus(self.accelerator or "")
            return Request(seen or named)
        if not seen or (machine.gpu in seen and not self.pci_ids):
            return Request(machines=(machine,))
        return Request(seen, (replace(machine, gpu=seen[0]),))


@dataclass(frozen=True)
class Group:
    pool: str
    traits: Traits
    nodes: tuple[str, ...]


def groups_of(nodes: Sequence[NodeObject], pool_label: str = "") -> list[Group]:
    keys: Sequence[str] = POOL_LABELS
    if wanted := pool_label.strip().lower():
        keys = (wanted,)
        if wanted not in (present := {key for node in nodes for key in node.metadata.labels}):
            likely = {key for key in present if re.search("pool|group", key)}
            likely = set(difflib.get_close_matches(wanted, present)) or likely or present
            raise InputError(
                f"no node has the --pool-label {wanted!r:.80}", suggest(wanted, likely)
            )
    names: dict[tuple[str, Traits], list[str]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.metadata.name):
        traits = _traits(node)
        pool = _first(node.metadata.labels, keys) or f"({traits.instance_type or 'no pool'})"
        names[pool, traits].append(node.metadata.name)
    groups = (Group(pool, traits, tuple(own)) for (pool, traits), own in names.items())
    return sorted(groups, key=lambda group: group.pool)


def _traits(node: NodeObject) -> Traits:
    labels = {key: value.lower() for key, value in node.metadata.labels.items()}
    system = node.status.nodeinfo
    devices = [match for match in map(_PCI_LABEL.fullmatch, labels) if match]
    accelerator = _first(labels, _ACCELERATOR_LABELS)
    product = node.metadata.labels.get("nvidia.com/gpu.product")
    wanted, loaded = labels.get(DRIVER), _loaded_driver(labels)
    signs = (
        *(devices, product, wanted, loaded),
        "nvidia" in (accelerator or ""),
        labels.get("nvidia.com/gpu.present") == "true",
        labels.get("karpenter.k8s.aws/instance-gpu-manufacturer") == "nvidia",
        any(k.startswith("nvidia.com/") and n != "0" for k, n in node.status.capacity.items()),
    )
    # Without its class, a device may be an NVSwitch or a sound chip.
    ids = {m[2] for m in devices if m[1] and re.fullmatch("[0-9a-f]{4}", m[2] or "")}
    return Traits(
        arch=system.architecture.lower() or labels.get("kubernetes.io/arch", ""),
        kernel=system.kernelversion.lower(),
        system=system.osimage,
        image_name=labels.get("gpubake/image"),
        os_version=labels.get("gpubake/os-version"),
        is_from_pools=POOL in labels,
        instance_type=_first(node.metadata.labels, _TYPE_LABELS),
        features=tuple(name for name, key in _FEATURE_LABELS.items() if key in labels),
        has_gpu=any(signs),
        product=product,
        accelerator=accelerator,
        pci_ids=tuple(sorted(ids)),
        wanted_driver=wanted,
        loaded_driver=loaded,
        os_id_label=labels.get(OS_ID.lower()),
        version_id_label=labels.get(OS_VERSION_ID.lower()),
    )


def _loaded_driver(labels: Mapping[str, str]) -> str | None:
    """From GPU feature discovery, whose older releases give it in three parts."""
    parts = (labels.get(f"nvidia.com/cuda.driver.{part}") for part in ("major", "minor", "rev"))
    return (
        labels.get("nvidia.com/cuda.driver-version.full") or ".".join(filter(None, parts)) or None
    )


def _first(labels: Mapping[str, str], keys: Iterable[str]) -> str | None:
    return next((labels[key] for key in keys if key in labels), None)
