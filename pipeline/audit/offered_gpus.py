"""Whether a node offers pods all the GPUs that its machine has."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from pipeline.audit.finding import NodeFinding
from pipeline.audit.kubectl import NodeObject, read_count
from pipeline.audit.other_vendors.signs import is_gpu_resource
from pipeline.audit.requested_driver import unfinished_change
from pipeline.formats.vendors import NVIDIA, KnownVendor
from pipeline.text.plurals import count_of

_WHOLE, _SHARED = "nvidia.com/gpu", ".shared"
_GPU_RESOURCE = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")
# The GPU Operator gives an installer 20 minutes, and the device plugin starts after that.
_START = timedelta(minutes=30)
# With any of these, the node is not meant to offer its GPUs through the device plugin.
_NO_PLUGIN = {
    "nvidia.com/gpu.deploy.dra-driver": ("true",),
    "nvidia.com/gpu.deploy.device-plugin": ("false",),
    "nvidia.com/gpu.deploy.operands": ("false",),
    "nvidia.com/gpu.workload.config": ("vm-passthrough", "vm-vgpu"),
}


@dataclass(frozen=True)
class GpuOffer:
    """What a node offers through the device plugin. A share counts as the device that it is of."""

    # Whether the plugin has ever registered a GPU resource.
    has_resource: bool
    # Whole GPUs and MIG devices. Where nothing tells the number of shares, this may be too high.
    devices: int
    # The amount by which `allocatable` falls short of `capacity`.
    unhealthy: int
    # The MIG devices that GPU feature discovery has seen, beyond those on offer.
    lacking_mig_devices: int
    # Under the single strategy, in which every GPU has the same MIG devices.
    is_split_alike: bool
    # The GPUs that the driver sees, where all of them are split and a label still counts them.
    split_gpus: int | None
    # Why the offer may be complete although it looks short, or may soon be.
    doubt: str | None

    def shortfall(self, gpus: int) -> str | None:
        """Say how the offer falls short of a machine with at least this many GPUs."""
        machine = f"its machine has {count_of(gpus, 'GPU')}"
        if self.devices < gpus:
            return f"it offers {count_of(self.devices, 'device')} to pods, and {machine}"
        if self.unhealthy:
            return f"the device plugin has marked {self.unhealthy} of its devices as unhealthy"
        if self.lacking_mig_devices:
            return f"it does not offer {self.lacking_mig_devices} of its MIG devices"
        if self.split_gpus is not None and self.split_gpus < gpus:
            return f"its driver sees {count_of(self.split_gpus, 'GPU')}, and {machine}"
        if self.is_split_alike and self.devices % gpus:
            return f"its {self.devices} MIG devices do not divide evenly, and {machine}"
        return None


def offer_of(node: NodeObject, vendor: KnownVendor) -> GpuOffer | None:
    """Return None if the list does not say what the node offers, or it is meant to offer none."""
    labels = {key: value.lower() for key, value in node.metadata.labels.items()}
    status = node.status
    if not status.allocatable or any(labels.get(key) in on for key, on in _NO_PLUGIN.items()):
        return None
    offered = _gpu_amounts(status.allocatable, vendor)
    registered = _gpu_amounts(status.capacity, vendor)
    devices: dict[str, int] = {}
    for resource, amount in offered.items():
        name = resource.removesuffix(_SHARED)
        is_plain = resource == name and offered.get(name + _SHARED)
        shares = 1 if is_plain else read_count(labels.get(f"{name}.replicas")) or 1
        devices[name] = devices.get(name, 0) + math.ceil(amount / shares)
    seen_mig = {
        key.removesuffix(".count"): read_count(value)
        for key, value in labels.items()
        if re.fullmatch(r"nvidia\.com/mig-.+\.count", key)
    }
    count = read_count(labels.get(f"{_WHOLE}.count"))
    is_split_alike = bool(re.search("-mig-[0-9]", labels.get(f"{_WHOLE}.product", "")))
    if is_split_alike:
        seen_mig = {_WHOLE: count}
    # The label counts whole GPUs and split ones together, unless the strategy is single.
    has_mixed_mig = any(name != _WHOLE and amount for name, amount in devices.items())
    return GpuOffer(
        has_resource=bool(registered),
        devices=sum(devices.values()),
        unhealthy=sum(max(0, amount - offered.get(key, 0)) for key, amount in registered.items()),
        lacking_mig_devices=sum(max(0, n - devices.get(key, 0)) for key, n in seen_mig.items()),
        is_split_alike=is_split_alike,
        split_gpus=count if has_mixed_mig and count else None,
        doubt=_doubt(node, labels),
    )


def with_offer(finding: NodeFinding, offer: GpuOffer | None, gpus: int) -> NodeFinding:
    """Add to a finding that the node offers fewer than `gpus` GPUs, if it does or may."""
    if not offer or not gpus or not (shortfall := offer.shortfall(gpus)):
        return finding
    doubt = offer.doubt
    if not doubt and not offer.has_resource:
        doubt = "it may offer them through DRA"
    if doubt:
        return finding.with_reasons(f"{shortfall}; whether one is lost is unknown, as {doubt}")
    return finding.with_warnings(shortfall).at_best("untested")


def _doubt(node: NodeObject, labels: Mapping[str, str]) -> str | None:
    ready = next((each for each in node.status.conditions if each.type.lower() == "ready"), None)
    if not ready or ready.status.lower() != "true":
        return "the node is not ready"
    if _is_recent(ready.lasttransitiontime, ready.lastheartbeattime):
        return "the node may still be starting"
    if unfinished_change(labels):
        return "its installer is being changed"
    if labels.get("nvidia.com/mig.config.state") in ("pending", "rebooting"):
        return "its MIG layout is being changed"
    for name, amount in node.status.allocatable.items():
        is_other = name.startswith("nvidia.com/") and not _GPU_RESOURCE.fullmatch(name)
        if is_other and read_count(amount):
            return f"{name} may be GPUs under another name"
    return None


def _is_recent(ready_since: str, heartbeat: str) -> bool:
    """Go by the node's own clock, since the list may have been saved long ago."""
    with suppress(ValueError, TypeError):
        return datetime.fromisoformat(heartbeat) - datetime.fromisoformat(ready_since) < _START
    return True


def _gpu_amounts(resources: Mapping[str, str], vendor: KnownVendor) -> dict[str, int]:
    if vendor != NVIDIA:
        return {k: read_count(text) for k, text in resources.items() if is_gpu_resource(k, vendor)}
    return {
        key: read_count(text) for key, text in resources.items() if _GPU_RESOURCE.fullmatch(key)
    }
