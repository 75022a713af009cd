"""Pools files, a manifest that can serve them, and what `pools` writes."""

import json
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from pipeline.formats.manifest import Manifest
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.pools import VERBATIM_KEYS, PoolsFile
from pipeline.formats.user_file.document import parse_document
from pipeline.host import shipped
from pipeline.pools.cluster import ReleaseSource
from pipeline.pools.consumers import configure
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.signing.envelopes import SigningKey, generate_keys, sign_envelope
from pipeline.stores import layout
from tests.support.files import write
from tests.support.fleets import KERNELS, NEW, OLD, Release, sha256

MIDDLE = "535.274.02"
CURRENT = "580.95.05"
REGISTRY = "registry.example/gpu/nvidia-driver"
# `site` stands for a user's own feature with a kubelet.
FLAVORS = (
    *("aws-gardener", "aws-kops", "aws-autodriver", "aws-kops-autodriver"),
    *("aws-site", "aws-site-autodriver"),
)
MORE_GPUS = {
    "10de:20b2": "NVIDIA A100-SXM4-80GB",
    "10de:20b5": "NVIDIA A100 80GB PCIe",
    "10de:20f1": "NVIDIA A100-PCIE-40GB",
    "10de:27b8": "NVIDIA L4",
    "10de:2684": "NVIDIA GeForce RTX 4090",
}
SETTINGS = {
    "schema": 1,
    "cluster": "gpu.example.com",
    "zones": ["us-east-1a"],
    "gpu_operator": {"drivers": "per-pool"},
    "karpenter": {"role": "NodeRole", "join_script": "join.sh"},
}
# These two name the files of `cluster_files`.
EKS = {
    "endpoint": "https://ABC.gr7.us-east-1.eks.example",
    "certificate_authority": "ca.crt",
    "service_cidr": "10.100.0.0/16",
}
KUBEADM = {"endpoint": "api.example:6443", "certificate_authority": "ca.crt", "token_file": "token"}
# All digits, which YAML would read as a number.
TOKEN = "123456.0123456789012345"
T4_POOL = {"name": "infer", "machine": "g4dn.xlarge", "max": 4}
A100_POOL = {"name": "train", "machine": "p4d.24xlarge", "max": 2}
# What every consumer takes, and then what most do.
TEAM_POOL = T4_POOL | {
    "labels": {"Team": "Research", "example.com/tier": "1.10"},
    "taints": ["dedicated=research:NoSchedule", "example.com/slow:NoExecute"],
}
TRAINING_POOL = {
    "name": "train",
    "machine": "p5.48xlarge",
    "max": 8,
    "volume_gib": 500,
    "capacity": "block",
    "reservation": "cr-0123456789abcdef0",
    "placement_group": "pg-0123456789abcdef0",
    "max_unavailable": 2,
    "efa": True,
}


def ami(os_version, flavor="aws-gardener", region="us-east-1"):
    return f"ami-{sha256(os_version + flavor + region)[:17]}"


def manifest_of(release):
    """Return a release's manifest, with what the tests of `pools` need added.

    An image with the usual AMI gets one in a second region. Drivers get more GPUs, and installers a
    fabric manager.
    """
    data = json.loads(release.manifest().render())
    for image in data["images"]:
        if set(image.get("amis", ())) == {"eu-west-1"}:
            regions = ("eu-west-1", "us-east-1")
            image["amis"] = {r: ami(image["os_version"], image["flavor"], r) for r in regions}
    for installer in data["installers"]:
        installer.setdefault("fabric", ["fabricmanager"])
    for driver in data["drivers"]:
        if driver["version"] != OLD:
            both = {"module_types": ["open", "proprietary"]}
            driver["gpus"] += [{"pci_id": i, "name": n, **both} for i, n in MORE_GPUS.items()]
        if driver["version"] == MIDDLE:
            driver["max_cuda"] = "12.2"
    return Manifest.model_validate(data)


@cache
def everything():
    release = Release(registry=REGISTRY)
    for flavor in FLAVORS:
        for os_version in KERNELS:
            for driver in (OLD, MIDDLE, NEW):
                release.built(os_version, driver, flavor=flavor)
    return manifest_of(release)


