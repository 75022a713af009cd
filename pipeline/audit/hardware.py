"""What a node's labels and capacity say of its hardware."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pipeline.audit.kubectl import read_count
from pipeline.audit.other_vendors.signs import OtherGpus, other_gpus_of
from pipeline.formats.hardware import words_of
from pipeline.node.gpus import NVIDIA_VENDOR_ID
from pipeline.pools.labels import ACCELERATOR
from pipeline.resolve.hardware import Gpu, Hardware, Machine, machine_with
from pipeline.resolve.known_bad import MigUse
from pipeline.resolve.request import NodeRequirements

_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
# Node provisioners write labels that start like this, from their cloud's own tables.
_PROVISIONER_PREFIXES = (
    "karpenter.k8s.aws/instance",
    "eks.amazonaws.com/instance",
    "karpenter.azure.com/sku",
)
# People and providers write these, and not only for NVIDIA's GPUs.
_ACCELERATOR_LABELS = (
    *ACCELERATOR.values(),
    *(f"{prefix}-gpu-name" for prefix in _PROVISIONER_PREFIXES),
)
# Node Feature Discovery's label. A setting decides whether it has class, device and subsystem.
_PCI_LABEL = re.compile(
    r"feature\.node\.kubernetes\.io/pci-(?:(?P<class>0[0-9a-f]{3})_)?10de"
    r"(?:_(?P<device>[0-9a-f]{4})(?:_[0-9a-f]{4}){0,2})?\.present"
)
_EFA_LABEL = re.compile(r"feature\.node\.kubernetes\.io/pci-(\w{4}_)?1d0f_efa[0-9]\w*\.present")
_GPU_CLASSES = ("0300", "0302")
_NVSWITCH_CLASS = "0680"
# The NVSwitches of V100, A100 and H100 boards. Later ones are not on the PCI bus.
_NVSWITCH_IDS = ("1ac2", "1af1", "22a3")
# How clouds name their NVIDIA machines, for the types that the table lacks.
_GPU_TYPE = re.compile(
    r"""
      (p[0-9]|gr?[5-9])[-\w]*\..*                    # AWS
    | a[2-9]x?-\w+gpu-.* | g[2-9]-standard-.*        # GCP
    | standard_n[cd](?!.*_mi[0-9]).*                 # Azure, but for AMD's Instinct
    | standard_nv(?!.*(_v[0-9]{3}_|as_v4)).*         # and AMD's Radeon
    | (bm|vm)\.gpu(?!\.mi[0-9]).*                    # Oracle
    """,
    re.VERBOSE,
)
# As in GRID-A100D-40C and NVIDIA-A10-24Q.
_VGPU_PRODUCT = re.compile(r"(grid-.*|.*-[0-9]{1,3}[abcq])(-shared)?", re.I)
# A GPU has this many compute slices, of which a profile such as 3g.40gb takes three.
_MIG_SLICES = 7


@dataclass(frozen=True)
class ReportedHardware:
    """The hardware as a node reports it, before any table is consulted."""

    instance_type: str | None
    # The firmware's name for the machine, such as PowerEdge-XE9680.
    board: str | None
    product: str | None
    accelerator: str | None
    pci_ids: tuple[str, ...]
    # Without its class, a device may be a GPU, an NVSwitch or a sound chip.
    other_pci_ids: tuple[str, ...]
    shows_nvidia: bool
    gpu_count: int
    # If False, it has `gpu_count` GPUs or more.
    is_count_exact: bool
    shows_nvswitch: bool
    is_vgpu: bool
    mig: MigUse | None
    uses_efa: bool
    other_gpus: OtherGpus | None

    @property
    def shows_gpu(self) -> bool:
        return self.shows_nvidia or bool(self.other_gpus)

    def requirements(self, hardware: Hardware, arch: str) -> NodeRequirements:
        """Work out what the node needs of a pair.

        What the node itself reported counts for more than what its instance type should have.
        """
        listed = hardware.find_machine(self.instance_type or "")
        listed = listed or hardware.find_machine(self.board or "")
        gpus = self._gpus(hardware, listed)
        if not gpus:
            return NodeRequirements(arch=arch or None, hardware=hardware)
        machine = self._machine(listed, gpus)
        machine = replace(machine, arch=arch or machine.arch)
        if self.shows_nvswitch:
            machine = machine.with_nvswitch(has_nvswitch=True)
        if self.is_vgpu:
            machine = replace(machine, needs_grid=True)
        return NodeRequirements(gpus, (machine,), mig=self.mig, hardware=hardware)

    def _gpus(self, hardware: Hardware, listed: Machine | None) -> tuple[Gpu, ...]:
        """Identify the GPU by PCI id, or else by instance type, product or accelerator label."""
        if self.other_gpus and not self.shows_nvidia:
            return _other_gpus(self.other_gpus, hardware, listed)
        ids = self.pci_ids or tuple(filter(hardware.is_gpu, self.other_pci_ids))
        named = hardware.find_gpus(self.product or "")
        if ids:
            # One id can have several names.
            by_id = {gpu.pci_id: gpu for gpu in named}
            return tuple(by_id.get(pci_id) or hardware.gpu_with_id(pci_id) for pci_id in ids)
        if listed and (listed.gpu in named or (not named and self._product_may_be(listed.gpu))):
            return (listed.gpu,)
        # A product that no table has is not explained by a label that someone typed.
        return named if self.product else hardware.find_gpus(self.accelerator or "")

    def _product_may_be(self, gpu: Gpu) -> bool:
        """Whether the product label, if there is one, has this GPU's model in it.

        A vGPU's name, for example, is in no table, but contains the name of its model.
        """
        return not self.product or words_of(gpu.model) <= words_of(self.product)

    def _has_more_gpus_than(self, listed: Machine) -> bool:
        return self.is_count_exact and self.gpu_count > listed.gpu_count

    def _machine(self, listed: Machine | None, gpus: tuple[Gpu, ...]) -> Machine:
        """Return the table's machine, corrected by what the node reports, or infer one."""
        if listed and listed.gpu in gpus and not self._has_more_gpus_than(listed):
            return listed
        name = self.instance_type or self.board or "its machine"
        if not listed:
            return machine_with(name, gpus, self.gpu_count, is_exact=self.is_count_exact)
        machine = machine_with(name, gpus, max(self.gpu_count, listed.gpu_count), is_exact=True)
        has_nvswitch = listed.has_nvswitch or machine.has_nvswitch
        return replace(listed, gpu=machine.gpu, fabric=()).with_nvswitch(has_nvswitch)


