"""Gardener's own code as the judge: its resource manager, its validation and its maintenance."""

import json
import random
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from pipeline.extension.gpus.maintenance import coming_update
from pipeline.extension.shoot import Shoot
from pipeline.host import process
from pipeline.smoke.cluster.network import LOOPBACK, free_ports
from tests.support import clusters, fleets, gardener, shoots
from tests.support import seed as seeds
from tests.support.fake_nodes import add_gpu_node, add_node, fake_kubelets, image_of
from tests.support.gpu_operator import OperatorCluster, operator_processes
from tests.support.operator_site import NEW_OS, OLD_OS, Project
from tests.support.shoots import MIDDLE, gpu_config, version, worker

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.xdist_group("gardener")]

DRIVER = "/apis/nvidia.com/v1alpha1/nvidiadrivers/gpubake-pool-infer"
OPERATOR = "/apis/apps/v1/namespaces/kube-system/deployments/gpu-operator"


def resource_manager(plane, namespace):
    """Run it as gardenlet does for a shoot. One API server is both the seed and the shoot."""
    identity = plane.authority.server([LOOPBACK], [])
    (plane.folder / "tls.crt").write_text(identity.certificate_pem)
    (plane.folder / "tls.key").write_text(identity.key_pem)
    webhooks, probes, metrics = ({"bindAddress": LOOPBACK, "port": port} for port in free_ports(3))
    connection = {"kubeconfig": str(plane.kubeconfig)}
    in_shoot = ["kube-system", "kubernetes-dashboard", "kube-node-lease"]
    config = {
        "apiVersion": "resourcemanager.config.gardener.cloud/v1alpha1",
        "kind": "ResourceManagerConfiguration",
        "sourceClientConnection": connection | {"namespaces": [namespace]},
        "targetClientConnection": connection | {"namespaces": in_shoot},
        "leaderElection": {"leaderElect": False},
        "server": {
            "webhooks": webhooks | {"tls": {"serverCertDir": str(plane.folder)}},
            "healthProbes": probes,
            "metrics": metrics,
        },
    }
    (plane.folder / "manager.json").write_text(json.dumps(config))
    command = [gardener.resource_manager(), "--config=manager.json"]
    return process.background(command, log=plane.logs / "resource-manager.log", cwd=plane.folder)


def add_worker_node(cluster, name, os_version):
    """A node as Gardener makes it: with no label of gpubake's, and with a taint of its owner's."""
    pool = {
        "labels": {"worker.gardener.cloud/pool": "infer"},
        "machine": "g4dn.xlarge",
        "taints": ["team=research:NoSchedule"],
        "resources": {},
        "os_version": os_version,
        "kernel": fleets.kernel_of(os_version),
    }
    add_gpu_node(cluster, name, pool)


def running_installer(cluster, node):
    """The node's driver pod. The stand-in for the kubelet runs it if the registry has its tag."""

    def reported():
        return [pod for pod in cluster.installers(node) if "containerStatuses" in pod["status"]]

    (pod,) = cluster.wait_until(reported, f"an installer on {node}")
    assert pod["status"]["phase"] == "Running", f"{image_of(pod)} cannot be pulled"
    return pod


