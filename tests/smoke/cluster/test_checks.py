"""`smoke --on cluster` against the real servers, with a stand-in for the guest.

The real guest is in tests/e2e/test_cluster.py.
"""

import json
import time
from contextlib import contextmanager, nullcontext
from xml.etree import ElementTree

import pytest

from pipeline.errors import HostError
from pipeline.formats.oci_repository import OciRepository
from pipeline.smoke.cluster import run
from pipeline.smoke.cluster.evidence import REQUIRED_CHECKS
from pipeline.smoke.cluster.guest import CheckError, GuestLostError
from pipeline.smoke.cluster.local_cluster import LocalCluster
from pipeline.smoke.cluster.manager import NodeSetup
from pipeline.stores.oci.registry import Registry
from tests.support.control_plane import control_plane
from tests.support.dists import made_up
from tests.support.other_vendors import for_vendor

pytestmark = [pytest.mark.slow, pytest.mark.tools, pytest.mark.xdist_group("cluster-checks")]

PODS = "/api/v1/namespaces/default/pods"
NODE = "/api/v1/nodes/node"
JOURNAL = """\
[   61.100000] cloud-init[400]: [preflight] Running pre-flight checks
[   62.200000] cloud-init[400]:         [ERROR FileContent--proc-sys-net-ipv4-ip_forward]: not 1
[   63.300000] kubelet[500]: I0101 00:00:00.000000     500 server.go:1] "Kubelet version"
"""


class PlayedNode:
    """Plays the guest and its kubelet, each time that the cluster is tended. Tests break it."""

    def __init__(self, cluster):
        self.api = cluster.api
        self.boots = 0
        self.reboots = 0
        self.joins = True
        self.returns_after_reboot = True
        self.is_starved = False
        self.lacks_taint = False
        self.kubelet = "v1.36.3"
        self.runtimes = {"runc": "", "nvidia": "/usr/bin/nvidia-container-runtime"}
        # Called with each pod's container. It may return another digest for the image, or raise.
        self.on_start = lambda container: None
        self._pool = None
        self._reported = None

    def boot(self, pool):
        self.boots += 1
        self._pool = pool
        self._reported = None
        self.api.request("DELETE", PODS, params={"gracePeriodSeconds": 0})
        self.api.request("DELETE", "/api/v1/namespaces/default/events")
        self.api.delete(NODE)

    def tend(self, cluster):
        if not self.joins or (self.reboots and not self.returns_after_reboot):
            return
        if self._reported != self.reboots:
            self._register()
        for pod in self.api.list(PODS, fieldSelector="spec.nodeName=node,status.phase=Pending"):
            self._start(pod)

    def _register(self):
        metadata = {"name": "node", "labels": dict(self._pool.labels)}
        self.api.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata})
        room = {"pods": "50", "cpu": "1", "memory": "1Gi"}
        info = {"kubeletVersion": self.kubelet, "kernelVersion": "6.12"}
        status = {
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": info | {"bootID": f"boot-{self.reboots}"},
            "runtimeHandlers": [{"name": name} for name in ("", *self.runtimes)],
            "capacity": room,
            "allocatable": room,
        }
        self.api.patch(f"{NODE}/status", {"status": status})
        taints = [] if self.lacks_taint else list(self._pool.taints)
        self.api.patch(NODE, {"spec": {"taints": taints}})
        self._reported = self.reboots

    def _start(self, pod):
        name = pod["metadata"]["name"]
        handler = pod["spec"].get("runtimeClassName", "runc")
        if handler not in self.runtimes:
            event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "count": 3}
            event |= {"type": "Warning", "reason": "FailedCreatePodSandBox"}
            event["message"] = f'no runtime for "{handler}" is configured'
            event["involvedObject"] = {"kind": "Pod", "name": name, "namespace": "default"}
            self.api.apply(event)
            return
        (container,) = pod["spec"]["containers"]
        repository, _, tag = container["image"].rpartition(":")
        digest = self.on_start(container) or Registry(OciRepository.parse(repository)).digest_of(
            tag
        )
        state = {"name": "main", "image": container["image"], "ready": False, "restartCount": 0}
        state |= {"imageID": f"{repository}@{digest}", "containerID": f"containerd://{handler}"}
        phase = "Running" if container["command"][0] == "sleep" else "Succeeded"
        status = {"phase": phase, "containerStatuses": [state]}
        self.api.patch(f"{PODS}/{name}/status", {"status": status})

    def wait_for(self, condition, problem, seconds):
        # What will not come takes no waiting. Otherwise only the scheduler is waited for.
        is_hopeless = not self.joins or (self.reboots and not self.returns_after_reboot)
        for _ in range(1 if is_hopeless else 6000):
            if outcome := condition():
                return outcome
            time.sleep(0.01)
        raise CheckError(problem())

    def output_of(self, script):
        return self.runtimes[script.split("/")[-2]] if script.startswith("cat") else ""

    run = output_of

    def reboot(self):
        self.reboots += 1

    def uptime(self):
        return 42.0

    def failed_units(self):
        return [] if self.joins else ["cloud-final.service"]

    def journal(self):
        return "" if self.joins else JOURNAL

    def was_rushed(self):
        return self.is_starved

    def require_running(self):
        pass


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def node(cluster, monkeypatch):
    played = PlayedNode(cluster)

    @contextmanager
    def start(programs, spec, folder, logs):
        played.boot(spec.pool)
        yield LocalCluster(cluster, played, spec.pool, NodeSetup("node", ""), played)

    monkeypatch.setattr(run, "start_local_cluster", start)
    monkeypatch.setattr("pipeline.smoke.vm.run.best_accelerator", lambda *_: "tcg")
    programs = nullcontext({"node": None, "other": None})
    monkeypatch.setattr("pipeline.smoke.tasks.smoke.locked_programs", lambda *_: programs)
    return played


