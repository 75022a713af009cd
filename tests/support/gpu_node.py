"""A real node with a simulated GPU, in a cluster that runs the real GPU Operator."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace

import yaml

from pipeline.formats.built_pairs import built_pairs_of
from pipeline.host.reporter import RecordingReporter
from pipeline.project.opened import open_project
from pipeline.smoke.cluster import checks, images
from pipeline.smoke.cluster.guest import CheckError
from pipeline.smoke.cluster.local_cluster import NodeSpec, pool_for, start_local_cluster
from pipeline.smoke.cluster.programs import locked_programs
from tests.support.builds import gpubake
from tests.support.dists import with_changed_installers
from tests.support.files import write
from tests.support.gpu_operator import NAMESPACE, gpu_operator
from tests.support.guests import accelerator_for, simulated_gpu
from tests.support.operands import serve_operands

_OUTPUT = "dist/pools/gpu-operator"
# The simulated GPU has the PCI id of this machine's T4.
_POOLS = """\
schema: 1
flavor: kvm-kubeadm
gpu_operator: {drivers: per-pool}
pools:
  - {name: smoke, machine: g4dn.xlarge, max: 1}
"""
# The operator's own switches for the two pods that need more of a GPU than is simulated.
_LEFT_OUT = {
    "nvidia.com/gpu.deploy.dcgm-exporter": "false",
    "nvidia.com/gpu.deploy.gpu-feature-discovery": "false",
}
# The kubelet tries again without end. A fault that it has met this often is not a passing one.
_TRIES = 3
_FAULTS = ("Failed", "FailedCreatePodSandBox")


class GpuNode:
    """What a test sees of the node. Time limits are on the guest's clock."""

    def __init__(self, cluster, operator, workload, dist):
        self.cluster = cluster
        self.guest = cluster.guest
        self.api = cluster.control_plane.api
        self.shell = operator.shell
        self.workload = workload
        # The output folder with the image and the installer that the node really runs.
        self.dist = dist
        self._output = operator.project / _OUTPUT

    def written(self, name):
        """The one document in a file that `pools` has written."""
        return yaml.safe_load((self._output / name).read_text())

    def pods(self, selector, namespace=NAMESPACE):
        path = f"/api/v1/namespaces/{namespace}/pods"
        found = self.api.list(path, labelSelector=selector)
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def ready_pod(self, selector):
        """Wait for the operator's pod with these labels to be ready. Raises if it cannot start."""

        def is_ready(pod):
            conditions = pod["status"].get("conditions", ())
            return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)

        return self._wait_for_pod(selector, NAMESPACE, is_ready)

    def run(self, pod):
        """Run a pod to its end. Return its exit code and its log."""
        name = pod["metadata"]["name"]
        pod["metadata"]["labels"] = {"test": name}
        self.api.apply(pod)
        ended = self._wait_for_pod(
            f"test={name}", "default", lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed")
        )
        (container,) = ended["status"]["containerStatuses"]
        log = self.log_of(ended, container["name"])
        self.api.delete(self.api.path_of(pod))
        return container["state"]["terminated"]["exitCode"], log

    def log_of(self, pod, container):
        files = f"/var/log/pods/*_{pod['metadata']['uid']}/{container}/*.log"
        # Each line begins with its time, its stream and a tag.
        return self.guest.run(f"cat {files} | cut -d' ' -f4-").output

    def wait_for(self, condition, what):
        return self.cluster.wait_for(condition, lambda: f"still no {what}\n{self._overview()}")

    def _wait_for_pod(self, selector, namespace, is_done):
        def done_pod():
            for pod in self.pods(selector, namespace):
                if is_done(pod):
                    return pod
                if fault := self._lasting_fault(pod):
                    raise CheckError(f"pod {pod['metadata']['name']} does not start: {fault}")
            return None

        return self.wait_for(done_pod, f"pod with {selector}")

    def _lasting_fault(self, pod):
        for container in pod["status"].get("initContainerStatuses", []) + pod["status"].get(
            "containerStatuses", []
        ):
            if container["restartCount"] >= _TRIES and not container["ready"]:
                return self.log_of(pod, container["name"])[-2000:]
        metadata = pod["metadata"]
        warnings = self.api.list(
            f"/api/v1/namespaces/{metadata['namespace']}/events",
            fieldSelector=f"involvedObject.uid={metadata['uid']},type=Warning",
        )
        if any(each["reason"] in _FAULTS and each.get("count", 1) >= _TRIES for each in warnings):
            return "; ".join(each["message"] for each in warnings)
        return None

    def _overview(self):
        state = self.shell("kubectl get nodes,nvidiadrivers,pods -A -o wide", check=False)
        return f"{state.stdout}Logs are in {self.cluster.control_plane.logs}"


@contextmanager
def gpu_node(built, cache, folder):
    """Yield a GpuNode of the built kubeadm image, just after the operator has been installed.

    The operator gets the files that `pools` writes for `built`, as they are. Under the installer's
    tag the registry has that installer, with the simulated driver in place of NVIDIA's.
    """
    for name in ("gpu", "cluster"):
        (folder / name).mkdir()
    gpu = simulated_gpu(built, cache, folder / "gpu")
    (pair,) = (p for p in built.manifest["pairs"] if p["flavor"].startswith("kvm-kubeadm"))
    (real_installer,) = built.manifest["installers"]
    changes = {real_installer["tag"]: gpu.files | gpu.open_only_files}
    dist = with_changed_installers(built.dist, pair, folder / "simulated", changes)
    (simulated,) = built_pairs_of(dist.built_manifest(), (), ())
    disk = dist.folder / simulated.disk.file
    project = folder / "project"
    # The node needs its labels before the registry has an address.
    described = _run_pools(built, project, "127.0.0.1:1")
    pool = replace(pool_for(simulated), labels=described["labels"])
    spec = NodeSpec(pool, disk, accelerator_for(disk))

    with ExitStack() as stack:
        opened = open_project(str(built.folder / "matrix.yaml"), cache=str(cache))
        workspace = stack.enter_context(opened.workspace("", RecordingReporter()))
        programs = stack.enter_context(locked_programs(opened, workspace, [simulated.disk]))
        cluster = stack.enter_context(
            start_local_cluster(
                programs[simulated.disk.id], spec, folder / "cluster", folder / "logs"
            )
        )
        plane = cluster.control_plane
        _run_pools(built, project, plane.registry)
        images.push_installer(plane, dist, simulated.installer)
        workload = images.push_workload(plane, dist, simulated.installer)
        checks.wait_until_ready(cluster)
        cluster.guest.output_of(gpu.plug_in)
        serve_operands(cluster, dist, simulated.installer)
        operator = stack.enter_context(gpu_operator(plane, project, cluster.setup.name))
        node = GpuNode(cluster, operator, workload, dist)
        # Until it knows of the GPU, the operator takes these labels off again.
        node.wait_for(
            lambda: "nvidia.com/gpu.present" in cluster.node()["metadata"]["labels"],
            "label for the GPU",
        )
        operator.label(cluster.setup.name, _LEFT_OUT)
        yield node


def _run_pools(built, project, registry):
    """Return the pool's entry in nodes.yaml."""
    write(project, {"pools.yaml": _POOLS})
    flags = (f"--manifest={built.dist}", f"--registry={registry}/driver")
    done = gpubake(project, "pools", "--for=gpu-operator", *flags)
    assert done.code == 0, done.output
    (pool,) = yaml.safe_load((project / _OUTPUT / "nodes.yaml").read_text())["pools"]
    return pool
