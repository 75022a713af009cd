"""Works out what each pool's nodes have and offer."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from pipeline.clouds.table import CLOUDS
from pipeline.errors import InputError, raise_all, suggest
from pipeline.formats import mig
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.hardware import Cloud
from pipeline.formats.pools import MigStrategy, Pool
from pipeline.formats.vendors import NVIDIA, KnownVendor
from pipeline.pools.in_tree import foreign_keys
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.grace import is_grace, with_grace_parameters
from pipeline.resolve.hardware import Gpu, Hardware, Machine, machine_with
from pipeline.resolve.known_bad import MigUse
from pipeline.resolve.vendors import one_vendor_of

GPU_RESOURCE = "nvidia.com/gpu"
SHARED_SUFFIX = ".shared"

_MIG_RESOURCE = "nvidia.com/mig-"
_BEFORE_VOLTA = ("Kepler", "Maxwell", "Pascal")
_MPS_CLIENTS_BEFORE_VOLTA = 16


@dataclass(frozen=True)
class NodeHardware:
    """The hardware of one node of a pool, and how its GPUs are shared."""

    pool: Pool
    # Each has as many GPUs.
    machines: tuple[Machine, ...]
    # The variants that its GPU may be.
    gpus: tuple[Gpu, ...]
    # The MIG devices of each GPU. A whole GPU has an empty entry.
    layouts: tuple[mig.Devices, ...]

    @property
    def machine(self) -> Machine:
        """The first of its machines."""
        return self.machines[0]

    @property
    def machine_type(self) -> str:
        return self.machine.name

    @property
    def vendor(self) -> KnownVendor:
        return self.machine.gpu.vendor

    @property
    def gpus_beside_machines(self) -> tuple[Gpu, ...]:
        """The GPUs that a resolver must be told of. Its machine names one by itself."""
        return self.gpus if len(self.gpus) > 1 else ()

    @property
    def mig_use(self) -> MigUse:
        if all(self.layouts):
            return "all"
        return "partial" if self.has_mig else "none"

    @property
    def has_mig(self) -> bool:
        return any(self.layouts)

    @property
    def has_shared_suffix(self) -> bool:
        """Whether the pool asks for its time slices as a `.shared` resource."""
        return (self.pool.resource or "").endswith(SHARED_SUFFIX)

    @property
    def needs_mixed(self) -> bool:
        """Whether it needs the mixed MIG strategy, which names each profile as a resource."""
        if not self.has_mig:
            return False
        profiles = {profile for layout in self.layouts for profile in layout}
        has_whole_gpu = not all(self.layouts)
        asks_by_profile = (self.pool.resource or "").startswith(_MIG_RESOURCE)
        return len(profiles) > 1 or has_whole_gpu or asks_by_profile

    def pool_on(self, built: BuiltPair) -> Pool:
        """Return the pool, with the modules and parameters that its hardware needs of a pair."""
        if not is_grace(self.gpus):
            return self.pool
        parameters = with_grace_parameters(
            self.pool.module_parameters, built, self.gpus, has_mig=self.has_mig
        )
        return self.pool.model_copy(update={"modules": "open", "module_parameters": parameters})

    def profiles_missing_from(self, branch: str) -> Iterator[str]:
        """Say which of its MIG profiles a driver branch does not have yet."""
        for profile in sorted({profile for layout in self.layouts for profile in layout}):
            first = self.gpus[0].mig_profiles[profile].first_branch or 0
            if int(branch) < first:
                yield f"profile {profile} needs branch {first} or later, and the pool gets {branch}"

    def devices(self, strategy: MigStrategy) -> Mapping[str, int]:
        """Count its devices by resource name, before time slicing."""
        counts: Counter[str] = Counter()
        for layout in self.layouts:
            if not layout:
                counts[GPU_RESOURCE] += 1
            for profile, count in layout.items():
                resource = (
                    _MIG_RESOURCE + mig.name_of(profile) if strategy == "mixed" else GPU_RESOURCE
                )
                counts[resource] += count
        return dict(sorted(counts.items()))

    def resources(self, strategy: MigStrategy) -> Mapping[str, int]:
        """Count what the device plugin advertises, by resource name."""
        suffix = SHARED_SUFFIX if self.has_shared_suffix else ""
        devices = self.devices(strategy)
        return {name + suffix: count * self.pool.pods_per_device for name, count in devices.items()}


def node_hardware_of(
    pools_file: LoadedPoolsFile, hardware: Hardware
) -> tuple[list[NodeHardware], MigStrategy]:
    """Return the hardware of each pool's nodes, and the cluster's MIG strategy."""
    nodes = []
    errors = []
    names = Counter[str]()
    for pool in pools_file.file.pools:
        names[pool.name] += 1
        if names[pool.name] > 1:
            errors.append(
                pools_file.pool_error(pool, "name", "the name is used twice", "Rename one.")
            )
        try:
            nodes.append(_node_of(pools_file, pool, hardware))
        except InputError as error:
            errors.append(error)
    raise_all(errors)
    strategy = pools_file.file.mig_strategy or _simplest_strategy(nodes)
    nvidias = (node for node in nodes if node.vendor == NVIDIA)
    raise_all(error for node in nvidias for error in _sharing_errors(pools_file, node, strategy))
    return nodes, strategy


@contextmanager
def _errors_at(pools_file: LoadedPoolsFile, pool: Pool, key: str) -> Iterator[None]:
    """Make an input error that is raised inside point at one key of the pool."""
    try:
        yield
    except InputError as error:
        raise pools_file.pool_error(pool, key, error.message, error.hint) from None


def _node_of(pools_file: LoadedPoolsFile, pool: Pool, hardware: Hardware) -> NodeHardware:
    by_machine = dict(_machine_of(pools_file, pool, name, hardware) for name in pool.machines)
    machines = tuple(by_machine)
    gpus = tuple(dict.fromkeys(gpu for variants in by_machine.values() for gpu in variants))
    with _errors_at(pools_file, pool, "machine"):
        vendor = one_vendor_of(gpus)
    if vendor != NVIDIA:
        raise_all(
            pools_file.pool_error(pool, key, error.message, error.hint)
            for key, error in foreign_keys(pool, vendor)
        )
    raise_all(_machine_errors(pools_file, pool, machines))
    with _errors_at(pools_file, pool, "mig"):
        return NodeHardware(pool, machines, gpus, _layouts_of(pool, gpus, machines[0].gpu_count))


def listed_machine(hardware: Hardware, name: str, cloud: Cloud | None) -> Machine | None:
    """Return the tables' machine of this name. A site's own type may have another cloud's name."""
    machine = hardware.find_machine(name)
    is_namesake = machine and machine.cloud not in (None, cloud)
    if is_namesake and cloud and CLOUDS[cloud].clusters.has_site_names:
        return None
    return machine