@pytest.fixture
def dist(here):
    output = made_up(here / "dist", drivers=("535", "550"))
    manifest = json.loads(output.manifest_path.read_text())
    manifest["images"][0]["components"] = {"kubelet": "1.36.3", "kubeadm": "1.36.3"}
    output.manifest_path.write_text(json.dumps(manifest))
    return output


def runs(dist):
    return [run for pair in dist.built_manifest().pairs for run in pair.cluster_evidence]


def results(dist):
    return [run.result for run in runs(dist)]


def test_an_image_for_amd_needs_neither_an_installer_nor_nvidias_handler(node, dist, gpubake):
    dist.manifest_path.write_text(for_vendor("amd", only_pair(dist)).render())
    node.runtimes = {"runc": ""}
    # Its workload is made on the node, and is in no registry.
    node.on_start = lambda container: "sha256:own"
    run = gpubake("smoke", "--on", "cluster")
    assert run.code == 0, run.out + run.err
    (evidence,) = runs(dist)
    names = {check.name for check in evidence.checks}
    assert names == {*REQUIRED_CHECKS, "import"} - {"installer-pull"}


def only_pair(dist):
    manifest = dist.built_manifest()
    return manifest.model_copy(update={"pairs": manifest.pairs[:1]})


def test_one_guest_serves_all_drivers_and_a_pass_is_not_repeated(node, dist, gpubake):
    assert (
        len(json.loads(gpubake("smoke", "--on", "cluster", "--dry-run", "--json").out)["launches"])
        == 2
    )
    first = gpubake("smoke", "--on", "cluster", "--json")
    assert first.code == 0, first.err
    for pair in json.loads(first.out)["pairs"]:
        (evidence,) = pair["cluster_evidence"]
        assert (evidence["level"], evidence["result"], pair["evidence"]) == (
            "cluster",
            "passed",
            [],
        )
        assert tuple(check["name"] for check in evidence["checks"]) == REQUIRED_CHECKS
        assert f"pulled {pair['installer']} and" in (dist.folder / evidence["log"]).read_text()
    suites = ElementTree.parse(dist.folder / "junit.xml").getroot()
    assert [(suite.get("name"), suite.get("tests")) for suite in suites] == [
        ("cluster node 535", "6"),
        ("cluster node 550", "6"),
    ]
    second = gpubake("smoke", "--on", "cluster")
    assert "2 pairs have passed already" in second.err
    assert second.out.split()[6:12] == ["node", "535", "-", "cluster", "passed", "-"]
    assert (node.boots, node.reboots) == (1, 1)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (
            {"joins": False},
            "ready: no Node node has registered; cloud-final.service failed; "
            "cloud-init: [ERROR FileContent--proc-sys-net-ipv4-ip_forward]: not 1",
        ),
        (
            {"lacks_taint": True, "kubelet": "v1.35.0"},
            "registration: it lacks the taint nvidia.com/gpu=present:NoSchedule; "
            "its kubeletVersion is v1.35.0, and the manifest says v1.36.3",
        ),
        (
            {"runtimes": {"runc": ""}},
            'handlers: pod smoke-handler-nvidia is Pending: no runtime for "nvidia" is configured',
        ),
        (
            {"runtimes": {"runc": "", "nvidia": ""}},
            "handlers: the handler nvidia ran its pod with runc, not nvidia-container-runtime",
        ),
        (
            {"returns_after_reboot": False},
            "ready-after-reboot: the kubelet has not reported since the reboot",
        ),
    ],
)
def test_a_fault_of_the_image_fails_with_its_cause(node, dist, gpubake, fault, reason):
    vars(node).update(fault)
    done = gpubake("smoke", "--on", "cluster", "--driver", "550")
    assert done.code == 1
    assert [(run.result, run.reason) for run in runs(dist)] == [("failed", reason)]
    assert f"node with 550 in a cluster failed: {reason}" in done.out


