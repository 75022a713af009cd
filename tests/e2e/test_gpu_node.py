"""The whole chain, from the files of `pools` to a pod that has a GPU.

The node, its kubelet, the GPU Operator with its validator, Node Feature Discovery and the device
plugin are real. The GPU is simulated. The tests share one node, and the last two break it.
"""

import pytest

from pipeline.smoke.cluster.guest import CheckError
from tests.support.gpu_node import gpu_node
from tests.support.gpu_operator import PODS

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.vm]

DRIVER = "app.kubernetes.io/component=nvidia-driver"
VALIDATOR = "app=nvidia-operator-validator"
PLUGIN = "app=nvidia-device-plugin-daemonset"


@pytest.fixture(scope="module")
def node(kubernetes, shared_cache, tmp_path_factory):
    with gpu_node(kubernetes, shared_cache, tmp_path_factory.mktemp("node")) as running:
        yield running


def pool_of(node):
    (pool,) = node.written("nodes.yaml")["pools"]
    return pool


def pod_of_pools(node, name, command):
    """The test pod of `pools`. Its own program needs CUDA, and so a real GPU."""
    pod = node.written("test-pods.yaml")
    pod["metadata"]["name"] = name
    pod["spec"]["containers"][0] |= {"image": node.workload, "command": command}
    return pod


def replace_pods(node, selector):
    node.api.request("DELETE", PODS, params={"labelSelector": selector})


def test_node_feature_discovery_reads_the_node_and_its_image(node):
    labels = node.cluster.node()["metadata"]["labels"]
    assert labels["feature.node.kubernetes.io/pci-10de.present"] == "true"
    pool = pool_of(node)
    assert pool["labels"].items() <= labels.items()
    assert labels["gpubake/os-version"] == pool["os_version"]
    kernel = labels["feature.node.kubernetes.io/kernel-version.full"]
    assert kernel == pool["kernel"].replace("+", "_")


def test_the_operator_picks_the_tag_and_the_installer_passes_its_startup_probe(node):
    (container,) = node.ready_pod(DRIVER)["spec"]["containers"]
    registry = node.cluster.control_plane.registry
    assert container["image"] == f"{registry}/driver:{pool_of(node)['installer']}"
    # Only the operator's probe writes this file.
    assert node.guest.run("test -f /run/nvidia/validations/.driver-ctr-ready").status == 0


def test_the_validator_passes_on_the_nvidia_handler(node):
    pod = node.ready_pod(VALIDATOR)
    assert pod["spec"]["runtimeClassName"] == "nvidia"
    assert "Simulated GPU" in node.log_of(pod, "toolkit-validation")


def test_the_node_offers_its_gpu(node):
    node.ready_pod(PLUGIN)

    def offered():
        return node.cluster.node()["status"]["allocatable"].get("nvidia.com/gpu") == "1"

    assert node.wait_for(offered, "nvidia.com/gpu on the node")


def test_a_pod_that_asks_for_the_gpu_gets_it(node):
    code, log = node.run(pod_of_pools(node, "asks", ["nvidia-smi"]))
    assert code == 0, log
    assert log.strip() == f"{pool_of(node)['driver']}, Simulated GPU"


def test_a_pod_that_does_not_ask_gets_none_even_on_the_nvidia_handler(node):
    pod = pod_of_pools(node, "does-not-ask", ["ls", "/dev"])
    pod["spec"]["runtimeClassName"] = "nvidia"
    # As many CUDA images have it.
    everything = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}
    pod["spec"]["containers"][0] |= {"resources": {}, "env": [everything]}
    code, log = node.run(pod)
    assert code == 0, log
    assert "null" in log
    assert "nvidia" not in log


def test_with_runc_behind_the_nvidia_handler_the_validator_fails(node):
    node.ready_pod(VALIDATOR)
    handler = '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.nvidia.options]'
    drop_in = f'version = 3\n{handler}\nBinaryName = "runc"\nSystemdCgroup = true'
    node.guest.output_of(
        f"echo '{drop_in}' >/etc/containerd/conf.d/99-broken.toml && systemctl restart containerd"
    )
    replace_pods(node, VALIDATOR)
    with pytest.raises(CheckError, match=r"nvidia-smi.*not found"):
        node.ready_pod(VALIDATOR)


def test_with_a_tag_that_the_registry_lacks_no_installer_starts(node):
    driver = node.written("drivers.yaml")
    driver["spec"]["version"] += "-r9"
    node.api.patch(node.api.path_of(driver), {"spec": driver["spec"]})

    def has_the_new_tag():
        path = PODS.replace("/api/", "/apis/apps/").replace("pods", "daemonsets")
        (daemon_set,) = node.api.list(path, labelSelector=DRIVER)
        return "-r9-" in daemon_set["spec"]["template"]["spec"]["containers"][0]["image"]

    node.wait_for(has_the_new_tag, "DaemonSet with the new tag")
    replace_pods(node, DRIVER)
    with pytest.raises(CheckError, match=r"-r9-.*not found"):
        node.ready_pod(DRIVER)