def reported_hardware_of(
    labels: Mapping[str, str], capacity: Mapping[str, str]
) -> ReportedHardware:
    """Read a node's hardware from its labels and its capacity."""
    lower = {key: value.lower() for key, value in labels.items()}
    present = [key for key, value in lower.items() if value != "false"]
    devices = [match for match in map(_PCI_LABEL.fullmatch, present) if match]
    switches = [
        device
        for device in devices
        if device["class"] == _NVSWITCH_CLASS or device["device"] in _NVSWITCH_IDS
    ]
    product = labels.get("nvidia.com/gpu.product")
    accelerator = first_label(lower, _ACCELERATOR_LABELS)
    mig = _mig_use(lower, capacity)
    count, is_exact = _gpu_count(lower, capacity, mig)
    signs = (
        product,
        _GPU_TYPE.fullmatch(first_label(lower, _TYPE_LABELS) or ""),
        any(device["class"] in (None, *_GPU_CLASSES) for device in devices),
        "nvidia" in (accelerator or ""),
        lower.get("nvidia.com/gpu.present") == "true",
        any(
            lower.get(f"{prefix}-gpu-manufacturer") == "nvidia" for prefix in _PROVISIONER_PREFIXES
        ),
        offers_gpu(capacity),
    )
    return ReportedHardware(
        instance_type=first_label(labels, _TYPE_LABELS),
        board=labels.get("nvidia.com/gpu.machine"),
        product=product,
        accelerator=accelerator,
        pci_ids=_pci_ids_of(device for device in devices if device["class"] in _GPU_CLASSES),
        other_pci_ids=_pci_ids_of(device for device in devices if not device["class"]),
        shows_nvidia=any(signs),
        gpu_count=count,
        is_count_exact=is_exact,
        shows_nvswitch=bool(switches),
        is_vgpu=lower.get("nvidia.com/vgpu.present") == "true"
        or bool(_VGPU_PRODUCT.fullmatch(product or "")),
        mig=mig,
        uses_efa=read_count(capacity.get("vpc.amazonaws.com/efa")) > 0
        or any(map(_EFA_LABEL.fullmatch, present)),
        other_gpus=other_gpus_of(lower, capacity),
    )


