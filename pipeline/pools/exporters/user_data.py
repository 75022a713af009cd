"""The user data with which a node joins a kubeadm or an EKS cluster, made from plain values.

`pools` writes it for real nodes, and `smoke --on cluster` boots its guests with it.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from pipeline.formats.digests import sha256_of_bytes
from pipeline.pools.exporters.files import Object, as_yaml
from pipeline.pools.labels import as_flag

JOIN_SCRIPT = "/etc/gpubake/join"
# What cloud-init calls an EC2 instance's private DNS name. AWS's cloud controller looks for it.
PRIVATE_DNS_NAME = "ds.meta_data.local_hostname"

# The feature `localdisks` has it. nodeadm calls it by this name.
RAID_COMMAND = ("setup-local-disks", "raid0")

_TOKEN_SCRIPT = "/etc/gpubake/token"
_JOIN_CONFIGURATION = "/run/gpubake-join.json"
_NODE_CONFIG_TYPE = "application/node.eks.aws"
_BOUNDARY = "gpubake"


@dataclass(frozen=True)
class KubeadmCluster:
    """What `kubeadm join` must know. Give either `token` or `token_script`."""

    # The API server, as HOST:PORT.
    endpoint: str
    # The pins of its certificate authority, as `ca_hashes` returns them.
    ca_hashes: Sequence[str]
    token: str | None = None
    # A script that prints a bootstrap token. It runs on the node.
    token_script: str | None = None
    # Whether AWS's cloud controller initializes the nodes that run on EC2.
    has_cloud_controller: bool = True


@dataclass(frozen=True)
class EksCluster:
    """What nodeadm must know."""

    name: str
    # The API server's https address.
    endpoint: str
    # In PEM form.
    certificate_authority: bytes
    service_cidr: str


def ca_hashes(pem: bytes) -> list[str]:
    """Return the pin of each certificate, as kubeadm takes it: the hash of its public key."""
    keys = (certificate.public_key() for certificate in x509.load_pem_x509_certificates(pem))
    encoded = (key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo) for key in keys)
    return [f"sha256:{sha256_of_bytes(key)}" for key in encoded]


def cloud_config(content: Object) -> str:
    return f"#cloud-config\n{as_yaml(content)}"


def script_file(path: str, script: str) -> Object:
    """Return the `write_files` entry of a script that only root may read."""
    return {"path": path, "permissions": "0700", "content": script}


def for_kubeadm(
    cluster: KubeadmCluster,
    labels: Mapping[str, str],
    taints: Sequence[Mapping[str, str]],
    *,
    on_ec2: bool = False,
    local_disks: bool = False,
    files: Sequence[Object] = (),
) -> str:
    """Return a cloud-config that runs `kubeadm join`. `files` are further `write_files` entries.

    On EC2 the node takes its name and its provider id from the instance. Elsewhere it goes by its
    host name. A script asks cloud-init for these: as a Jinja template, the user data would have the
    braces in a user's password or script read as Jinja's.
    """
    scripts = []
    lines = ["#!/bin/sh", "set -eu"]
    flags = {"node-labels": as_flag(labels)}
    registration: Object = {"taints": [dict(taint) for taint in taints]}
    if local_disks:
        lines.append(" ".join(RAID_COMMAND))
    if cluster.token_script:
        scripts.append(script_file(_TOKEN_SCRIPT, cluster.token_script))
        lines.append(f"token=$({_TOKEN_SCRIPT})")
    if on_ec2:
        lines += [
            f"name=$(cloud-init query {PRIVATE_DNS_NAME})",
            "zone=$(cloud-init query v1.availability_zone)",
            "instance=$(cloud-init query v1.instance_id)",
        ]
        registration["name"] = "$name"
        flags["provider-id"] = "aws:///$zone/$instance"
        if cluster.has_cloud_controller:
            flags["cloud-provider"] = "external"

    discovery = {
        "apiServerEndpoint": cluster.endpoint,
        "token": cluster.token or "$token",
        "caCertHashes": list(cluster.ca_hashes),
    }
    configuration = {
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": discovery},
        "nodeRegistration": registration | {"kubeletExtraArgs": kubeadm_arguments(flags)},
    }
    # It holds the token. A umask would also reach the files that kubeadm writes.
    lines.append(f"install -m 0600 /dev/null {_JOIN_CONFIGURATION}")
    # JSON, because its quotes keep a token of digits from being read as a number.
    lines += [f"cat >{_JOIN_CONFIGURATION} <<END", json.dumps(configuration, indent=2), "END"]
    lines.append(f"kubeadm join --config {_JOIN_CONFIGURATION}")
    scripts.append(script_file(JOIN_SCRIPT, "\n".join(lines) + "\n"))
    return cloud_config({"write_files": [*scripts, *files], "runcmd": [[JOIN_SCRIPT]]})


def kubeadm_arguments(flags: Mapping[str, str]) -> list[Object]:
    """Return flags in the form of kubeadm's `kubeletExtraArgs`."""
    return [{"name": name, "value": value} for name, value in flags.items()]


def for_eks(
    cluster: EksCluster,
    labels: Mapping[str, str],
    taints: Sequence[Mapping[str, str]],
    *,
    local_disks: bool = False,
    files: Sequence[Object] = (),
) -> str:
    """Return MIME user data with a whole NodeConfig. `files` are `write_files` entries.

    The labels and the taints are in the places where Karpenter puts them in its own NodeConfig.
    """
    spec: Object = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": base64.b64encode(cluster.certificate_authority).decode(),
            "cidr": cluster.service_cidr,
        },
        "kubelet": {
            "config": {"registerWithTaints": [dict(taint) for taint in taints]},
            "flags": [f"--node-labels={as_flag(labels)}"],
        },
    }
    if local_disks:
        spec["instance"] = {"localStorage": {"strategy": "RAID0"}}
    node_config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    return _multipart({**_cloud_config_part(files), _NODE_CONFIG_TYPE: as_yaml(node_config)})


def for_karpenter_on_eks(files: Sequence[Object]) -> str:
    """Return MIME user data that writes `files`, to which Karpenter appends its NodeConfig.

    Karpenter would take a bare cloud-config for a NodeConfig, since both are YAML.
    """
    return _multipart(_cloud_config_part(files))


def _cloud_config_part(files: Sequence[Object]) -> dict[str, str]:
    return {"text/cloud-config": cloud_config({"write_files": list(files)})} if files else {}


def _multipart(content_by_type: Mapping[str, str]) -> str:
    """Join YAML documents into a MIME archive. None has a line that begins like the boundary.

    The parts stay plain text, since Karpenter drops every header of a part but its type.
    """
    head = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{_BOUNDARY}"\n\n'
    parts = (
        f"--{_BOUNDARY}\nContent-Type: {content_type}\n\n{content}\n"
        for content_type, content in content_by_type.items()
    )
    return f"{head}{''.join(parts)}--{_BOUNDARY}--\n"
