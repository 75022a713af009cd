"""A cluster's pools with the pairs chosen for them, as the exporters get them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from pipeline.clouds.clusters import NodeGroup
from pipeline.clouds.table import CloudSpec
from pipeline.errors import GpubakeError
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Channel, Manifest
from pipeline.formats.oci_repository import OciRepository, mirrored
from pipeline.formats.pools import MigStrategy, Pool, PoolsFile, Provider
from pipeline.formats.vendors import NVIDIA, KnownVendor
from pipeline.pools import labels
from pipeline.pools.choice import Choice
from pipeline.pools.joining import JoinMethod
from pipeline.pools.node_hardware import NodeHardware
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.fit import AUTODRIVER
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.no_match import NothingFits


@dataclass(frozen=True)
class ReleaseSource:
    """The manifest, and how clusters and nodes reach what it lists."""

    manifest: Manifest
    channel: Channel = "supported"
    repository: OciRepository | None = None
    url: str | None = None
    public_keys: tuple[str, ...] = ()
    # Those of other vendors. They have no installers, so nothing above is about them.
    other_manifests: tuple[Manifest, ...] = ()

    @property
    def manifests(self) -> tuple[Manifest, ...]:
        return self.manifest, *self.other_manifests

    def through(self, mirror: str | None) -> "ReleaseSource":
        """Return a copy whose installers come from the mirror, unless they are there already."""
        if not mirror or not self.repository or self.repository.host == mirror.partition("/")[0]:
            return self
        address = mirrored(self.repository.reference, mirror)
        return replace(self, repository=OciRepository.parse(address))


@dataclass(frozen=True)
class ConsumerRequirements:
    """What the consumers ask of the pools."""

    features: tuple[str, ...] = ()
    provider: Provider | None = None
    # The clouds on which one of them can start machines. Empty if none of them does that itself.
    clouds: tuple[str, ...] = ()
    # The one of those that the pools are on.
    cloud: CloudSpec | None = None
    # Whether the nodes must run an image of gpubake's, and not a stock one.
    own_image: bool = False
    # Whether the GPU Operator serves the GPUs.
    operator: bool = False
    # Whether the Gardener extension chooses the drivers, so that no label may name one.
    extension: bool = False
    # Whether one of them makes the nodes, so that the flavor ends up in its files.
    makes_nodes: bool = False
    # The ways in which that one can make a node join, if it brings no kubelet.
    join_methods: tuple[JoinMethod, ...] = ()
    # Whether pods get GPUs by Dynamic Resource Allocation, and not from the device plugin.
    dra: bool = False
    oldest_branch: tuple[int, str] | None = None

    @property
    def picks_at_boot(self) -> bool:
        return AUTODRIVER in self.features

    def for_vendor(self, vendor: KnownVendor) -> "ConsumerRequirements":
        """Return what holds for this vendor's pools. The ways to get a driver are NVIDIA's."""
        if vendor == NVIDIA:
            return self
        features = tuple(name for name in self.features if name != AUTODRIVER)
        return replace(self, features=features, operator=False, dra=False, oldest_branch=None)


@dataclass(frozen=True)
class ResolvedPool:
    """A pool with the pair chosen for it, and what its nodes register with."""

    node_hardware: NodeHardware
    choice: Choice
    provider: Provider | None
    labels: Mapping[str, str]
    resources: Mapping[str, int]
    zones: tuple[str, ...]
    # The driver that a self-picking node is held to, if any.
    pin: str | None
    volume_gib: int
    uses_dra: bool
    # Whether its nodes pick their own driver.
    picks_at_boot: bool
    # The resource that stands for a whole GPU of its vendor.
    gpu_resource: str

    @property
    def vendor(self) -> KnownVendor:
        return self.node_hardware.vendor

    @property
    def tolerations(self) -> list[dict[str, str]]:
        """What a pod needs in order to run on its nodes."""
        return labels.tolerations_for([self.pool], self.gpu_resource)

    @property
    def taints(self) -> list[dict[str, str]]:
        return labels.taints_of(self.pool, self.gpu_resource)

    @property
    def taints_text(self) -> str:
        """Its taints, as the kubelet's flag takes them."""
        return ",".join(map(labels.taint_text, self.taints))

    @property
    def rolling_limits(self) -> dict[str, int | str]:
        """The limits on a replacement of its nodes that the file sets, as Kubernetes names them."""
        limits = {"maxSurge": self.pool.max_surge, "maxUnavailable": self.pool.max_unavailable}
        return {name: limit for name, limit in limits.items() if limit is not None}

    @property
    def planned_resources(self) -> dict[str, int]:
        """What an autoscaler is to expect of a node that is not there yet."""
        resources = {} if self.uses_dra else dict(self.resources)
        if self.pool.efa:
            resources[labels.EFA_RESOURCE] = len(self.node_hardware.machine.efa_cards)
        return resources

    @property
    def shares_gpus(self) -> bool:
        """Whether a node offers something other than its whole GPUs."""
        return self.resources != {self.gpu_resource: len(self.node_hardware.layouts)}

    @property
    def node_group(self) -> NodeGroup:
        """The pool, as a cloud's own code is told of it."""
        node = self.node_hardware
        return NodeGroup(
            self.pool,
            tuple(machine.name for machine in node.machines),
            tuple(gpu.pci_id for gpu in node.gpus),
            node.machine.gpu_count,
            self.shares_gpus,
            node.machine.efa_cards if self.pool.efa else (),
            self.zones,
            self.volume_gib,
        )

    @property
    def pool(self) -> Pool:
        return self.node_hardware.pool

    @property
    def name(self) -> str:
        return self.node_hardware.pool.name

    @property
    def built_pair(self) -> BuiltPair:
        """The pair that its new nodes get."""
        return self.choice.resolution.built_pair

    @property
    def built_pairs(self) -> tuple[BuiltPair, ...]:
        """The pair for new nodes, and then those of the other OS versions."""
        return self.built_pair, *self.choice.earlier

    @property
    def resource(self) -> str:
        """What its pods ask for."""
        return self.pool.resource or next(iter(self.resources))


