"""`smoke --on cluster` with real guests, from the shipped matrix."""

import pytest

from pipeline.smoke.cluster.evidence import REQUIRED_CHECKS
from tests.support.builds import build, gpubake

pytestmark = [pytest.mark.full, pytest.mark.vm]


def smoke(folder, cache):
    return gpubake(folder, "smoke", "--on", "cluster", "--cache", cache)


def with_a_feature(kubernetes, folder, cache, files):
    """Build the kubeadm image with these files added, test it, and return its evidence."""
    inputs = kubernetes.inputs()
    inputs |= {f"features/site/file.include/{name}": text for name, text in files.items()}
    inputs["features/site/info.yaml"] = "type: element"
    inputs["matrix.yaml"] = inputs["matrix.yaml"].replace("kubeadm, aws-eks]", "kubeadm-site]")
    assert build(folder, cache, inputs, task="lock").code == 0
    built = build(folder, cache)
    assert built.code == 0, built.output
    smoked = smoke(folder, cache)
    assert smoked.code == 1, smoked.output
    (pair,) = smoked.manifest["pairs"]
    (evidence,) = pair["cluster_evidence"]
    return evidence


def test_the_kubeadm_and_the_eks_image_join(kubernetes, shared_cache):
    smoked = smoke(kubernetes.folder, shared_cache)
    assert smoked.code == 0, smoked.output

    details = {}
    for pair in smoked.manifest["pairs"]:
        (evidence,) = pair["cluster_evidence"]
        assert evidence["result"] == "passed"
        seen = {check["name"]: check["detail"] for check in evidence["checks"]}
        assert tuple(seen) == REQUIRED_CHECKS
        assert "nvidia-cdi (nvidia-container-runtime.cdi)" in seen["handlers"]
        journal = smoked.dist / f"logs/cluster-{pair['image']}/journal.log"
        assert "Successfully registered node" in journal.read_text()
        details[pair["flavor"].rpartition("-")[0]] = seen["ready"]
    assert "AWS was not there" in details["aws-eks"]
    assert "AWS" not in details["kvm-kubeadm"]
    assert smoke(kubernetes.folder, shared_cache).steps == []


def test_a_node_that_does_not_forward_packets_fails(kubernetes, shared_cache, tmp_path):
    files = {"etc/sysctl.d/99-site.conf": "net.ipv4.ip_forward = 0\n"}
    evidence = with_a_feature(kubernetes, tmp_path, shared_cache, files)
    assert evidence["reason"].startswith("ready: no Node smoke has registered")
    assert "ip_forward" in evidence["reason"]


def test_a_handler_that_cannot_run_fails(kubernetes, shared_cache, tmp_path):
    handler = '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia-cdi.options]'
    drop_in = f'version = 3\n{handler}\nBinaryName = "/usr/bin/absent"\nSystemdCgroup = true\n'
    evidence = with_a_feature(
        kubernetes, tmp_path, shared_cache, {"etc/containerd/conf.d/99.toml": drop_in}
    )
    assert [c["name"] for c in evidence["checks"] if c["result"] == "failed"] == ["handlers"]
    assert "/usr/bin/absent" in evidence["reason"]
