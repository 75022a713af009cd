"""The sections of a pools file that each hold the settings of one consumer."""

import ipaddress
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.formats.kubernetes import without_v
from pipeline.formats.kubernetes_names import DNS_LABEL, DnsLabel, DnsName
from pipeline.formats.naming import EXTENSION_TYPE
from pipeline.formats.user_file.fields import (
    Many,
    TextOrNumber,
    Url,
    UserFileModel,
    matching,
    to_lower_case,
)
from pipeline.formats.vendors import KnownVendor, VendorName
from pipeline.text.plain import trim

_HOST = rf"({DNS_LABEL}(\.{DNS_LABEL})*|\[[0-9a-f:]+\])"
_PORT = r"([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"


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


DriverObjects = Literal["per-pool", "per-version"]
IamName = Annotated[str, matching(r"[\w+=,.@-]{1,128}", "an IAM name (not an ARN)", tidy=str)]
FileName = Annotated[str, AfterValidator(_check_file_name)]
KopsVersion = Annotated[
    str,
    matching(
        r"1\.[1-9][0-9](\.[0-9]{1,3}(-[a-z0-9.]{1,20})?)?",
        "a version of kOps, such as 1.36",
        without_v,
    ),
    TextOrNumber,
]
KopsContainerd = Annotated[
    str, matching(r"[12](\.[0-9]+){0,2}", "a containerd version, such as 2.1"), TextOrNumber
]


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


class AmdGpuOperatorSettings(UserFileModel):
    """Settings for `pools --for amd-gpu-operator`."""

    never_blank = ("namespace",)

    namespace: DnsLabel = Field(
        "kube-amd-gpu", description="The operator's namespace, in which its objects must be."
    )


class ChartFiles(UserFileModel):
    """Archives as `helm pull` saves them, each by its path relative to this file."""

    gpu_operator: str | None = Field(None, description="The chart `gpu-operator`.")
    device_plugin: str | None = Field(None, description="The chart `nvidia-device-plugin`.")
    efa: str | None = Field(None, description="The chart `aws-efa-k8s-device-plugin`.")


class GardenerSettings(UserFileModel):
    """What `pools --for gardener` needs to know of your landscape."""

    never_blank = ("image_name", "extension", "cloud_profile", "shoot", "namespace")

    image_name: DnsLabel | None = Field(
        None,
        description="The machine image's name. Gardener also takes it as the type of the OS "
        "extension. Default: `gardenlinux`.",
    )
    vendor_image_names: dict[VendorName, DnsLabel] = Field(
        {},
        description="The name of a vendor's machine image, such as `{amd: amd-node}`. In a Shoot "
        "with several vendors, each needs its own. Default: `image_name`.",
    )
    extension: DnsName | None = Field(
        None,
        description="Write `gpubake` if your landscape has [gpubake's extension]"
        "(../how-to/clusters/gardener-extension.md). Any other name is the ControllerDeployment "
        "of an OS extension of your own. Default: `os-` and the image's name.",
    )
    cloud_profile: DnsName | None = Field(
        None,
        description="The parent CloudProfile. The namespaced profile gets this name plus "
        "`-gpubake`. Default: the cloud's name, such as `aws`.",
    )
    shoot: DnsLabel | None = Field(
        None,
        description="The Shoot's name. It is added to that of the namespaced profile, so that each "
        "Shoot of a project has its own.",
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

    def image_name_for(self, vendor: KnownVendor) -> str | None:
        return self.vendor_image_names.get(vendor, self.image_name)

    @property
    def has_gpubakes_extension(self) -> bool:
        return self.extension == EXTENSION_TYPE


class KopsSettings(UserFileModel):
    """What `pools --for kops` needs to know of your cluster."""

    never_blank = ("version", "containerd")

    version: KopsVersion | None = Field(
        None,
        description="The version of kOps that manages the cluster, such as `1.36`. Default: "
        "unknown, and `pools` writes containerd's settings in a longer form that fits each one.",
    )
    subnets: Many[DnsName] = Field(
        (),
        description="The names of the cluster's subnets. Default: the pool's zones, or on Google "
        "Cloud the cluster's one subnet.",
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