def _machine_of(
    pools_file: LoadedPoolsFile, pool: Pool, name: str, hardware: Hardware
) -> tuple[Machine, tuple[Gpu, ...]]:
    gpus: tuple[Gpu, ...]
    cloud = pools_file.file.cloud
    listed = listed_machine(hardware, name, cloud)
    if pool.gpu:
        with _errors_at(pools_file, pool, "gpu"):
            machine, gpus = _machine_with_named_gpu(pool, name, pool.gpu, listed, hardware)
    elif cloud and not listed and CLOUDS[cloud].clusters.has_site_names:
        message = f"{name} is the site's own machine type, and gpubake does not know its GPU"
        raise pools_file.pool_error(pool, "machine", message, "Give the pool `gpu` and `gpus`.")
    else:
        with _errors_at(pools_file, pool, "machine"):
            machine = hardware.machine(name, "For another, give the pool `gpu` and `gpus`.")
        gpus = (machine.gpu,)
    if cloud and machine.cloud not in (None, cloud):
        message = f"{machine.name} is on {machine.cloud}, and `cloud` is {cloud}"
        raise pools_file.pool_error(pool, "machine", message, "Correct one of the two.")
    if pool.arch not in (None, machine.arch):
        message = f"{machine.name} is {machine.arch}, and `arch` is {pool.arch}"
        raise pools_file.pool_error(pool, "arch", message, "Remove `arch`.")
    machine = replace(machine, cloud=cloud or machine.cloud)
    if pool.nvswitch and machine.gpu_count == 1:
        message = "it has `nvswitch`, and only one GPU"
        raise pools_file.pool_error(pool, "nvswitch", message, "Set `gpus`, or remove `nvswitch`.")
    if pool.nvswitch is not None:
        machine = machine.with_nvswitch(pool.nvswitch)
    return machine, gpus


