"""A team's published drivers and its cluster, in which the real GPU Operator runs on fake nodes."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import cycle

import pytest
import yaml

from tests.support import clusters, fleets, releases
from tests.support.control_plane import control_plane
from tests.support.fake_nodes import DEBIAN, add_gpu_node, add_node, fake_kubelets, image_of
from tests.support.files import REPOSITORY
from tests.support.gpu_operator import NAMESPACE, ON_HOLD, PODS, UPGRADE_STATE, gpu_operator

FIRST_RELEASE = "de5283b"
OLD_OS = "13.1.0"
NEW_OS = "13.3.0"
DRIVERS_FILE = "dist/pools/gpu-operator/drivers.yaml"
_SYSTEM_NODE = "system"
_QUIET_SECONDS = 2
_READING = ("--public-key=keys/signing.pub", "--channel=preview")


class Project:
    """A folder with a store, whose made-up installers are in the cluster's registry.

    `first-store` has drivers 470, 535 and 550 for both OS versions. `store` is a later state of
    it, which also has revision 2 of driver 550, for the newer OS version alone.
    """

    def __init__(self, folder, registry, flavor="aws"):
        self.folder = folder
        self._flavor = flavor
        self.repository = f"{registry}/acme/driver"
        folder.mkdir()
        self._gpubake("keygen", "--to=keys")
        self._publish((OLD_OS, NEW_OS), (fleets.OLD, clusters.MIDDLE, fleets.NEW), revision=1)
        shutil.copytree(folder / "store", folder / "first-store")
        self._publish((NEW_OS,), (fleets.NEW,), revision=2)

    def pools(self, *pools, per_pool=True, store="store", code=REPOSITORY):
        """Run `pools --for gpu-operator`. Return the entries of nodes.yaml by their names."""
        settings = {"gpu_operator": {"drivers": "per-pool"}} if per_pool else {}
        content = {"schema": 1, "pools": list(pools), **settings}
        (self.folder / "pools.yaml").write_text(yaml.dump(content))
        self._gpubake("pools", "--for=gpu-operator", f"--manifest={store}", *_READING, code=code)
        nodes = yaml.safe_load((self.folder / DRIVERS_FILE).with_name("nodes.yaml").read_text())
        return {pool["name"]: pool for pool in nodes["pools"]}

    def audit(self, nodes_file):
        """Return the JSON of `audit`."""
        flags = (f"--nodes={nodes_file}", "--manifest=store", *_READING, "--json")
        return json.loads(self._gpubake("audit", *flags, exit_codes=(0, 1)))

    def first_release(self):
        """A folder with the code of gpubake's first release."""
        code = self.folder.with_name("first-release")
        if not code.exists():
            command = ["git", "archive", FIRST_RELEASE]
            archive = subprocess.run(command, cwd=REPOSITORY, capture_output=True)
            if archive.returncode:
                pytest.skip("this checkout lacks the first release's commit")
            code.mkdir()
            subprocess.run(["tar", "-x", "-C", code], input=archive.stdout, check=True)
        return code

    def _publish(self, os_versions, drivers, revision):
        dist = self.folder / f"built-{revision}"
        oses = [(version, fleets.kernel_of(version)) for version in os_versions]
        made = releases.built(
            dist, oses, drivers, ("proprietary",), revision, releases.CHECKED, flavor=self._flavor
        )
        tables = tuple(each for each in clusters.everything().drivers if each.version in drivers)
        installers = tuple(
            each.model_copy(update={"fabric": ("fabricmanager",)}) for each in made.installers
        )
        releases.rewritten(dist, made, drivers=tables, installers=installers)
        target = ("--to=store", "--key=keys/signing.key", f"--registry={self.repository}")
        self._gpubake("publish", f"--out={dist}", *target, "--private")

    def _gpubake(self, *arguments, code=REPOSITORY, exit_codes=(0,)):
        environment = {"PATH": "/usr/bin:/bin", "HOME": self.folder, "PYTHONPATH": code}
        command = [sys.executable, "-P", "-m", "pipeline.cli", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode in exit_codes, done.stdout + done.stderr
        return done.stdout


class Site:
    """What a test does to the cluster, and what it sees there."""

    def __init__(self, project, cluster, kubelets):
        self.project = project
        self.cluster = cluster
        self.api = cluster.api
        self.shell = cluster.shell
        self._kubelets = kubelets
        self._prods = cycle(("false", None))

    @property
    def stops(self):
        """The installers that have stopped since the test began."""
        return self._kubelets.stops

    def apply(self, *pools, **how):
        """Run `pools`, and apply drivers.yaml."""
        described = self.project.pools(*pools, **how)
        self.shell(f"kubectl apply -f {DRIVERS_FILE}")
        return described

    def add_node(self, name, pool, os_version=None, os_release=DEBIAN):
        """Add a node of a pool. Return the installer that nodes.yaml names for it."""
        if os_version:
            older = {"os_version": os_version, "kernel": fleets.kernel_of(os_version)}
            add_gpu_node(self.cluster, name, pool | older, os_release)
            return pool["earlier_installers"][os_version]
        add_gpu_node(self.cluster, name, pool, os_release)
        return pool["installer"]

    def job_for(self, node):
        """A pod that uses a node's GPU. Like most that do, it has an emptyDir."""
        container = {"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": 1}}}
        spec = {
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
            "containers": [container],
            "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        }
        return {"metadata": {"name": node, "labels": {"job": node}}, "spec": spec}

    def make_busy(self, *nodes):
        """Run a job on each node, which comes back after an eviction. Return the pods' names."""
        for node in nodes:
            spec = {"selector": {"matchLabels": {"job": node}}, "template": self.job_for(node)}
            head = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": node}}
            self.api.apply(head | {"spec": spec})
        self.wait_until(lambda: set(nodes) <= set(self.jobs()), "the jobs")
        return self.jobs()

    def jobs(self):
        """The name of the job's pod that runs on each busy node."""
        pods = self.api.list(
            "/api/v1/namespaces/default/pods", fieldSelector="status.phase=Running"
        )
        return {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in pods}

    def state_of(self, node):
        return self.cluster.node(node)["metadata"]["labels"].get(UPGRADE_STATE)

    def installer_of(self, node):
        """The node's one driver pod, once its kubelet has reported on it. Else None."""
        pods = self.cluster.installers(node)
        has_report = len(pods) == 1 and "containerStatuses" in pods[0]["status"]
        return pods[0] if has_report else None

    def require_served(self, tags):
        """Wait until the operator is done with each node, which must then run its tag."""

        def is_settled(node):
            pod = self.installer_of(node)
            assert not pod or pod["status"]["phase"] == "Running", (
                f"{image_of(pod)} cannot be pulled"
            )
            return pod and self.state_of(node) == "upgrade-done"

        # Every node is looked at each time, so that a wrong tag on any of them ends the wait.
        self.wait_until(lambda: not [n for n in tags if not is_settled(n)], "the installers")
        for node, tag in tags.items():
            assert image_of(self.installer_of(node)) == f"{self.project.repository}:{tag}"
            assert not self.cluster.node(node)["spec"].get("unschedulable")

    def wait_until(self, condition, what):
        def check():
            if self._kubelets.failure:
                raise self._kubelets.failure
            if not (result := condition()):
                self._wake_the_upgrade_controller()
            return result

        return self.cluster.wait_until(check, what)

    def _wake_the_upgrade_controller(self):
        """It may sleep for two minutes between steps, but wakes when any node's hold changes.

        It does not count a node that is between two installers, and would begin another. So it is
        left alone while pods change.
        """
        if time.monotonic() - self._kubelets.last_change < _QUIET_SECONDS:
            return
        cordoned = self.api.list("/api/v1/nodes", fieldSelector="spec.unschedulable=true")
        if all(self.installer_of(node["metadata"]["name"]) for node in cordoned):
            self.cluster.label(_SYSTEM_NODE, {ON_HOLD: next(self._prods)})

    def clear(self):
        """Remove what a test has added."""
        on_gpu_nodes = {"fieldSelector": f"spec.nodeName!={_SYSTEM_NODE}", "gracePeriodSeconds": 0}
        collections = {
            "/apis/nvidia.com/v1alpha1/nvidiadrivers": {},
            "/apis/nfd.k8s-sigs.io/v1alpha1/nodefeaturerules": {},
            "/apis/apps/v1/namespaces/default/replicasets": {},
            "/apis/policy/v1/namespaces/default/poddisruptionbudgets": {},
            "/api/v1/nodes": {"labelSelector": "gpubake/pool"},
            f"/apis/nfd.k8s-sigs.io/v1alpha1/namespaces/{NAMESPACE}/nodefeatures": {},
            "/api/v1/namespaces/default/pods": on_gpu_nodes,
            PODS: on_gpu_nodes,
        }

        def was_clear():
            # A controller may make a pod again before it learns that the node is gone.
            found = [path for path, query in collections.items() if self.api.list(path, **query)]
            for path in found:
                self.api.request("DELETE", path, params=collections[path])
            return not found and not self._kubelets.runs_an_installer()

        self.wait_until(was_clear, "an empty cluster")
        self.stops.clear()


@contextmanager
def operator_site(folder, pools):
    """Yield a Site, whose operator has the Helm values for these pools. It has no GPU node yet."""
    with control_plane(folder) as plane, fake_kubelets(plane) as kubelets:
        add_node(plane.api, _SYSTEM_NODE)
        project = Project(folder / "project", plane.registry)
        project.pools(*pools)
        with gpu_operator(plane, project.folder, _SYSTEM_NODE) as cluster:
            yield Site(project, cluster, kubelets)
