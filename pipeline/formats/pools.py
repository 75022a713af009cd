"""The pools file: a cluster's GPU worker pools."""

import ipaddress
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.formats.catalog import CudaLevel
from pipeline.formats.kubernetes import KubernetesMinor
from pipeline.formats.matrix import Flavor, OsVersion
from pipeline.formats.mig import MAX_GPUS, Mig
from pipeline.formats.tables import ExtraTables
from pipeline.formats.user_file.fields import (
    Many,
    NotEmpty,
    RegionName,
    TextOrNumber,
    Url,
    UserFileModel,
    check_schema_version,
    matching,
    to_lower_case,
)
from pipeline.node.autodriver import settings as node_settings
from pipeline.text.plain import trim

MAX_POOLS = 200
MAX_NODES = 10_000
MAX_TIME_SLICES = 128

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}(/|$)){_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_HOST = rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])"
_PORT = r"([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_RESERVED_DOMAINS = r"(.*\.)?(kubernetes\.io|k8s\.io|karpenter\.sh|karpenter\.k8s\.aws)|gpubake"
_PROVIDER_SPELLINGS = {"gcp": "gce", "alicloud": "alibaba", "clusterapi": "cluster-api"}


def _respell_provider(value: Any) -> Any:
    """Turn another common name of a provider, such as `gcp`, into the cluster autoscaler's."""
    if not isinstance(value, str):
        return value
    name = value.lower()
    return _PROVIDER_SPELLINGS.get(name, name)


def _check_label_domain(key: str) -> str:
    if "/" in key and re.fullmatch(_RESERVED_DOMAINS, key.partition("/")[0]):
        raise ValueError(f"the domain of {key} is reserved; use one of your own")
    return key


Provider = Literal["gardener", "aws", "gce", "azure", "alibaba", "cluster-api"]
MigStrategy = Literal["none", "single", "mixed"]
DriverObjects = Literal["per-pool", "per-version"]


def _parse_driver_pin(text: str) -> str:
    """Check a pin with the node's own rule, so that no node is given one that it would refuse."""
    try:
        return node_settings.parse_driver_pin(trim(text))
    except ValueError as error:
        raise ValueError(f"{text!r:.80} {error}") from None


def _parse_network(text: str) -> str:
    """Check a range of addresses. It needs its length, without which it would be one address."""
    try:
        network = ipaddress.ip_network(trim(text))
    except ValueError:
        network = None
    if not network or network.num_addresses == 1:
        raise ValueError(f"{text!r:.80} is not a range of addresses, such as 10.100.0.0/16")
    return str(network)


def _as_host_and_port(text: str) -> str:
    """Turn the https address of a kubeconfig into kubeadm's form."""
    address = text.lower().rstrip("/")
    if not address.startswith("https://"):
        return address
    address = address.removeprefix("https://")
    return address if re.search(r":[0-9]+$", address) else f"{address}:443"


def _check_file_name(text: str) -> str:
    """Refuse a file's content in place of its name, without repeating what may be a secret."""
    if re.fullmatch(r"(-----BEGIN|LS0tLS1|#!).*|[a-z0-9]{6}\.[a-z0-9]{16}", text, re.DOTALL):
        raise ValueError("this looks like a file's content; save it to a file, and name that")
    return text


DriverPin = Annotated[str, AfterValidator(_parse_driver_pin), TextOrNumber]
PoolName = Annotated[
    str,
    matching(
        r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", "a pool's name: up to 40 letters, digits and dashes"
    ),
]
DnsLabel = Annotated[str, matching(_LABEL, "a name of up to 63 letters, digits and dashes")]
DnsName = Annotated[str, matching(_DOMAIN, "a name of letters, digits, dashes and dots")]
Word = Annotated[
    str,
    matching(_WORD, "a word of up to 63 letters, digits, dashes, dots and underscores", tidy=str),
]
LabelKey = Annotated[str, matching(rf"({_DOMAIN}/)?{_WORD}", "the key of a label", tidy=str)]
# Labels are `key=value` texts, because the keys of a YAML mapping would be read in lower case.
Label = Annotated[
    str, matching(rf"({_DOMAIN}/)?{_WORD}={_WORD}", "a label, such as team=ml", tidy=str)
]
IamName = Annotated[str, matching(r"[\w+=,.@-]{1,128}", "an IAM name (not an ARN)", tidy=str)]
FileName = Annotated[str, AfterValidator(_check_file_name)]
KopsVersion = Annotated[
    str,
    matching(
        r"1\.[1-9][0-9](\.[0-9]{1,3}(-[a-z0-9.]{1,20})?)?",
        "a version of kOps, such as 1.36",
        lambda text: text.lower().removeprefix("v"),
    ),
    TextOrNumber,
]
KopsContainerd = Annotated[
    str, matching(r"[12](\.[0-9]+){0,2}", "a containerd version, such as 2.1"), TextOrNumber
]
NodeCount = Annotated[int, Field(ge=0, le=MAX_NODES)]
OsVersions = Annotated[Many[OsVersion], NotEmpty]


