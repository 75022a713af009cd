"""Through the command line: a cluster that nodes could not join is refused before any write."""

import json

import pytest

from tests.support.clusters import EKS, KUBEADM, T4_POOL, cluster_files, manifest_with, signed_store
from tests.support.files import write

FLAVORS = (
    *("aws-gardener", "aws-kops", "aws-site", "aws-autodriver"),
    *("aws-eks-k8s134", "aws-kubeadm-k8s134"),
)
SCRIPT = {"karpenter": {"role": "NodeRole", "join_script": "join.sh"}}


@pytest.fixture
def refusal(gpubake, here):
    """Return the error of `pools`. Every image has containerd 1.7.24."""
    cluster_files(here)
    manifest = manifest_with(*FLAVORS)
    images = []
    for image in manifest.images:
        components = {name: v for name, v in image.components.items() if name != "containerd"}
        images.append(image.model_copy(update={"containerd": "1.7.24", "components": components}))
    key = signed_store(here / "store", manifest.model_copy(update={"images": tuple(images)}))

    def run(consumer, settings):
        usual = {"schema": 1, "cluster": "gpu", "zones": ["us-east-1a"], "pools": [T4_POOL]}
        usual |= {"karpenter": {"role": "NodeRole"}}
        write(here, {"pools.yaml": json.dumps(usual | settings, indent=1)})
        done = gpubake("pools", f"--for={consumer}", "--manifest=store", f"--public-key={key}")
        assert (done.code, done.out) == (2, "")
        assert "error: pools.yaml:" in done.err
        assert not (here / "dist").exists()
        return done.err

    return run


@pytest.mark.parametrize(
    ("consumer", "settings"),
    [
        ("gpu-operator", {"flavor": "aws-gardener"}),
        ("cluster-autoscaler", {"flavor": "aws-gardener"}),
        ("device-plugin", {}),
        ("gardener", {}),
        ("kops", {"kops": {"containerd": "1.7.24"}}),
        ("karpenter", SCRIPT | {"flavor": "aws-site"}),
        ("karpenter", {"flavor": "aws-eks"}),
        ("eks", {"eks": EKS}),
        ("cluster-api", {}),
        ("kubeadm", {"kubeadm": KUBEADM}),
    ],
)
def test_a_version_that_containerd_does_not_serve(refusal, consumer, settings):
    error = refusal(consumer, settings | {"kubernetes": "1.34"})
    assert "containerd 1.7.24 does not support Kubernetes 1.34, which needs" in error


@pytest.mark.parametrize(
    ("consumer", "section", "settings"),
    [("eks", "eks", EKS), ("kubeadm", "kubeadm", KUBEADM), ("karpenter", "kubeadm", KUBEADM)],
)
def test_a_missing_endpoint(refusal, consumer, section, settings):
    """The other consumers' managers tell a node its endpoint themselves."""
    flavor = {"flavor": f"aws-{section}"}
    assert f"endpoint, and the file has no `{section}` section" in refusal(consumer, flavor)
    without = {key: value for key, value in settings.items() if key != "endpoint"}
    for faulty in (without, without | {"endpoint": ""}):
        assert "`endpoint` is missing or empty" in refusal(consumer, flavor | {section: faulty})