def kubelet_fields(flavor):
    """Return what an image of a flavor such as aws-eks-k8s134 has, and one of another has not."""
    if not (match := re.search(r"-k8s1(\d\d)$", flavor)):
        return {}
    components = {"containerd": "2.3.0", "kubelet": f"1.{match[1]}.3"}
    if "-kubeadm" in flavor:
        components["kubeadm"] = components["kubelet"]
    if "-eks" in flavor:
        components |= {"nodeadm": "0.0.0", "ecr-credential-provider": "1.34.0"}
    return {"containerd": "2.3.0", "components": components}


def manifest_with(*flavors, release=None, drivers=(NEW,), os_versions=("13.3.0",)):
    """Return a manifest with images of these flavors, and of those in `release`."""
    release = release or Release(registry=REGISTRY)
    for flavor in flavors:
        for os_version in os_versions:
            for driver in drivers:
                release.built(os_version, driver, flavor=flavor)
    for image in release.images.values():
        image.update(kubelet_fields(image["flavor"]))
        if "-efa" in image["flavor"]:
            image["capabilities"] = ["efa", "local-disks"]
        if "aws" not in image["flavor"]:
            image["amis"] = {}
    return manifest_of(release)


@cache
def joining():
    """As `everything`, with the flavors that have a kubelet."""
    flavors = ("aws-eks", "aws-kubeadm", "kvm-kubeadm")
    expanded = [f"{flavor}{more}-k8s134" for flavor in flavors for more in ("", "-autodriver")]
    return manifest_with(*expanded, drivers=(OLD, MIDDLE, NEW), os_versions=KERNELS)


@cache
def training():
    """A manifest with a current driver, and with each flavor also with the feature `efa`."""
    flavors = ("aws-eks{}-k8s134", "aws-kubeadm{}-k8s134", "aws-gardener{}", "aws-kops{}")
    expanded = [flavor.format(more) for flavor in flavors for more in ("", "-efa")]
    return manifest_with(*expanded, drivers=(NEW, CURRENT), os_versions=("13.1.0", "13.3.0"))


def certificate(is_ca=True):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=kubernetes")
    days = (datetime(2020, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC))
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *days)
    builder = builder.add_extension(x509.BasicConstraints(is_ca, None), critical=True)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def cluster_files(folder):
    """Write the files that SETTINGS, EKS and KUBEADM name."""
    script = (shipped.MATRICES / "join.sh").read_text()
    write(folder, {"ca.crt": certificate().decode(), "token": f"{TOKEN}\n", "join.sh": script})


def signed_store(folder, manifest):
    """Write a store with this manifest, signed by a new key. Return the public key's file."""
    private, public = generate_keys(folder.with_name("keys"))
    key = SigningKey.parse(private.name, private.read_bytes())
    folder.mkdir()
    envelope = sign_envelope(layout.PAYLOAD_TYPE, manifest.render().encode(), [key])
    (folder / layout.SIGNED_MANIFEST).write_bytes(envelope)
    return public


def spec_of(pools, folder=shipped.MATRICES, **settings):
    """Return a loaded pools file with these pools and settings.

    A setting of None is left out. Files that it names are looked for in `folder`.
    """
    data = {k: v for k, v in (SETTINGS | settings | {"pools": pools}).items() if v is not None}
    document = parse_document("pools.yaml", json.dumps(data, indent=1).encode(), VERBATIM_KEYS)
    return LoadedPoolsFile(Path(folder) / "pools.yaml", document, document.validate(PoolsFile))


def source_of(manifest=None, **fields):
    usual = {"url": "https://store.example/gpu", "public_keys": ("a key",)}
    usual["repository"] = OciRepository.parse(REGISTRY)
    return ReleaseSource(manifest or everything(), **usual | fields)


class Output:
    """One run of `pools`, without its files on disk. `consumers` has spaces between names."""

    def __init__(self, consumers, *pools, source=None, **settings):
        made = configure(spec_of(pools, **settings), source or source_of(), consumers.split())
        self.exports = made.exports
        self.warnings = "\n".join(made.warnings)
        # The first consumer's file stands where two have one name.
        self.files = {n: t for e in reversed(made.exports.values()) for n, t in e.files.items()}

    def all(self, name):
        return list(yaml.load_all(self.files[name], yaml.CSafeLoader))

    def one(self, name):
        (document,) = self.all(name)
        return document

    @property
    def nodes(self):
        return {pool["name"]: pool for pool in self.one("nodes.yaml")["pools"]}
