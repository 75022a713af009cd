"""What a node's labels and capacity say of GPUs that are AMD's or Intel's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipeline.formats.user_file.table_fields import pci_id_in
from pipeline.formats.vendors import PCI_VENDOR_IDS, KnownVendor, vendor_of
from pipeline.pools.labels import GPU
from pipeline.resolve.hardware import Hardware
from pipeline.vendors.table import VENDORS

_VENDORS: tuple[KnownVendor, ...] = ("amd", "intel")
# Each is matched against KEY=VALUE of a label. The group `device` names the GPU, if it is there.
_LABELS = {
    "amd": (
        # The node labeller, and the operator's rule for Node Feature Discovery.
        r"amd\.com/gpu\.device-id=(?P<device>[0-9a-f]{4})",
        r"(beta\.)?amd\.com/gpu\.device-id\.(?P<device>[0-9a-f]{4})=.*",
        r"(beta\.)?amd\.com/gpu\..*",
        r"feature\.node\.kubernetes\.io/amd-v?gpu=true",
        # Node Feature Discovery itself, for a display or an accelerator.
        r"feature\.node\.kubernetes\.io/pci-(03..|1200)_1002"
        r"(_(?P<device>[0-9a-f]{4})(_[0-9a-f]{4}){0,2})?\.present=true",
        r".*-gpu-manufacturer=amd",
        # How AWS, Azure and Oracle name their machines.
        r".*/instance-type=(g4ad\..*|standard_n.*(_mi[0-9]|_v[0-9]{3}_|as_v4).*|.*\.gpu\.mi[0-9].*)",
    ),
    "intel": (
        r"gpu\.intel\.com/device-id\.[0-9a-f]{4}-(?P<device>[0-9a-f]{4})\..*",
        r"gpu\.intel\.com/.*",
        r"intel\.feature\.node\.kubernetes\.io/gpu=true",
        # Class 0300 alone is no sign, as most of Intel's processors have such graphics.
        r"feature\.node\.kubernetes\.io/pci-0380_8086"
        r"(_(?P<device>[0-9a-f]{4})(_[0-9a-f]{4}){0,2})?\.present=true",
    ),
}
_ANY_DEVICE = re.compile(r"feature\.node\.kubernetes\.io/pci-(\w{4}_)?(\w{4})_(\w{4})\w*\.present")


@dataclass(frozen=True)
class OtherGpus:
    """A node's GPUs that are not NVIDIA's."""

    vendor: KnownVendor
    # Those that something on the node has seen.
    pci_ids: tuple[str, ...]
    # The one that its pool is meant to have, by the label of `gpubake pools`.
    planned_id: str | None
    # Each of AMD and Intel of which it offers GPUs to pods.
    offered: tuple[KnownVendor, ...]


def other_gpus_of(labels: Mapping[str, str], capacity: Mapping[str, str]) -> OtherGpus | None:
    """Return the GPUs of one vendor: one that it offers, if any. Labels are in lower case."""
    offered = tuple(
        vendor
        for vendor in _VENDORS
        if any(is_gpu_resource(name, vendor) and count != "0" for name, count in capacity.items())
    )
    planned_id = pci_id_in(labels.get(GPU, "").replace("-", ":")) or ""
    texts = [f"{key}={value}" for key, value in labels.items()]
    for vendor in offered or _VENDORS:
        found = (re.fullmatch(pattern, text) for pattern in _LABELS[vendor] for text in texts)
        matches = [match for match in found if match]
        devices = filter(None, (match.groupdict().get("device") for match in matches))
        pci_ids = {f"{PCI_VENDOR_IDS[vendor]}:{device}" for device in devices}
        pci_ids.update(each for each in _known_devices(labels) if vendor_of(each) == vendor)
        is_planned = vendor_of(planned_id) == vendor
        resources = [name for name in capacity if is_gpu_resource(name, vendor)]
        if matches or pci_ids or is_planned or resources:
            return OtherGpus(
                vendor, tuple(sorted(pci_ids)), planned_id if is_planned else None, offered
            )
    return None


def is_gpu_resource(name: str, vendor: KnownVendor) -> bool:
    return bool(re.fullmatch(VENDORS[vendor].resource_pattern, name))


def _known_devices(labels: Mapping[str, str]) -> Iterator[str]:
    """Yield the devices that Node Feature Discovery has seen, if the table has them as GPUs."""
    for match in filter(None, map(_ANY_DEVICE.fullmatch, labels)):
        pci_id = f"{match[2]}:{match[3]}"
        if Hardware.shipped().is_gpu(pci_id):
            yield pci_id