def test_from_the_shoots_entry_to_a_running_installer_and_back(tmp_path):
    with ExitStack() as stack:
        plane = stack.enter_context(seeds.seed(tmp_path))
        kubelets = stack.enter_context(fake_kubelets(plane))
        add_node(plane.api, "system")
        project = Project(tmp_path / "project", plane.registry, "aws-gardener")
        landscape = seeds.Landscape(
            tmp_path / "landscape",
            manifest=str(project.folder / "store"),
            public_keys=str(project.folder / "keys/signing.pub"),
            channel="preview",
        )
        stack.enter_context(seeds.run_extension(landscape, seeds.account_for(plane, landscape)))
        shoot = seeds.SeedShoot(plane.api, worker(version=OLD_OS))
        plane.servers["manager"] = stack.enter_context(resource_manager(plane, shoot.namespace))
        cluster = OperatorCluster(plane, project.folder, "kube-system")
        pool = {"name": "infer", "driver": 535, "modules": "proprietary", "timeSlices": 2}
        pool["moduleParameters"] = {"nvidia": ["NVreg_EnableGpuFirmware=0"]}

        shoot.ask(providerConfig=gpu_config(pool))
        assert gardener.why_unready(shoot.wait_until_ready()) == ""
        assert shoot.drivers() == {"infer": MIDDLE}, shoot.condition
        cluster.wait_until(lambda: plane.api.get(DRIVER) and plane.api.get(OPERATOR), "our objects")
        with operator_processes(cluster, "system"):
            add_worker_node(cluster, "old", OLD_OS)
            first = running_installer(cluster, "old")
            assert (
                image_of(first)
                == f"{project.repository}:{MIDDLE}-6.12.107_deb13-cloud-amd64-debian13"
            )
            assert (
                first["metadata"]["labels"]["networking.gardener.cloud/to-apiserver"] == "allowed"
            )
            assert first["metadata"]["labels"]["shoot.gardener.cloud/no-cleanup"] == "true"
            (container,) = first["spec"]["containers"]
            assert {"name": "KERNEL_MODULE_TYPE", "value": "proprietary"} in container["env"]
            assert "/drivers/nvidia.conf" in [
                mount["mountPath"] for mount in container["volumeMounts"]
            ]
            cluster.wait_until(lambda: shoot.condition["status"] == "True", "a healthy condition")

            shoot.sync(worker(version=NEW_OS))
            shoot.ask()
            shoot.wait_until_ready()
            add_worker_node(cluster, "new", NEW_OS)
            assert f":{MIDDLE}-6.12.122_" in image_of(running_installer(cluster, "new"))
            assert kubelets.stops == []

            # A move to another seed leaves the shoot as it is.
            shoot.ask("migrate")
            shoot.wait_until_ready()
            assert not plane.api.get(shoot.managed_path())
            shoot.ask("restore")
            shoot.wait_until_ready()
            cluster.wait_until(
                lambda: plane.api.get(shoot.managed_path()).get("status", {}).get("resources"),
                "the resource manager to take the objects back",
            )
            assert running_installer(cluster, "old")["metadata"]["uid"] == first["metadata"]["uid"]
        del plane.servers["gpu-operator"], plane.servers["nfd-master"]

        plane.api.delete(shoot.path())
        cluster.wait_until(lambda: not shoot.extension, "the deletion")
        assert not plane.api.get(DRIVER)
        assert not plane.api.get(OPERATOR)
        # Kubernetes' garbage collector removes what those owned, some time after them.
        cluster.wait_until(lambda: not cluster.installers("old"), "the installer to go")


def whole_shoot(part):
    """A Shoot with only what Gardener requires, and `part` merged in."""
    spec = json.loads(json.dumps(part["spec"]))
    system = shoots.system_worker() | {"zones": ["us-east-1a"], "cri": {"name": "containerd"}}
    spec["provider"] = {"type": "aws", "workers": [system, *spec["provider"]["workers"]]}
    spec.setdefault("cloudProfile", {"kind": "CloudProfile", "name": "aws"})
    spec |= {"region": "us-east-1", "credentialsBindingName": "aws"}
    spec |= {"kubernetes": {"version": "1.33.4"}, "networking": {"type": "calico"}}
    return part | {"metadata": {"name": "live", "namespace": "garden-ml"}, "spec": spec}