class Pool(UserFileModel):
    """Nodes of one machine type, with one driver."""

    never_blank = (
        "gpus",
        "nvswitch",
        "os",
        "driver",
        "cuda",
        "mig",
        "time_slices",
        "resource",
        "zones",
    )

    name: PoolName = Field(
        description="The pool's name: up to 40 letters, digits and dashes. Gardener allows only 15."
    )
    machine: Word = Field(description="The instance type of the nodes, such as `g4dn.xlarge`.")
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
    os: OsVersions | None = Field(
        None,
        description="The OS version. During an upgrade, list each version that nodes still run; "
        "new nodes get the newest. Default: the top-level `os`.",
    )
    driver: DriverPin | None = Field(
        None,
        description="A branch (`550`), a full version (`550.163.01`) or a revision "
        "(`550.163.01-r2`). Default: the best that fits.",
    )
    cuda: CudaLevel | None = Field(
        None, description="The lowest CUDA level that the driver must offer, such as `12.2`."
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
    resource: Annotated[str, AfterValidator(str.lower)] | None = Field(
        None,
        description="The resource that the pool's pods ask for. With `time_slices`, a name that "
        "ends in `.shared` renames the resource. Default: `nvidia.com/gpu`, or the first MIG "
        "profile.",
    )
    zones: Many[Word] = Field(
        (), description="The pool's availability zones. Default: the top-level `zones`."
    )

    @model_validator(mode="after")
    def _check_consistency(self) -> "Pool":
        if self.min > self.max:
            raise ValueError(
                f"{self.name} has a `min` of {self.min}, above its `max` of {self.max}"
            )
        if self.gpus and not self.gpu:
            raise ValueError(f"{self.name} has `gpus`, which counts a `gpu`; name it too")
        return self


class GpuOperatorSettings(UserFileModel):
    """Settings for `pools --for gpu-operator`."""

    never_blank = ("drivers",)

    drivers: Annotated[DriverObjects, BeforeValidator(to_lower_case)] | None = Field(
        None,
        description="Write `per-pool` for one NVIDIADriver for each pool, with which a change of "
        "driver takes one node at a time. A cluster that runs `per-version` objects must "
        "[switch](../how-to/operate/switch-to-per-pool.md) in a set order. Default: "
        "`per-version`, with a warning.",
    )


class GardenerSettings(UserFileModel):
    """What `pools --for gardener` needs to know of your landscape."""

    never_blank = ("image_name", "extension", "cloud_profile", "namespace")

    image_name: DnsLabel | None = Field(
        None,
        description="The machine image's name. Gardener also takes it as the type of the OS "
        "extension. Default: `gardenlinux`.",
    )
    extension: DnsName | None = Field(
        None,
        description="The ControllerDeployment of that OS extension. Default: `os-` and the "
        "image's name.",
    )
    cloud_profile: DnsName = Field(
        "aws",
        description="The parent CloudProfile. The namespaced profile gets this name plus "
        "`-gpubake`.",
    )
    namespace: DnsLabel | None = Field(None, description="The namespace of your Gardener project.")
    capabilities: bool = Field(
        False, description="Set it to `true` if the CloudProfile has `machineCapabilities`."
    )
    system_components: bool = Field(
        False,
        description="Whether Gardener may run its system pods, such as CoreDNS, on the GPU nodes. "
        "Set it to `true` only if the Shoot has no other worker pool.",
    )


class KopsSettings(UserFileModel):
    """What `pools --for kops` needs to know of your cluster."""

    never_blank = ("version", "containerd")

    version: KopsVersion | None = Field(
        None,
        description="The version of kOps that manages the cluster, such as `1.36`. Default: "
        "unknown, and `pools` writes containerd's settings in a longer form that fits each one.",
    )
    subnets: Many[DnsName] = Field(
        (), description="The names of the cluster's subnets. Default: the pool's zones."
    )
    containerd: KopsContainerd | None = Field(
        None,
        description="The version of containerd that kOps installs, if your cluster names one, "
        "such as `1.7`. Default: kOps's own choice, which is 2.x from Kubernetes 1.32 on.",
    )


class KarpenterSettings(UserFileModel):
    """What `pools --for karpenter` needs. Give either `role` or `instance_profile`."""

    role: IamName | None = Field(None, description="The name, not the ARN, of the nodes' IAM role.")
    instance_profile: IamName | None = Field(
        None, description="The name, not the ARN, of the nodes' IAM instance profile."
    )
    join_script: str | None = Field(
        None,
        description="Your own script with which a node joins the cluster, by its path relative to "
        "this file. An image with the feature `eks` or `kubeadm` needs none.",
    )

    @model_validator(mode="after")
    def _check_one_identity(self) -> "KarpenterSettings":
        if self.role and self.instance_profile:
            raise ValueError("give either `role` or `instance_profile`")
        return self


class EksSettings(UserFileModel):
    """What the nodes of `pools --for eks` must know. `aws eks describe-cluster` prints it all."""

    endpoint: Annotated[
        str,
        matching(
            rf"https://{_HOST}(:{_PORT})?",
            "the https address of an API server",
            lambda url: url.lower().rstrip("/"),
        ),
    ] = Field(description="The https address of the cluster's API server.")
    certificate_authority: FileName = Field(
        description="A file with the certificate of the cluster's CA, by its path relative to this "
        "file. It may be in PEM form, or base64 of that."
    )
    service_cidr: Annotated[str, AfterValidator(_parse_network)] = Field(
        description="The addresses of the cluster's Services, such as `10.100.0.0/16`."
    )


class KubeadmSettings(UserFileModel):
    """What `kubeadm join` must know, for `pools --for kubeadm` and `--for karpenter`."""

    never_blank = ("cloud_controller",)

    endpoint: Annotated[
        str,
        matching(
            rf"{_HOST}:{_PORT}",
            "a host and a port, such as api.example.com:6443",
            _as_host_and_port,
        ),
    ] = Field(description="The cluster's API server, as `HOST:PORT` or as an https address.")
    certificate_authority: FileName | None = Field(
        None,
        description="A file with the certificate of the cluster's CA, by its path relative to this "
        "file. Give this or `ca_hash`.",
    )
    ca_hash: Many[
        Annotated[str, matching(r"sha256:[0-9a-f]{64}", "sha256: and 64 hexadecimal digits")]
    ] = Field(
        (),
        description="The hash of the CA's public key, as `kubeadm token create "
        "--print-join-command` prints it.",
    )
    token_file: FileName | None = Field(
        None,
        description="A file with a bootstrap token, by its path relative to this file. The output "
        "then holds that secret. Give this or `token_script`.",
    )
    token_script: FileName | None = Field(
        None,
        description="A script that prints a bootstrap token, by its path relative to this file. "
        "Each node runs it as root.",
    )
    cloud_controller: bool = Field(
        True,
        description="Whether the cluster runs AWS's cloud controller manager. Nodes on EC2 then "
        "wait for it to initialize them.",
    )

    @model_validator(mode="after")
    def _check_one_of_each(self) -> "KubeadmSettings":
        if bool(self.certificate_authority) == bool(self.ca_hash):
            raise ValueError("give either `certificate_authority` or `ca_hash`")
        if bool(self.token_file) == bool(self.token_script):
            raise ValueError("give either `token_file` or `token_script`")
        return self


class ClusterApiSettings(UserFileModel):
    """What `pools --for cluster-api` needs to know of your management cluster."""

    never_blank = ("namespace", "instance_profile")

    namespace: DnsLabel | None = Field(
        None, description="The namespace of the Cluster object. Default: kubectl's current one."
    )
    instance_profile: IamName = Field(
        "nodes.cluster-api-provider-aws.sigs.k8s.io",
        description="The name, not the ARN, of the nodes' IAM instance profile.",
    )


class AutodriverSettings(UserFileModel):
    """For nodes that pick their own driver at boot, as with `pools --for device-plugin`."""

    manifest: Url | None = Field(
        None,
        description="The address from which nodes fetch the published store. Default: "
        "`--manifest`, if that is an http or https address.",
    )
    registry_auth_file: str | None = Field(
        None,
        description="A file with the `user:password` for the installers' registry, by its path "
        "relative to this file. The output then holds that secret.",
    )


class PoolsFile(ExtraTables):
    """The GPU worker pools of one cluster."""

    never_blank = (
        "kubernetes",
        "os",
        "flavor",
        "mig_strategy",
        "provider",
        "accelerator_label",
        "namespace",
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
    provider: Annotated[Provider, BeforeValidator(_respell_provider)] | None = Field(
        None,
        description="The cluster autoscaler's cloud provider, which decides the accelerator "
        "label. Default: each machine's cloud.",
    )
    accelerator_label: Annotated[LabelKey, AfterValidator(_check_label_domain)] | None = Field(
        None,
        description="The key of the node label that names the GPU, if you want one of your own. "
        "Default: the provider's.",
    )
    region: RegionName | None = Field(
        None, description="The AWS region whose AMIs the nodes use. Default: that of the zones."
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
    volume_gib: int = Field(
        100, ge=8, le=65536, description="The size of each node's root volume, in GiB."
    )
    mig_strategy: Annotated[MigStrategy, BeforeValidator(to_lower_case)] | None = Field(
        None,
        description="How the whole cluster offers MIG devices: as `nvidia.com/gpu` (`single`), or "
        "by profile (`mixed`). Set it once pods depend on it. Default: `none`, or the least that "
        "the pools' layouts need.",
    )
    namespace: DnsLabel = Field(
        "gpu-operator",
        description="The GPU Operator's namespace, for the alerts and the dashboard.",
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
    gpu_operator: GpuOperatorSettings = Field(
        default_factory=GpuOperatorSettings, description="Settings for the GPU Operator."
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
