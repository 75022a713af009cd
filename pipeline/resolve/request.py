"""What a node needs of a pair."""

from dataclasses import dataclass, field

from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.hardware import Cloud, fabric_gap
from pipeline.formats.manifest import CLUSTER, Channel, Evidence, Pair
from pipeline.formats.naming import flavor_covers
from pipeline.formats.versions import VersionRange
from pipeline.project.features.model import names_in
from pipeline.resolve.branches import known_cuda_level
from pipeline.resolve.evidence import PairEvidence
from pipeline.resolve.fit import (
    gpu_doubt,
    gpu_obstacle,
    has_capability,
    module_type_for,
    toolkit_problem,
)
from pipeline.resolve.grace import grace_obstacle
from pipeline.resolve.hardware import Gpu, Hardware, Machine
from pipeline.resolve.known_bad import Fault, FaultContext, MigUse, faults_of


@dataclass(frozen=True)
class NodeRequirements:
    """What a node needs of a pair. All its GPUs and machines count as one node.

    A pair that does not fit has an obstacle, which is a known reason, or a doubt, where the tables
    do not say. The methods that find one return words that follow a driver's name, as in "offers
    CUDA 12.4, not 13", or None if there is none.
    """

    gpus: tuple[Gpu, ...] = ()
    machines: tuple[Machine, ...] = ()
    # The processor's architecture. With None, the machines and GPUs tell, or else any will do.
    arch: str | None = None
    cuda: str | None = None
    os_version: str | None = None
    driver: str | None = None
    flavor: str | None = None
    features: tuple[str, ...] = ()
    channel: Channel = "supported"
    unwanted_features: tuple[str, ...] = ()
    unwanted_flavors: frozenset[str] = frozenset()
    # The cluster's minor version.
    kubernetes: str | None = None
    cloud: Cloud | None = None
    needs_image: bool = False
    mig: MigUse | None = None
    needs_device_plugin: bool = False
    under_operator: bool = False
    # If False, a pair that failed in a VM or in a cluster still fits, as the last resort.
    rejects_vm_failure: bool = False
    # If True, the nodes are in their cluster already, so a failure to join is no obstacle.
    has_joined: bool = False
    # The oldest driver branch that will do, and what needs it.
    oldest_branch: tuple[int, str] | None = None
    # What the image must be able to do, such as `efa`.
    capabilities: tuple[str, ...] = ()
    hardware: Hardware = field(default_factory=Hardware.shipped, compare=False, repr=False)

    @property
    def all_gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys((*self.gpus, *(machine.gpu for machine in self.machines))))

    @property
    def processors(self) -> dict[str, str]:
        """Map each architecture that is needed to what needs it, such as a machine or a GPU."""
        of_gpus = {gpu.arch: gpu.model for gpu in self.gpus if gpu.arch}
        of_machines = {machine.arch: machine.name for machine in self.machines}
        return ({self.arch: "the node"} if self.arch else {}) | of_gpus | of_machines

    @property
    def has_mig(self) -> bool:
        return self.mig in ("partial", "all")

    def is_native(self, pair: Pair) -> bool:
        """Whether the pair's image is built for the node's cloud, as far as that is known."""
        if pair.is_stock:
            return pair.flavor == "cloud"
        clouds = {machine.cloud for machine in self.machines if machine.cloud}
        if not clouds and self.cloud:
            clouds = {self.cloud}
        return clouds <= set(names_in(pair.flavor))

    def accepts_image_of(self, pair: Pair) -> bool:
        """Whether the pair has the right OS version, flavor, features and architecture."""
        if pair.is_stock:
            # A stock pair's flavor is a kernel's, and says nothing of the image's features.
            has_features = not self.needs_image
        else:
            has_features = set(self.features) <= set(names_in(pair.flavor))
        return (
            self.os_version in (None, pair.os_version)
            and (self.flavor is None or flavor_covers(self.flavor, pair.flavor))
            and pair.flavor not in self.unwanted_flavors
            and has_features
            and set(self.unwanted_features).isdisjoint(names_in(pair.flavor))
            and self.accepts_architecture(pair.arch)
        )

    def accepts_architecture(self, arch: str) -> bool:
        return all(needed == arch for needed in self.processors)

    def accepts(self, built: BuiltPair) -> bool:
        """Whether the pair has the right image and channel. Its driver may not fit."""
        return self.accepts_image_of(built.pair) and built.is_in(self.channel)

    def incompatibility(self, built: BuiltPair) -> str | None:
        """Say why the pair does not fit, whatever its flavor and channel."""
        return self.obstacle(built) or self.doubt(built)

    def obstacle(self, built: BuiltPair) -> str | None:
        """Give the first known reason why the pair does not fit."""
        return (
            self.driver_obstacle(built)
            or self.grace_obstacle(built)
            or self.known_failure(built)
            or self.boot_obstacle(built)
            or self.toolkit_obstacle(built)
            or self.vm_obstacle(built)
            or self.kubernetes_obstacle(built)
            or self.cluster_obstacle(built)
            or self.capability_obstacle(built)
        )

    def doubt(self, built: BuiltPair) -> str | None:
        """Say what no table knows: whether the driver runs the GPUs, or offers the CUDA level."""
        if cause := gpu_doubt(built, self.all_gpus):
            return cause
        level = known_cuda_level(built.driver, self.hardware)
        if self.accepts_cuda(level):
            return None
        if level:
            return f"offers CUDA {level} or more, and whether it has CUDA {self.cuda} is unknown"
        return f"is in no table, so whether it has CUDA {self.cuda} is unknown"

    def driver_obstacle(self, built: BuiltPair) -> str | None:
        """Say why the driver cannot run the hardware, or is not the one asked for."""
        if grid := [machine.name for machine in self.machines if machine.needs_grid]:
            return f"is not the GRID driver that {grid[0]} needs"
        if cause := gpu_obstacle(built, self.all_gpus):
            return cause
        if built.is_in_tree:
            return "offers no CUDA, which is NVIDIA's" if self.cuda else None
        if (level := built.driver.max_cuda) and not self.accepts_cuda(level):
            return f"offers CUDA {level}, not {self.cuda}"
        if self.driver and not built.has_driver(self.driver):
            return f"is not the {self.driver} that was asked for"
        if self.oldest_branch and int(built.driver.branch) < self.oldest_branch[0]:
            return "is older than the branch {} that {} needs".format(*self.oldest_branch)
        for machine in self.machines:
            gap = fabric_gap(machine.fabric, built.installer.fabric)
            if gap and machine.has_nvswitch:
                return f"has {gap}, and {machine.name} has NVSwitches: CUDA fails with error 802"
        return None

    def grace_obstacle(self, built: BuiltPair) -> str | None:
        """Say why the kernel or its command line would not do, if the node is a Grace machine."""
        return grace_obstacle(built, self.all_gpus)

    def known_failure(self, built: BuiltPair) -> str | None:
        """Name a failed test or a known fault that rules the driver out on this node."""
        if evidence := self.evidence_for(built):
            for machine in self.machines:
                if run := evidence.failure_on(machine):
                    return f"failed its test on {machine.name}: {_reason_of(run)}"
        fatal = (fault for fault in self.faults(built) if fault.is_certain and fault.row.avoid)
        return next(map(str, fatal), None)

    def boot_obstacle(self, built: BuiltPair) -> str | None:
        """Say why Secure Boot keeps the image from booting, or the modules from loading."""
        image = built.image
        if not image:
            return None
        bios_only = [machine.name for machine in self.machines if machine.is_bios_only]
        if image.certificate and bios_only:
            return f"is on a Secure Boot image, and {bios_only[0]} has only a BIOS"
        if not built.is_in_tree and image.signed_by not in (None, built.installer.signed_by):
            return "is not signed with the Secure Boot key of its image"
        return None

    def toolkit_obstacle(self, built: BuiltPair) -> str | None:
        """Say why the image's container toolkit does not work with the device plugin."""
        if self.needs_device_plugin and (problem := toolkit_problem(built)):
            return f"is on {built.pair.node}, whose {problem}"
        return None

    def kubernetes_obstacle(self, built: BuiltPair) -> str | None:
        """Say why the image is known not to serve the cluster's Kubernetes version."""
        if not self.kubernetes or not built.image:
            return None
        judgement = self.hardware.kubernetes.judge(built.image, self.kubernetes)
        return f"is on {built.image.id}: {judgement.reason}" if judgement.answer == "no" else None

    def vm_obstacle(self, built: BuiltPair) -> str | None:
        """Name a failed VM test, unless someone has overridden it since."""
        if not self.rejects_vm_failure:
            return None
        evidence = self.evidence_for(built)
        run = evidence.failure_in_vm() if evidence else None
        if not run:
            return None
        if any(override.time >= run.time for override in built.pair.overrides):
            return None
        return f"failed its vm test on {built.pair.node}: {_reason_of(run)}"

    def cluster_obstacle(self, built: BuiltPair) -> str | None:
        """Name a failed test in a cluster, unless someone has overridden that failure since."""
        run = built.cluster_failure
        if not run or not self.rejects_vm_failure or self.has_joined:
            return None
        later = (override for override in built.pair.overrides if override.time >= run.time)
        if any(each.level == CLUSTER for override in later for each in override.shortfalls):
            return None
        return f"failed its cluster test on {built.pair.node}: {_reason_of(run)}"

    def capability_obstacle(self, built: BuiltPair) -> str | None:
        """Name something that the image is not known to be able to do."""
        for name in self.capabilities:
            if not has_capability(built, name):
                return f"is on {built.pair.node}, which lacks {name}"
        return None

    def fabric_gap(self, built: BuiltPair) -> str | None:
        """Say what the installer lacks if the machine turns out to have NVSwitches."""
        needed = [part for machine in self.machines for part in machine.fabric]
        return None if built.is_in_tree else fabric_gap(needed, built.installer.fabric)

    def evidence_for(self, built: BuiltPair) -> PairEvidence | None:
        """Return the last runs of the modules that the installer would pick here."""
        module_type = module_type_for(built, self.all_gpus)
        return PairEvidence.of(built, module_type, self.hardware) if module_type else None

    def faults(self, built: BuiltPair) -> list[Fault]:
        """Return the driver's known faults that apply to this node, or may apply."""
        if built.is_in_tree:
            # The table has versions of NVIDIA's driver alone.
            return []
        context = FaultContext(
            gpus=self.all_gpus,
            machines=self.machines,
            mig=self.mig,
            kernel=built.installer.kernel,
            module_type=module_type_for(built, self.all_gpus),
        )
        return faults_of(built.installer.driver, context, self.hardware)

    def accepts_cuda(self, level: str | None) -> bool:
        """Whether this CUDA level is known to be enough for the node."""
        if not self.cuda:
            return True
        if not level:
            return False
        return VersionRange.parse(f">={self.cuda}").contains(level)


def _reason_of(run: Evidence) -> str:
    return " ".join((run.reason or "no reason given").split())