def test_other_bytes_under_the_tag_fail_that_pair_alone(node, dist, gpubake):
    node.on_start = lambda container: "sha256:0" if container["image"].endswith(":535") else None
    assert gpubake("smoke", "--on", "cluster").code == 1
    assert results(dist) == ["failed", "passed"]
    assert "/driver@sha256:0, and the manifest says sha256:" in runs(dist)[0].reason


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (GuestLostError("Kernel panic"), ["failed", "not-run"]),
        (HostError("the test cluster's etcd ended"), ["not-run", "not-run"]),
    ],
)
def test_what_a_crash_keeps_from_running_has_not_failed(node, dist, gpubake, error, expected):
    def crash(container):
        if container["image"].endswith(":535"):
            raise error

    node.on_start = crash
    assert gpubake("smoke", "--on", "cluster").code == (1 if "failed" in expected else 3)
    assert results(dist) == expected
    assert all(str(error) in run.reason for run in runs(dist))


def test_a_failure_on_a_starved_host_is_no_verdict(node, dist, gpubake):
    node.joins = False
    node.is_starved = True
    assert gpubake("smoke", "--on", "cluster").code == 3
    assert results(dist) == ["not-run", "not-run"]
    assert "the host was too slow" in runs(dist)[0].reason


def test_keep_leaves_a_cluster_to_use_until_it_is_interrupted(node, dist, gpubake, cluster):
    seen = []

    def use_it_and_interrupt():
        addresses = cluster.api.get("/api/v1/namespaces/default/configmaps/gpubake")["data"]
        seen.append(((dist.folder / "kubeconfig").read_text(), addresses["workload"]))
        raise KeyboardInterrupt

    node.require_running = use_it_and_interrupt
    for _ in range(2):
        done = gpubake("smoke", "--on", "cluster", "--keep", "--flavor", "AWS")
        assert done.code == 0, done.err
        assert f"image:      {cluster.registry}/driver:550" in done.err
    assert seen == [(cluster.kubeconfig.read_text(), f"{cluster.registry}/workload:1")] * 2
    assert not (dist.folder / "kubeconfig").is_symlink()
    # The second run had nothing to check.
    assert (node.boots, node.reboots, results(dist)) == (2, 1, ["passed", "passed"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--on cluster", "needs an image that joins by kubeadm or EKS"),
        ("--keep", "--keep is only for --on cluster"),
        ("--flavor asw", "no selected pair has --flavor asw"),
    ],
)
def test_what_cannot_be_tested_is_refused(here, gpubake, flags, words):
    made_up(here / "dist")
    done = gpubake("smoke", *flags.split())
    assert (done.code, words in done.err) == (2, True), done.err


def test_an_arm64_image_is_refused(dist, gpubake):
    dist.manifest_path.write_text(dist.manifest_path.read_text().replace("amd64", "arm64"))
    done = gpubake("smoke", "--on", "cluster")
    assert done.code == 2
    assert "--on cluster tests only amd64 images" in done.err
