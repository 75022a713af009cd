"""The pools file: a cluster's GPU worker pools."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.formats.hardware import Cloud
from pipeline.formats.kubernetes import KubernetesMinor
from pipeline.formats.kubernetes_names import DnsLabel, DnsName, Label, LabelKey, Word
from pipeline.formats.matrix import Flavor, OsVersion
from pipeline.formats.mig import MAX_GPUS, Mig
from pipeline.formats.oci_repository import parse_repository_value
from pipeline.formats.settings.consumers import (
    AmdGpuOperatorSettings,
    AutodriverSettings,
    ChartFiles,
    ClusterApiSettings,
    EksSettings,
    GardenerSettings,
    GpuOperatorSettings,
    KarpenterSettings,
    KopsSettings,
    KubeadmSettings,
)
from pipeline.formats.settings.fallback import USE_DESCRIPTION, FallbackSettings, FallbackUse
from pipeline.formats.settings.modules import ModuleParameters, turns_gsp_off
from pipeline.formats.settings.nodes import (
    Capacity,
    DriverPod,
    LocalDisks,
    NodeLabels,
    NodeShare,
    PlacementGroup,
    ReservationId,
    Taints,
    check_label_domain,
)
from pipeline.formats.settings.patch import Patches
from pipeline.formats.tables import ExtraTables
from pipeline.formats.user_file.fields import (
    ArchName,
    Many,
    ModuleTypeName,
    NotEmpty,
    TextOrNumber,
    UserFileModel,
    check_schema_version,
    matching,
    to_lower_case,
)
from pipeline.formats.user_file.table_fields import CudaLevel
from pipeline.node.autodriver import settings as node_settings
from pipeline.text.plain import trim

MAX_POOLS = 200
MAX_NODES = 10_000
MAX_TIME_SLICES = 128
# An EKS node group takes no more.
MAX_MACHINES = 20
MAX_MPS_CLIENTS = 48
# What is under these keys goes to Kubernetes, which minds letter case.
VERBATIM_KEYS = ("labels", "patch")

_PROVIDER_SPELLINGS = {
    "gcp": "gce",
    "openstack": "magnum",
    "alicloud": "alibaba",
    "clusterapi": "cluster-api",
}


def _respell_provider(value: Any) -> Any:
    """Turn another common name of a provider, such as `gcp`, into the cluster autoscaler's."""
    if not isinstance(value, str):
        return value
    name = value.lower()
    return _PROVIDER_SPELLINGS.get(name, name)


def _respell_cloud(value: Any) -> Any:
    """Take the name that kOps and the cluster autoscaler have for Google Cloud too."""
    name = to_lower_case(value)
    return "gcp" if name == "gce" else name


Provider = Literal["gardener", "aws", "gce", "azure", "magnum", "alibaba", "cluster-api"]
MigStrategy = Literal["none", "single", "mixed"]


def _parse_driver_pin(text: str) -> str:
    """Check a pin with the node's own rule, so that no node is given one that it would refuse."""
    try:
        return node_settings.parse_driver_pin(trim(text))
    except ValueError as error:
        raise ValueError(f"{text!r:.80} {error}") from None


def _check_mirror(text: str) -> str:
    return parse_repository_value(text).reference.rstrip("/")


DriverPin = Annotated[str, AfterValidator(_parse_driver_pin), TextOrNumber]
PoolName = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", "a pool's name: up to 40 letters, digits and dashes"
    ),
]
NodeCount = Annotated[int, Field(ge=0, le=MAX_NODES)]
VolumeSize = Annotated[int, Field(ge=8, le=65536)]
OsVersions = Annotated[Many[OsVersion], NotEmpty]