def whole_profile(part):
    """A CloudProfile with only what Gardener requires, and `part` merged in."""
    machine = {
        "name": "g4dn.xlarge",
        "cpu": "4",
        "gpu": "1",
        "memory": "16Gi",
        "architecture": "amd64",
    }
    spec = {"type": "aws", "kubernetes": {"versions": [{"version": "1.33.4"}]}}
    spec |= {"machineTypes": [machine], "regions": [{"name": "us-east-1"}]}
    if "capabilityFlavors" in json.dumps(part):
        spec["machineCapabilities"] = [{"name": "architecture", "values": ["amd64"]}]
    return part | {"metadata": {"name": "aws"}, "spec": spec | part["spec"]}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"capabilities": True},
        {"image_name": "gpu-node"},
        {"image_name": "gpu-node", "extension": "gpubake", "shoot": "live"},
    ],
)
def test_gardener_accepts_what_pools_writes(settings):
    pools = (clusters.T4_POOL | {"time_slices": 2}, clusters.A100_POOL | {"mig": "all-1g.5gb"})
    pools += (clusters.TEAM_POOL | {"name": "team", "max_surge": 0, "max_unavailable": "25%"},)
    settings = {"namespace": "garden-ml"} | settings
    output = clusters.Output(
        "gardener", *pools, gardener=settings, kubernetes="1.33", os=[OLD_OS, NEW_OS]
    )
    shoot = whole_shoot(output.one("shoot.part.yaml"))
    objects = [shoot, whole_profile(output.one("cloudprofile.part.yaml"))]
    for name in ("namespacedcloudprofile.yaml", "controllerregistration.yaml"):
        objects += output.all(name) if name in output.files else []
    for content in objects:
        assert gardener.faults_of(content) == [], content["kind"]

    shoot["spec"]["provider"]["workers"][1]["name"] = "far-too-long-for-gardener"
    assert gardener.faults_of(shoot)


def random_pool(chance):
    """A pool, and a machine image with versions of every kind."""
    names = [f"{a}.{b}.{c}" for a in (1, 2, 4) for b in (0, 1, 3) for c in (0, 1)]
    names += ["1.1.0-r2", "1.1.0-r10", "2.0.1-gpu"]
    versions = []
    for name in chance.sample(names, chance.randint(1, 9)):
        entry = version(name, classification=chance.choice(["supported", "deprecated", "preview"]))
        if chance.random() < 0.4:
            entry["expirationDate"] = chance.choice(
                ["2020-01-01T00:00:00Z", "2099-01-01T00:00:00Z"]
            )
        if chance.random() < 0.1:
            entry["architectures"] = ["arm64"]
        if chance.random() < 0.3:
            constraints = [">= 1.30, < 1.34", ">= 1.34", "< 1.30 || >= 1.33", "< 1.33"]
            entry["kubeletVersionConstraint"] = chance.choice(constraints)
        versions.append(entry)
    current = chance.choice([each["version"] for each in versions] + names[:2])
    strategy = chance.choice(["patch", "minor", "major"])
    image = {"name": shoots.OWN_IMAGE, "updateStrategy": strategy, "versions": versions}
    return SimpleNamespace(
        worker=worker(version=current), image=image, is_automatic=chance.random() < 0.5
    )


def test_the_forecast_is_what_gardeners_maintenance_does():
    chance = random.Random(1)
    pools = [random_pool(chance) for _ in range(3000)]
    theirs = gardener.maintained(
        [
            {
                "worker": p.worker,
                "image": p.image,
                "kubelet": "1.33.4",
                "autoUpdate": p.is_automatic,
            }
            for p in pools
        ]
    )
    assert 500 < sum(map(bool, theirs)) < 2500
    for pool, expected in zip(pools, theirs, strict=True):
        maintenance = {"autoUpdate": {"machineImageVersion": pool.is_automatic}}
        cluster = shoots.cluster(pool.worker, spec={"maintenance": maintenance})
        cluster["spec"]["cloudProfile"]["spec"]["machineImages"] = [pool.image]
        update = coming_update(Shoot(cluster), pool.worker, datetime.now(UTC))
        assert (update.versions if update else [""]) == [expected], json.dumps(vars(pool))