def _machine_errors(
    pools_file: LoadedPoolsFile, pool: Pool, machines: tuple[Machine, ...]
) -> Iterator[InputError]:
    """An autoscaler plans with one node for the whole pool, so its machines must be alike."""
    first = machines[0]
    for machine in machines:
        both = f"{first.name} and {machine.name}"
        if (machine.gpu_count, machine.cloud) != (first.gpu_count, first.cloud):
            message = f"{both} differ in their number of GPUs, or in their cloud"
            yield pools_file.pool_error(pool, "machine", message, "Make a pool for each.")
        elif machine.arch != first.arch:
            message = f"{both} have different processors, and an image is for one"
            yield pools_file.pool_error(pool, "machine", message, "Make a pool for each.")
        elif pool.mig and machine.gpu != first.gpu:
            message = f"{both} have different GPUs, and a MIG layout is for one"
            yield pools_file.pool_error(pool, "machine", message, "Make a pool for each.")
        elif pool.efa and not machine.efa_cards:
            message = f"{machine.name} has no EFA that gpubake knows of"
            yield pools_file.pool_error(pool, "efa", message, "Take a type such as p5.48xlarge.")
        elif pool.efa and first.efa_cards and machine.efa_cards != first.efa_cards:
            message = f"{both} take different numbers of EFAs"
            yield pools_file.pool_error(pool, "machine", message, "Make a pool for each.")


def _machine_with_named_gpu(
    pool: Pool, name: str, gpu_name: str, listed: Machine | None, hardware: Hardware
) -> tuple[Machine, tuple[Gpu, ...]]:
    """Return the machine of a pool that sets `gpu`, and the variants that its GPU may be."""
    gpus = (hardware.gpu_with_id(gpu_name),) if ":" in gpu_name else hardware.gpus_named(gpu_name)
    if listed:
        is_its_gpu = listed.gpu.pci_id in {gpu.pci_id for gpu in gpus}
        if not is_its_gpu or pool.gpus not in (None, listed.gpu_count):
            message = f"{listed.name} has {listed.gpu_count} of {listed.gpu.name}"
            raise InputError(message, "Remove `gpu` and `gpus`.")
        return listed, (listed.gpu,)
    machine = machine_with(name, gpus, pool.gpus or 1, is_exact=True)
    if pool.arch and machine.gpu.arch not in (None, pool.arch):
        message = (
            f"{machine.gpu.model} comes only with {machine.gpu.arch}, and not with {pool.arch}"
        )
        raise InputError(message, "Correct the GPU, or the architecture.")
    machine = replace(machine, arch=pool.arch or machine.arch)
    if not pool.gpus:
        # One GPU is only the default of `gpus`. The machine may have more, and NVSwitches.
        with_any_count = machine_with(name, gpus, 1, is_exact=False)
        machine = machine.with_nvswitch(with_any_count.has_nvswitch)
    return machine, gpus