class Pool(UserFileModel):
    """Nodes that are alike, with one image and one driver."""

    never_blank = (
        "gpus",
        "nvswitch",
        "arch",
        "os",
        "driver",
        "cuda",
        "mig",
        "time_slices",
        "resource",
        "zones",
        "flavor",
        "target_os",
        "modules",
        "mps",
        "volume_gib",
        "capacity",
        "reservation",
        "placement_group",
        "max_surge",
        "max_unavailable",
        "efa",
        "local_disks",
        "fallback",
    )

    name: PoolName = Field(
        description="The pool's name: up to 40 letters, digits and dashes. Gardener allows only 15."
    )
    machines: Annotated[Many[Word], NotEmpty] = Field(
        alias="machine",
        description="The instance type of the nodes, such as `g4dn.xlarge`. Or up to 20 that have "
        "as many GPUs each.",
    )
    min: NodeCount = Field(0, description="The fewest nodes.")
    max: NodeCount = Field(description="The most nodes.")
    gpu: str | None = Field(
        None,
        description="The GPU's name or PCI id, for a machine that gpubake does not know. Default: "
        "the machine's GPU.",
    )
    gpus: int | None = Field(
        None,
        ge=1,
        le=MAX_GPUS,
        description="How many of the GPU named in `gpu` each node has. Default: 1.",
    )
    nvswitch: bool | None = Field(
        None,
        description="Whether the nodes have NVSwitches, which need a fabric manager. Default: "
        "judged by the machine or its GPUs.",
    )
    arch: ArchName | None = Field(
        None,
        description="The processor of a machine that gpubake does not know. Default: the one that "
        "its GPU comes with, else `amd64`.",
    )
    os: OsVersions | None = Field(
        None,
        description="The OS version. During an upgrade, list each version that nodes still run; "
        "new nodes get `target_os`. Default: the top-level `os`.",
    )
    target_os: OsVersion | None = Field(
        None,
        description="The one of those OS versions that new nodes get. Set it to go back to an "
        "older one. Default: the newest.",
    )
    flavor: Flavor | None = Field(
        None, description="The flavor of the pool's image. Default: the top-level `flavor`."
    )
    driver: DriverPin | None = Field(
        None,
        description="A branch (`550`), a full version (`550.163.01`) or a revision "
        "(`550.163.01-r2`). Default: the best that fits.",
    )
    cuda: CudaLevel | None = Field(
        None, description="The lowest CUDA level that the driver must offer, such as `12.2`."
    )
    modules: ModuleTypeName | None = Field(
        None, description="The type of the kernel modules. Default: the installer's choice."
    )
    module_parameters: ModuleParameters = Field(
        {},
        description="The parameters of the modules `nvidia`, `nvidia-uvm` and `nvidia-modeset`, "
        "such as `{nvidia-uvm: [uvm_disable_hmm=1]}`.",
    )
    fallback: FallbackUse = Field("never", description=USE_DESCRIPTION)
    driver_pod: DriverPod = Field(
        default_factory=DriverPod, description="The installer's tolerations and upgrade policy."
    )
    mig: Mig = Field(
        (),
        description="How to split the GPUs into Multi-Instance GPU (MIG) devices: one `layout` "
        "for all GPUs, such as `all-1g.5gb`, or a list of groups. Default: whole GPUs.",
    )
    time_slices: int = Field(
        1,
        ge=1,
        le=MAX_TIME_SLICES,
        description="How many pods may take turns on each GPU or MIG device, with no isolation.",
    )
    mps: int | None = Field(
        None,
        ge=2,
        le=MAX_MPS_CLIENTS,
        description="How many pods share each GPU through NVIDIA's Multi-Process Service, each "
        "with an equal part of its memory.",
    )
    resource: Annotated[str, AfterValidator(str.lower)] | None = Field(
        None,
        description="The resource that the pool's pods ask for. With `time_slices` or `mps`, a "
        "name that ends in `.shared` renames the resource. Default: the vendor's, such as "
        "`nvidia.com/gpu`, or the first MIG profile.",
    )
    zones: Many[Word] = Field(
        (), description="The pool's availability zones. Default: the top-level `zones`."
    )
    labels: NodeLabels = Field({}, description="More labels for the nodes.")
    taints: Taints = Field(
        (), description="More taints for the nodes, such as `dedicated=research:NoSchedule`."
    )
    volume_gib: VolumeSize | None = Field(
        None,
        description="The size of each node's root volume, in GiB. Default: the top-level "
        "`volume_gib`.",
    )
    capacity: Capacity = Field(
        "on-demand",
        description="How the machines are bought. `reserved` is a capacity reservation, and "
        "`block` a capacity block. Both need `reservation`.",
    )
    reservation: ReservationId | None = Field(
        None, description="The id of the capacity reservation or block."
    )
    placement_group: PlacementGroup | None = Field(
        None,
        description="An EC2 placement group that you have made, by its name or its id (`pg-...`).",
    )
    max_surge: NodeShare | None = Field(
        None,
        description="How many extra nodes may run while nodes are replaced: a number, or a share "
        "such as `25%`. Default: the cluster manager's.",
    )
    max_unavailable: NodeShare | None = Field(
        None,
        description="How many nodes may be out of service then. Default: the cluster manager's.",
    )
    efa: bool = Field(
        False,
        description="Whether the nodes get Amazon's Elastic Fabric Adapter, for training across "
        "nodes.",
    )
    local_disks: LocalDisks | None = Field(
        None,
        description="Put containerd's and the kubelet's data on the machine's own NVMe disks.",
    )
    patch: Patches = Field(
        {},
        description="Anything else, to [merge into a generated object]"
        "(../how-to/clusters/pool-settings.md#patch-an-object), by consumer and kind.",
    )

    @property
    def machine(self) -> str:
        """The first machine type."""
        return self.machines[0]

    @property
    def pods_per_device(self) -> int:
        return self.mps or self.time_slices

    def is_set(self, key: str) -> bool:
        """Whether a key has another value than its default."""
        default = Pool.model_fields[key].get_default(call_default_factory=True)
        return bool(getattr(self, key) != default)

    @model_validator(mode="after")
    def _check_consistency(self) -> "Pool":
        if self.min > self.max:
            raise ValueError(
                f"{self.name} has a `min` of {self.min}, above its `max` of {self.max}"
            )
        if self.gpus and not self.gpu:
            raise ValueError(f"{self.name} has `gpus`, which counts a `gpu`; name it too")
        if len(self.machines) > MAX_MACHINES:
            raise ValueError(f"{self.name} has over {MAX_MACHINES} machine types")
        if self.mps and (self.mig or self.time_slices > 1):
            raise ValueError(f"{self.name} has `mps`, which excludes `mig` and `time_slices`")
        if turns_gsp_off(self.module_parameters) and self.modules != "proprietary":
            raise ValueError(f"{self.name} turns the GSP off, which needs `modules: proprietary`")
        if self.max_surge == 0 and not self.max_unavailable:
            raise ValueError(
                f"with a `max_surge` of 0, {self.name} needs a `max_unavailable` of 1 or more, or "
                "no node could be replaced"
            )
        return self

    @model_validator(mode="after")
    def _check_reservation(self) -> "Pool":
        is_reserved = self.capacity in ("reserved", "block")
        if is_reserved and not self.reservation:
            raise ValueError(f"{self.name} has `capacity: {self.capacity}`; name its `reservation`")
        if self.reservation and not is_reserved:
            raise ValueError(
                f"{self.name} has a `reservation`; set `capacity` to reserved or block"
            )
        if self.reservation and len(self.machines) > 1:
            raise ValueError(f"a reservation is for one machine type, and {self.name} has several")
        return self