@dataclass(frozen=True)
class Cluster:
    """All the resolved pools of one run, and what they were resolved from."""

    pools_file: LoadedPoolsFile
    source: ReleaseSource
    requirements: ConsumerRequirements
    mig_strategy: MigStrategy
    pools: tuple[ResolvedPool, ...]
    hardware: Hardware
    # How the nodes join, if a consumer needs to know and the file or the images say.
    join_method: JoinMethod | None = None

    @property
    def file(self) -> PoolsFile:
        return self.pools_file.file

    @property
    def cloud(self) -> CloudSpec:
        assert self.requirements.cloud, "only a consumer that starts machines asks"
        return self.requirements.cloud

    @property
    def nodes(self) -> list[NodeHardware]:
        """The hardware of each pool's nodes."""
        return [pool.node_hardware for pool in self.pools]

    @property
    def built_pairs(self) -> list[BuiltPair]:
        """The pairs of all pools, also those of the OS versions that older nodes run."""
        return [built for pool in self.pools for built in pool.built_pairs]

    @property
    def is_stock(self) -> bool:
        """Whether all nodes run a stock image. The pools of one vendor are alike in this."""
        return not any(pool.built_pair.image for pool in self.pools)

    @property
    def vendors(self) -> list[KnownVendor]:
        return list(dict.fromkeys(pool.vendor for pool in self.pools))

    def of_vendor(self, vendor: KnownVendor) -> "Cluster":
        return replace(self, pools=tuple(pool for pool in self.pools if pool.vendor == vendor))


class UnservedError(GpubakeError):
    """No pair fits some of the pools. `refusals` says why, by pool."""

    def __init__(self, refusals: Mapping[str, NothingFits]) -> None:
        super().__init__("\n".join(f"pool {name}: {cause}" for name, cause in refusals.items()))
        self.refusals = refusals

    def lines(self) -> list[str]:
        lines = []
        for name, cause in self.refusals.items():
            first, *rest = cause.lines()
            lines += [f"pool {name}: {first}", *rest]
        return lines