def _layouts_of(pool: Pool, variants: tuple[Gpu, ...], count: int) -> tuple[mig.Devices, ...]:
    """Return the MIG devices of each of a node's `count` GPUs."""
    layouts: dict[int, mig.Devices] = {}
    for group in pool.mig:
        devices = {} if group.layout == mig.WHOLE else _devices_of(group.layout, variants)
        for index in group.gpus or range(count):
            if index >= count:
                raise InputError(f"a node has no GPU {index}", f"It has {count}, counted from 0.")
            if index in layouts:
                raise InputError(f"GPU {index} has two layouts", "Name each GPU once in `gpus`.")
            layouts[index] = devices
    return tuple(layouts.get(index, {}) for index in range(count))


def _devices_of(layout: str | mig.Devices, variants: tuple[Gpu, ...]) -> mig.Devices:
    """Return the MIG devices that a layout makes on one GPU, and check that they fit."""
    gpu = variants[0]
    profiles = gpu.mig_profiles
    if any(other.mig_profiles != profiles for other in variants):
        names = ", ".join(variant.name for variant in variants)
        raise InputError(f"the variants of {gpu.model} differ in MIG", f"Name one of: {names}.")
    if not profiles:
        raise InputError(f"{gpu.name} has no known MIG profile", "`time_slices` shares any GPU.")
    named = [mig.profile_in(layout)] if isinstance(layout, str) else layout
    for profile in named:
        if profile not in profiles and layout != mig.BALANCED:
            raise InputError(
                f"{gpu.name} has no profile {profile}", f"It has {', '.join(profiles)}."
            )
    devices = mig.devices_of(layout, profiles)
    if not mig.fits(devices, profiles):
        listed = " and ".join(f"{count} of {profile}" for profile, count in devices.items())
        raise InputError(f"{listed} do not fit on one {gpu.name}", "Ask for fewer or smaller ones.")
    return devices


def _simplest_strategy(nodes: list[NodeHardware]) -> MigStrategy:
    if any(node.needs_mixed for node in nodes):
        return "mixed"
    return "single" if any(node.has_mig for node in nodes) else "none"


def _sharing_errors(
    pools_file: LoadedPoolsFile, node: NodeHardware, strategy: MigStrategy
) -> Iterator[InputError]:
    """Yield an error if the pool's MIG layout, time slices and resource disagree."""
    pool = node.pool
    is_before_volta = any(
        gpu.architecture and gpu.architecture.name in _BEFORE_VOLTA for gpu in node.gpus
    )
    if is_before_volta and (pool.mps or 0) > _MPS_CLIENTS_BEFORE_VOLTA:
        message = f"its GPU takes at most {_MPS_CLIENTS_BEFORE_VOLTA} clients of MPS"
        yield pools_file.pool_error(pool, "mps", message, "Ask for fewer.")
    elif pool.mps and strategy == "mixed":
        message = "the device plugin refuses `mps` in a cluster whose MIG strategy is mixed"
        yield pools_file.pool_error(pool, "mps", message, "Use `time_slices`.")
    elif node.has_mig and strategy == "none":
        hint = f"Set it to {_simplest_strategy([node])}."
        yield pools_file.pool_error(
            pool, "mig", "it has a layout, and `mig_strategy` is none", hint
        )
    elif node.needs_mixed and strategy == "single":
        message = "`mig_strategy: single` offers one profile on all GPUs, as nvidia.com/gpu"
        yield pools_file.pool_error(pool, "mig", message, "Set it to mixed.")
    elif node.has_shared_suffix and pool.pods_per_device == 1:
        message = f"only a pool with `time_slices` or `mps` offers {SHARED_SUFFIX} resources"
        yield pools_file.pool_error(pool, "resource", message)
    elif pool.resource and pool.resource not in (offered := node.resources(strategy)):
        message = f"its nodes do not offer {pool.resource!r:.80}"
        yield pools_file.pool_error(pool, "resource", message, suggest(pool.resource, offered))