def _other_gpus(signs: OtherGpus, hardware: Hardware, listed: Machine | None) -> tuple[Gpu, ...]:
    """Identify the GPU by what the node has seen, or else by its instance type or its pool."""
    if signs.pci_ids:
        return tuple(map(hardware.gpu_with_id, signs.pci_ids))
    if listed:
        return (listed.gpu,)
    return (hardware.gpu_with_id(signs.planned_id),) if signs.planned_id else ()


def offers_gpu(capacity: Mapping[str, str]) -> bool:
    """Whether the node advertises any NVIDIA resource to pods."""
    return any(key.startswith("nvidia.com/") and amount != "0" for key, amount in capacity.items())


def first_label(labels: Mapping[str, str], keys: Iterable[str]) -> str | None:
    """Return the value of the first of `keys` that is among the labels."""
    return next((labels[key] for key in keys if key in labels), None)


def _pci_ids_of(devices: Iterable[re.Match[str]]) -> tuple[str, ...]:
    return tuple(
        sorted({f"{NVIDIA_VENDOR_ID}:{device['device']}" for device in devices if device["device"]})
    )


def _mig_devices(labels: Mapping[str, str], capacity: Mapping[str, str]) -> int:
    """Count the MIG devices under the mixed strategy.

    Time slices inflate the capacity, so the labels come first.
    """
    counted = (
        value for key, value in labels.items() if re.fullmatch(r"nvidia\.com/mig-.*\.count", key)
    )
    offered = (value for key, value in capacity.items() if key.startswith("nvidia.com/mig-"))
    return sum(map(read_count, counted)) or sum(map(read_count, offered))


def _whole_devices(capacity: Mapping[str, str]) -> int:
    return sum(
        read_count(capacity.get(name)) for name in ("nvidia.com/gpu", "nvidia.com/gpu.shared")
    )


def _mig_use(labels: Mapping[str, str], capacity: Mapping[str, str]) -> MigUse | None:
    """Return how many of the node's GPUs are split into MIG devices, or None if unknown."""
    product = labels.get("nvidia.com/gpu.product", "")
    if "-mig-invalid" in product:
        # The single strategy's word for GPUs that are not all split alike.
        return None
    if "-mig-" in product:
        return "all"
    if _mig_devices(labels, capacity):
        if not offers_gpu(capacity):
            return None
        return "partial" if _whole_devices(capacity) else "all"
    if labels.get("nvidia.com/mig.config", "all-disabled") != "all-disabled":
        return None
    return "none" if product or _whole_devices(capacity) else None


def _gpu_count(
    labels: Mapping[str, str], capacity: Mapping[str, str], mig: MigUse | None
) -> tuple[int, bool]:
    """Return the number of GPUs, and whether it is exact or only a lower bound.

    With MIG, the labels count other things than GPUs.
    """
    if provisioned := read_count(
        first_label(labels, (f"{prefix}-gpu-count" for prefix in _PROVISIONER_PREFIXES))
    ):
        return provisioned, True
    count = read_count(labels.get("nvidia.com/gpu.count"))
    if profile := re.search(r"-mig-([1-7])g", labels.get("nvidia.com/gpu.product", "")):
        return math.ceil(count / (_MIG_SLICES // int(profile[1]))), False
    if "-mig-" in labels.get("nvidia.com/gpu.product", ""):
        return 0, False
    if count:
        return count, mig == "none"
    replicas = read_count(labels.get("nvidia.com/gpu.replicas")) or 1
    # A plugin leaves out a GPU that has failed, so its count is only a lower bound.
    return _whole_devices(capacity) // replicas, False
