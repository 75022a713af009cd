"""Nodes with no machine behind them. The real nfd-worker labels them, and nothing runs on them."""

import json
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import requests

from pipeline.smoke.cluster.api import ApiClient, ApiError
from tests.support import gpu_stack
from tests.support.files import REPOSITORY, write
from tests.support.gpu_operator import in_sandbox

DEBIAN = 'PRETTY_NAME="Debian GNU/Linux 13 (trixie)"\nVERSION_ID="13"\nID=debian\n'
GARDEN_LINUX = 'ID=gardenlinux\nNAME="Garden Linux"\nGARDENLINUX_VERSION=1877.23\n'
_BOUND = {"fieldSelector": "spec.nodeName!="}
_T4 = {
    "class": "0x030200",
    "vendor": "0x10de",
    "device": "0x1eb8",
    "subsystem_vendor": "0x10de",
    "subsystem_device": "0x12a2",
}


def add_node(api, name, labels=(), taints=(), resources=(), kernel=""):
    """Register a node that is ready. `taints` are as a kubelet's flag takes them."""
    parts = (taint.replace("=", ":").split(":") for taint in taints)
    node = {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **dict(labels)},
        },
        "spec": {"taints": [{"key": k, "value": v, "effect": effect} for k, v, effect in parts]},
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "capacity": {"pods": "110", "cpu": "8", "memory": "32Gi", **dict(resources)},
            "nodeInfo": {"containerRuntimeVersion": "containerd://1.7.24", "kernelVersion": kernel},
        },
    }
    api.request("POST", "/api/v1/nodes", json=node)


def add_gpu_node(cluster, name, pool, os_release=DEBIAN):
    """Register a node for an entry of nodes.yaml, and let NFD's worker look at it."""
    labels = pool["labels"] | {"node.kubernetes.io/instance-type": pool["machine"]}
    add_node(cluster.api, name, labels, pool["taints"], pool["resources"], pool["kernel"])
    host = cluster.plane.folder / "hosts" / name
    device = {f"sys/bus/pci/devices/0000:00:1e.0/{key}": f"{text}\n" for key, text in _T4.items()}
    write(host, device | {"etc/os-release": os_release, "kernel": f"{pool['kernel']}\n"})
    mounts = {
        "/host-etc": host / "etc",
        "/host-sys": host / "sys",
        "/proc/sys/kernel/osrelease": host / "kernel",
        "/write-labels": REPOSITORY / "images/features/nvidia/exec.config",
        "/nfd-worker": gpu_stack.program("nfd-worker"),
        "/kubeconfig": cluster.kubeconfig_of("node-feature-discovery"),
        "/config": cluster.nfd_configuration("worker"),
    }
    environment = {
        "NODE_NAME": name,
        "KUBERNETES_NAMESPACE": cluster.namespace,
        "GPUBAKE_NAME": "node",
        "GPUBAKE_TOOLKIT": "1.20.2",
        "BUILDER_VERSION": pool["os_version"],
    }
    # The other sources would describe the machine that runs the tests.
    worker = "/nfd-worker -oneshot -feature-sources=kernel,local,pci,system"
    script = f"sh /write-labels; {worker} -kubeconfig=/kubeconfig -config=/config"
    command = in_sandbox(["sh", "-ec", script], environment, mounts)
    done = subprocess.run(command, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@dataclass(frozen=True)
class Stop:
    """An installer has stopped, and this is how the cluster stood."""

    node: str
    image: str
    cordoned: set[str]
    # The nodes on which GPU jobs ran.
    busy: set[str]


class Kubelets:
    """Plays every node's kubelet: it reports each bound pod as running, and ends each deleted one.

    An installer runs only if the cluster's registry has its image. `stops` lists those that ended.
    """

    def __init__(self, api):
        self._api = api
        self._running = {}
        self.stops = []
        self.last_change = time.monotonic()
        self.failure = None
        self.finished = threading.Event()

    def run(self):
        try:
            listed = self._api.request("GET", "/api/v1/pods", params=_BOUND).json()
            for pod in listed["items"]:
                self._handle(pod, is_gone=False)
            version = listed["metadata"]["resourceVersion"]
            while not self.finished.is_set():
                version = self._watch_briefly(version)
        except Exception as error:
            self.failure = error

    def _watch_briefly(self, version):
        """Handle the changes after a resourceVersion. Return that of the last."""
        query = {"watch": 1, "resourceVersion": version, "timeoutSeconds": 5}
        query |= _BOUND | {"allowWatchBookmarks": 1}
        with self._api.request("GET", "/api/v1/pods", params=query, stream=True) as answer:
            for event in map(json.loads, answer.iter_lines(chunk_size=None)):
                assert event["type"] != "ERROR", event
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._handle(event["object"], is_gone=event["type"] == "DELETED")
        return version

    def runs_an_installer(self):
        return any(map(_is_installer, list(self._running.values())))

    def _handle(self, pod, is_gone):
        self.last_change = time.monotonic()
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if is_gone or "deletionTimestamp" in metadata:
            if self._running.pop(metadata["uid"], None) and _is_installer(pod):
                self._record_stop(pod)
            if not is_gone:
                self._api.request("DELETE", path, allow=404, params={"gracePeriodSeconds": 0})
        elif "containerStatuses" not in pod["status"]:
            can_run = not _is_installer(pod) or _is_in_registry(image_of(pod))
            if can_run:
                self._running[metadata["uid"]] = pod
            try:
                self._api.patch(f"{path}/status", {"status": _status(pod, can_run)})
            except ApiError as error:
                if error.status != 404:
                    raise

    def _record_stop(self, pod):
        nodes = self._api.list("/api/v1/nodes", fieldSelector="spec.unschedulable=true")
        cordoned = {node["metadata"]["name"] for node in nodes}
        jobs = (job for job in self._running.values() if job["metadata"]["namespace"] == "default")
        busy = {job["spec"]["nodeName"] for job in jobs}
        self.stops.append(Stop(pod["spec"]["nodeName"], image_of(pod), cordoned, busy))


@contextmanager
def fake_kubelets(plane):
    # A client of its own, since one is not safe to share between threads.
    api = ApiClient(plane.endpoint, plane.folder / "ca.crt", plane.folder / "admin.pem")
    kubelets = Kubelets(api)
    thread = threading.Thread(target=kubelets.run, daemon=True)
    with closing(api):
        thread.start()
        try:
            yield kubelets
        finally:
            kubelets.finished.set()
            thread.join()


def image_of(pod):
    return pod["spec"]["containers"][0]["image"]


def _is_installer(pod):
    return pod["metadata"].get("labels", {}).get("app.kubernetes.io/component") == "nvidia-driver"


def _is_in_registry(image):
    host, _, rest = image.partition("/")
    assert host.startswith("127.0.0.1:"), image
    repository, _, tag = rest.partition(":")
    kinds = "application/vnd.oci.image.manifest.v1+json,application/vnd.oci.image.index.v1+json"
    with requests.Session() as session:
        session.trust_env = False
        url = f"http://{host}/v2/{repository}/manifests/{tag}"
        return session.head(url, headers={"Accept": kinds}).ok


def _status(pod, is_running):
    state = {"running": {}} if is_running else {"waiting": {"reason": "ImagePullBackOff"}}
    usual = {"ready": is_running, "restartCount": 0, "imageID": "", "state": state}
    containers = pod["spec"]["containers"]
    return {
        "phase": "Running" if is_running else "Pending",
        "conditions": [{"type": "Ready", "status": str(is_running)}],
        "containerStatuses": [usual | {"name": c["name"], "image": c["image"]} for c in containers],
    }