class PoolsFile(ExtraTables):
    """The GPU worker pools of one cluster."""

    never_blank = (
        "kubernetes",
        "os",
        "flavor",
        "mig_strategy",
        "cloud",
        "provider",
        "accelerator_label",
        "namespace",
        "mirror",
    )

    format: Annotated[int, AfterValidator(check_schema_version)] = Field(
        alias="schema", description="The version of this file's format. Write 1."
    )
    pools: Annotated[tuple[Pool, ...], NotEmpty] = Field(
        description="The cluster's GPU worker pools, at most 200."
    )
    cluster: Annotated[str, matching(r"\w[\w.-]{0,99}", "a cluster's name", tidy=str)] | None = (
        Field(None, description="The cluster's name, for kOps, Karpenter, EKS and Cluster API.")
    )
    kubernetes: KubernetesMinor | None = Field(
        None,
        description="The cluster's Kubernetes version, such as `1.34`. Pools then get no image "
        "that is known not to serve it. Default: not checked.",
    )
    cloud: Annotated[Cloud, BeforeValidator(_respell_cloud)] | None = Field(
        None,
        description="The cluster's [cloud](../how-to/clusters/other-clouds.md). Default: that of "
        "the machines, or else of `provider` or `flavor`, or else `aws`.",
    )
    provider: Annotated[Provider, BeforeValidator(_respell_provider)] | None = Field(
        None,
        description="The cluster autoscaler's cloud provider, which decides the accelerator "
        "label. Default: each machine's cloud.",
    )
    accelerator_label: Annotated[LabelKey, AfterValidator(check_label_domain)] | None = Field(
        None,
        description="The key of the node label that names the GPU, if you want one of your own. "
        "Default: the provider's.",
    )
    region: Word | None = Field(
        None,
        description="The region whose images the nodes use, as the cloud spells it. Default: that "
        "of the zones, on AWS and Google Cloud.",
    )
    zones: Many[Word] = Field((), description="The availability zones of the pools that name none.")
    os: OsVersions | None = Field(
        None,
        description="The OS versions of the pools that name none. Default: the best that fits.",
    )
    flavor: Flavor | None = Field(
        None,
        description="Use only images of this flavor, such as `aws-gardener`. `aws-eks` also "
        "covers `aws-eks-k8s134`. For stock nodes it is `cloud` unless you write `metal`. Default: "
        "the one that suits the consumers.",
    )
    volume_gib: VolumeSize = Field(100, description="The size of each node's root volume, in GiB.")
    mig_strategy: Annotated[MigStrategy, BeforeValidator(to_lower_case)] | None = Field(
        None,
        description="How the whole cluster offers MIG devices: as `nvidia.com/gpu` (`single`), or "
        "by profile (`mixed`). Set it once pods depend on it. Default: `none`, or the least that "
        "the pools' layouts need.",
    )
    namespace: DnsLabel = Field(
        "gpu-operator",
        description="The GPU Operator's namespace, for the alerts, the dashboard and the "
        "modules' parameters.",
    )
    pull_secret: DnsName | None = Field(
        None,
        description="The name of a Secret in the GPU Operator's namespace, for pulling the "
        "installers.",
    )
    prometheus_labels: Many[Label] = Field(
        (),
        description="The labels that your Prometheus selects on, such as `[release=monitoring]`.",
    )
    test_image: Annotated[str, matching(r"\w[\w./:@-]{0,400}", "an image", tidy=str)] = Field(
        "python:3.13-slim",
        description="The container image of the test pods. It needs glibc and `python3`.",
    )
    mirror: Annotated[str, AfterValidator(_check_mirror)] | None = Field(
        None,
        description="A registry and a path that take the place of the host in every container "
        "image, for [an air gap](../how-to/clusters/air-gap.md). It needs `charts`.",
    )
    charts: ChartFiles = Field(
        default_factory=ChartFiles, description="The Helm charts whose images `pools` lists."
    )
    gpu_operator: GpuOperatorSettings = Field(
        default_factory=GpuOperatorSettings, description="Settings for the GPU Operator."
    )
    amd_gpu_operator: AmdGpuOperatorSettings = Field(
        default_factory=AmdGpuOperatorSettings, description="Settings for AMD's GPU Operator."
    )
    gardener: GardenerSettings = Field(
        default_factory=GardenerSettings, description="Settings for Gardener."
    )
    kops: KopsSettings = Field(default_factory=KopsSettings, description="Settings for kOps.")
    karpenter: KarpenterSettings = Field(
        default_factory=KarpenterSettings, description="Settings for Karpenter."
    )
    eks: EksSettings | None = Field(None, description="How nodes reach an EKS cluster.")
    kubeadm: KubeadmSettings | None = Field(None, description="How nodes reach a kubeadm cluster.")
    cluster_api: ClusterApiSettings = Field(
        default_factory=ClusterApiSettings, description="Settings for Cluster API."
    )
    fallback: FallbackSettings = Field(
        default_factory=FallbackSettings,
        description="Settings for the pools that have `fallback`.",
    )
    autodriver: AutodriverSettings = Field(
        default_factory=AutodriverSettings,
        description="Settings for nodes that pick their own driver.",
    )

    @model_validator(mode="before")
    @classmethod
    def _check_pool_count(cls, data: Any) -> Any:
        pools = data.get("pools") if isinstance(data, dict) else None
        if isinstance(pools, list) and len(pools) > MAX_POOLS:
            raise ValueError(f"it has {len(pools)} pools, and the limit is {MAX_POOLS}")
        return data


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | PoolsFile.model_json_schema()
