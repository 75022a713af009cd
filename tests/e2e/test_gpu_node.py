"""The whole chain, from the files of `pools` to a pod that has a GPU.

The node, its kubelet, the GPU Operator with its validator, Node Feature Discovery and the device
plugin are real. The GPU is simulated. The tests share one node, and the last two break it.
"""

import mmap
import shutil

import pytest

from pipeline.host.files import sha256_of_file
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.cluster.guest import CheckError
from pipeline.smoke.on_node.evidence import REQUIRED_CHECKS
from tests.support.builds import gpubake
from tests.support.gpu_node import gpu_node
from tests.support.gpu_operator import PODS

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.vm]

DRIVER = "app.kubernetes.io/component=nvidia-driver"
VALIDATOR = "app=nvidia-operator-validator"
SMOKE = "app.kubernetes.io/name=gpubake-smoke"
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


def with_one_byte_of_etc_changed(dist, folder):
    """As a rebuild after an edit of a feature: the name, the kernel and /usr are the same."""
    shutil.copytree(dist.folder, folder, ignore=shutil.ignore_patterns("evidence"))
    manifest = dist.built_manifest()
    (image,) = manifest.images
    (root,) = (each for each in image.partitions if each.mount == "/")
    with (folder / image.file).open("r+b") as file, mmap.mmap(file.fileno(), 0) as disk:
        disk[disk.find(b"gpubake/toolkit-version=", root.offset)] = ord("G")
    changed = image.model_copy(update={"sha256": sha256_of_file(folder / image.file)})
    pairs = tuple(pair.model_copy(update={"evidence": ()}) for pair in manifest.pairs)
    rebuilt = manifest.model_copy(update={"images": (changed,), "pairs": pairs})
    (folder / "manifest.json").write_text(rebuilt.render())
    return OutputDir(folder)


def test_smoke_on_node_confirms_the_pair_and_gives_a_simulated_gpu_no_pass(
    node, kubernetes, shared_cache, tmp_path
):
    def smoke(dist):
        flags = ("--on=node", "--pool=smoke", f"--out={dist.folder}", "--max-minutes=120")
        cluster = (f"--kubeconfig={node.cluster.control_plane.kubeconfig}",)
        image = (f"--test-image={node.workload}", f"--cache={shared_cache}")
        done = gpubake(kubernetes.folder, "smoke", *flags, *cluster, *image)
        assert node.api.list("/apis/batch/v1/jobs", labelSelector=SMOKE) == []
        node.wait_for(lambda: not node.api.list(PODS, labelSelector=SMOKE), "end of the Job's pod")
        return done, [run for run in dist.runs() if run.level == "gpu"]

    test_the_node_offers_its_gpu(node)
    installer = node.ready_pod(DRIVER)
    done, runs = smoke(node.dist)
    assert done.code == 3, done.output
    assert [(run.result, run.module_type, run.gpu_model) for run in runs] == [
        ("not-run", "open", "Tesla T4")
    ], done.output
    assert "has no registers" in runs[0].reason
    assert {check.name for check in runs[0].checks} == set(REQUIRED_CHECKS), done.output
    assert [check.name for check in runs[0].checks if check.result != "passed"] == ["cuda"]
    # Both sides of the comparison of the loaded modules are real here.
    log = (node.dist.folder / runs[0].log).read_text()
    assert log.count('"has_own_modules": true') == 2

    done, runs = smoke(with_one_byte_of_etc_changed(node.dist, tmp_path / "rebuilt"))
    assert (done.code, runs) == (1, []), done.output
    assert "runs another image" in done.output
    assert "differ: /etc/kubernetes/node-feature-discovery/features.d/gpubake\n" in done.output

    # This build has the installer under the same tag, without the simulated driver.
    done, runs = smoke(OutputDir(kubernetes.dist))
    assert (done.code, runs) == (1, []), done.output
    assert "runs another installer" in done.output
    after = node.ready_pod(DRIVER)["status"]["containerStatuses"]
    assert after == installer["status"]["containerStatuses"]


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
