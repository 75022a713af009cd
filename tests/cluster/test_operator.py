"""The real GPU Operator and Node Feature Discovery act on the output of `pools`, on fake nodes.

The commands come from the manual's pages. All tests share one cluster.
"""

import pytest

from pipeline.formats.oci_repository import OciRepository
from pipeline.node.smoke import installer as smoke
from pipeline.node.smoke.cri import Propagation
from pipeline.pools.labels import OS_ID, OS_VERSION_ID
from tests.support.clusters import MIDDLE, Output, manifest_of, source_of
from tests.support.fake_nodes import GARDEN_LINUX, image_of
from tests.support.files import write
from tests.support.fleets import NEW, Release
from tests.support.gpu_operator import NAMESPACE, PODS, command_in, commands_in
from tests.support.operator_site import DRIVERS_FILE, NEW_OS, OLD_OS, operator_site

pytestmark = [pytest.mark.full, pytest.mark.tools, pytest.mark.xdist_group("gpu-operator")]

INFER = {"name": "infer", "machine": "g4dn.xlarge", "max": 4}
TRAIN = {"name": "train", "machine": "g5.xlarge", "max": 4}
ON_TWO_KERNELS = INFER | {"os": [OLD_OS, NEW_OS]}
NOTEBOOKS = INFER | {"name": "notebooks", "driver": "535", "time_slices": 4}
POOLS = [
    ON_TWO_KERNELS,
    {"name": "kepler", "machine": "p2.xlarge", "max": 1},
    NOTEBOOKS,
    {"name": "small-jobs", "machine": "p5.4xlarge", "max": 1, "mig": "all-1g.10gb"},
]
ROLL_OUT = "operate/roll-out.md"
SWITCH = "operate/switch-to-per-pool.md"
APPLY_AND_PRUNE = (
    f"kubectl apply -f {DRIVERS_FILE} --prune -l app.kubernetes.io/managed-by=gpubake "
    "--prune-allowlist=nvidia.com/v1alpha1/NVIDIADriver"
)


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with operator_site(tmp_path_factory.mktemp("operator"), POOLS) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()


def require_one_at_a_time(stops):
    """Each installer stopped while its node was the only cordoned one, and ran no GPU job."""
    assert stops
    for stop in stops:
        assert stop.cordoned == {stop.node}, f"not the one cordoned node: {stop}"
        assert stop.node not in stop.busy, f"stopped under a job: {stop}"


def test_each_node_gets_the_published_installer_that_pools_names(site):
    pools = site.apply(*POOLS)
    tags = {name: site.add_node(name, pool) for name, pool in pools.items()}
    tags["older"] = site.add_node("older", pools["infer"], OLD_OS)
    site.require_served(tags)

    assert len(set(tags.values())) == 5
    assert tags["small-jobs"] == f"{NEW}-r2-6.12.122_deb13-cloud-amd64-debian13"
    assert not site.cluster.installers("system")
    labels = site.cluster.node("older")["metadata"]["labels"]
    assert (labels["gpubake/image"], labels["gpubake/os-version"]) == ("node", OLD_OS)
    policy = "/apis/nvidia.com/v1/clusterpolicies/cluster-policy"
    site.wait_until(lambda: site.api.get(policy)["status"]["state"] == "ready", "the ClusterPolicy")
    running = {pod["metadata"]["labels"].get("app") for pod in site.api.list(PODS)}
    assert "nvidia-device-plugin-daemonset" in running
    assert "nvidia-container-toolkit-daemonset" not in running


def test_the_smoke_test_runs_an_installer_as_the_operator_does(site, monkeypatch):
    site.require_served({"a": site.add_node("a", site.apply(INFER)["infer"])})
    pod = site.installer_of("a")["spec"]
    (container,) = pod["containers"]
    # Neither a container nor the probe's script is made on this machine.
    monkeypatch.setattr(smoke, "Container", lambda image, command, **settings: settings)
    monkeypatch.setattr(smoke.Path, "write_text", lambda path, text: None)
    copy = smoke.driver_pod("tag")
    monkeypatch.undo()

    on_host = {v["name"]: v["hostPath"]["path"] for v in pod["volumes"] if "hostPath" in v}
    ways = {"Bidirectional": Propagation.BOTH_WAYS, "HostToContainer": Propagation.FROM_HOST}
    real = {
        mount["mountPath"]: (
            on_host[mount["name"]],
            mount.get("readOnly", False),
            ways.get(mount.get("mountPropagation"), Propagation.NONE),
        )
        for mount in container["volumeMounts"]
        if mount["name"] in on_host
    }
    copied = {m.inside: (m.outside, m.read_only, m.propagation) for m in copy["mounts"]}
    # The operator has its probe's script in a ConfigMap.
    del copied[container["startupProbe"]["exec"]["command"][-1]]
    assert copied == real

    environment = {entry["name"]: entry.get("value") for entry in container["env"]}
    # The installer reads neither of the first two, and takes an unset module type as `auto`.
    assert environment.keys() - copy["env"].keys() == {"NODE_NAME", "NODE_IP", "KERNEL_MODULE_TYPE"}
    assert copy["env"].keys() <= environment.keys()
    assert environment["KERNEL_MODULE_TYPE"] == "auto"
    assert environment["NVIDIA_VISIBLE_DEVICES"] == copy["env"]["NVIDIA_VISIBLE_DEVICES"]
    assert container["command"] + container["args"] == ["nvidia-driver", "init"]
    assert container["securityContext"]["privileged"] == copy["privileged"]


def test_garden_linux_gets_an_installer_only_with_the_rule(site):
    manifest = manifest_of(Release(schema=2).stock("1877.23", NEW))
    source = source_of(manifest, repository=OciRepository.parse(site.project.repository))
    output = Output("gpu-operator", INFER, source=source)
    write(site.project.folder, {"garden.yaml": output.files["drivers.yaml"]})
    # Only the NVIDIADriver has this label.
    site.shell("kubectl apply -f garden.yaml -l gpubake/pool")
    tag = site.add_node("garden", output.nodes["infer"], os_release=GARDEN_LINUX)

    log = site.cluster.plane.servers["gpu-operator"].log
    skipped = f'"Node":"garden","Label":"{OS_VERSION_ID}"'
    site.wait_until(lambda: skipped in log.read_text(), "the operator to pass over the node")
    assert site.cluster.node("garden")["metadata"]["labels"][OS_ID] == "gardenlinux"
    assert not site.cluster.installers("garden")

    site.shell("kubectl apply -f garden.yaml")
    pod = site.wait_until(lambda: site.installer_of("garden"), "the installer")
    assert image_of(pod) == f"{site.project.repository}:{tag}"
    assert tag.endswith("-gardenlinux0")


def test_a_new_driver_takes_one_node_at_a_time(site):
    pools = site.apply(ON_TWO_KERNELS, TRAIN)
    tags = {name: site.add_node(name, pools["infer"]) for name in "ab"}
    tags["older"] = site.add_node("older", pools["infer"], OLD_OS)
    tags["other"] = site.add_node("other", pools["train"])
    site.require_served(tags)
    jobs = site.make_busy(*tags)

    infer = site.apply(ON_TWO_KERNELS | {"driver": "535"}, TRAIN)["infer"]
    # As Gardener does when it gets the new workers.
    site.shell(f"kubectl label nodes -l gpubake/pool=infer gpubake/driver={MIDDLE} --overwrite")
    site.wait_until(lambda: len(site.stops) >= 3, "the roll")
    tags |= dict.fromkeys("ab", infer["installer"])
    site.require_served(tags | {"older": infer["earlier_installers"][OLD_OS]})

    assert sorted(stop.node for stop in site.stops) == ["a", "b", "older"]
    require_one_at_a_time(site.stops)
    site.wait_until(lambda: len(site.jobs()) == 4, "the jobs to come back")
    assert site.jobs().items() & jobs.items() == {("other", jobs["other"])}
    shown = site.shell(command_in(ROLL_OUT, "kubectl get nodes -l")).stdout
    assert shown.count("upgrade-done") == 4


def test_audit_reads_the_pools_driver_and_not_a_label_that_lags(site):
    site.require_served({"a": site.add_node("a", site.apply(INFER)["infer"])})
    tag = site.apply(INFER | {"driver": "535"})["infer"]["installer"]
    site.wait_until(lambda: site.stops, "the roll")
    site.require_served({"a": tag})
    assert site.cluster.node("a")["metadata"]["labels"]["gpubake/driver"] == f"{NEW}-r2"

    site.shell(command_in("operate/operations.md", "> nodes.json"))
    (pool,) = site.project.audit("nodes.json")["pools"]
    assert [(group["nodes"], group["installer"]) for group in pool["groups"]] == [(["a"], tag)]


def test_a_wrong_tag_costs_one_node_and_the_old_file_brings_it_back(site):
    pools = site.apply(INFER | {"os": OLD_OS})
    tags = {name: site.add_node(name, pools["infer"]) for name in "abc"}
    site.require_served(tags)
    jobs = site.make_busy(*tags)

    # Without `os` the pool gets revision 2, which has no installer for these nodes' kernel.
    site.apply(INFER)
    first = site.wait_until(lambda: site.stops, "the roll")[0].node
    with pytest.raises(AssertionError, match=r"-r2-6\.12\.107_\S+ cannot be pulled"):
        site.require_served(tags)

    site.apply(INFER | {"os": OLD_OS})
    site.wait_until(lambda: site.state_of(first) == "upgrade-done", "the node to come back")
    site.require_served(tags)
    assert [stop.node for stop in site.stops] == [first]
    del jobs[first]
    assert jobs.items() <= site.jobs().items()


def test_a_roll_waits_for_a_budget_and_stops_at_a_pod_that_nothing_would_replace(site):
    site.require_served({"a": site.add_node("a", site.apply(INFER)["infer"])})
    jobs = site.make_busy("a")
    site.shell("kubectl create poddisruptionbudget a --selector=job=a --min-available=1")
    older = site.apply(INFER | {"driver": "535"})["infer"]
    log = site.cluster.plane.servers["gpu-operator"].log
    site.wait_until(lambda: "disruption budget" in log.read_text(), "a refused eviction")
    assert (site.state_of("a"), site.jobs(), site.stops) == ("pod-deletion-required", jobs, [])
    site.shell("kubectl delete poddisruptionbudget/a replicaset/a")
    site.require_served({"a": older["installer"]})

    site.api.apply({"apiVersion": "v1", "kind": "Pod", **site.job_for("a")})
    site.wait_until(lambda: site.jobs() == {"a": "a"}, "the pod")
    newer = site.apply(INFER)["infer"]
    site.wait_until(lambda: site.state_of("a") == "upgrade-failed", "the roll to stop")
    assert site.jobs() == {"a": "a"}
    site.shell("kubectl delete pod a")
    site.shell(command_in(ROLL_OUT, "=upgrade-required").replace("NODE", "a"))
    site.require_served({"a": newer["installer"]})
    require_one_at_a_time(site.stops)


def as_the_first_release_left_it(site, nodes):
    """Apply that release's own output, and add nodes. `nodes` has the pool of each."""
    how = {"per_pool": False, "store": "first-store", "code": site.project.first_release()}
    pools = site.apply(INFER, TRAIN, NOTEBOOKS, **how)
    tags = {name: site.add_node(name, pools[pool]) for name, pool in nodes.items()}
    site.require_served(tags)
    return tags


@pytest.mark.parametrize("mistake", ["a new label", "pruning"])
def test_with_objects_per_version_all_installers_can_stop_at_once(site, mistake):
    """The fault that objects per pool mend, and the reason why they are not the default."""
    tags = as_the_first_release_left_it(site, dict.fromkeys("abc", "infer"))
    jobs = site.make_busy(*tags)
    if mistake == "pruning":
        site.project.pools(INFER)
        site.shell(APPLY_AND_PRUNE)
    else:
        site.shell(f"kubectl label nodes -l gpubake/pool gpubake/driver={MIDDLE} --overwrite")
    site.wait_until(lambda: len(site.stops) >= 3, "the installers to stop")
    assert all(stop.busy == set(tags) and not stop.cordoned for stop in site.stops)
    assert site.jobs() == jobs
    with pytest.raises(AssertionError, match="not the one cordoned node"):
        require_one_at_a_time(site.stops)


def test_an_unchanged_pools_file_changes_nothing_in_a_cluster_of_the_first_release(site):
    tags = as_the_first_release_left_it(site, {"a": "infer"})
    site.project.pools(INFER, TRAIN, NOTEBOOKS, per_pool=False, store="first-store")
    assert site.shell(APPLY_AND_PRUNE).stdout.splitlines() == [
        "nvidiadriver.nvidia.com/gpubake-535-274-02 unchanged",
        "nvidiadriver.nvidia.com/gpubake-550-163-01 unchanged",
    ]
    site.require_served(tags)


def test_both_kinds_of_object_together_stop_no_installer_and_start_none(site):
    tags = as_the_first_release_left_it(site, {"a": "infer"})
    log = site.cluster.plane.servers["gpu-operator"].log
    earlier = len(log.read_text())
    train = site.apply(INFER, TRAIN, store="first-store")["train"]
    tags["late"] = site.add_node("late", train)
    conflict = "failed to assign NVIDIADriver owners to nodes"
    site.wait_until(
        lambda: conflict in log.read_text()[earlier:].partition('"NodeName":"late"')[2],
        "the operator to see the new node and the conflict",
    )
    assert not site.cluster.installers("late")

    site.shell("kubectl delete nvidiadrivers -l gpubake/pool")
    site.require_served(tags)
    assert not site.stops


def test_the_switch_from_the_first_release_restarts_no_busy_node(site):
    # Two pools share one object, and one pool keeps its installer while the others get revision 2.
    nodes = {"a": "infer", "b": "infer", "idle": "infer", "c": "train", "d": "notebooks"}
    as_the_first_release_left_it(site, nodes)
    jobs = site.make_busy(*"abcd")
    installers = {node: site.installer_of(node)["metadata"]["uid"] for node in jobs}
    look, hold, apply, hand_over, release, tidy = commands_in(SWITCH)

    assert "notebooks" in site.shell(look).stdout
    site.shell(hold)
    # Too early, the step does nothing. The wait is cut short, as there is no conflict to wait for.
    assert site.shell(hand_over.replace("5m", "1s"), check=False).returncode
    pools = site.project.pools(INFER, TRAIN, NOTEBOOKS)
    site.shell(apply)
    site.shell(hand_over)
    site.wait_until(
        lambda: all(site.state_of(node) == "upgrade-required" for node in nodes), "the new objects"
    )

    # Gardener relabels the nodes, one joins, and the idle one is released.
    site.shell(f"kubectl label nodes a b idle c gpubake/driver={NEW}-r2 --overwrite")
    tag = site.add_node("new", pools["infer"])
    site.shell(release.replace("NODE", "idle"))
    site.require_served({"new": tag, "idle": tag})
    assert [stop.node for stop in site.stops] == ["idle"]
    assert site.jobs() == jobs
    assert {node: site.installer_of(node)["metadata"]["uid"] for node in jobs} == installers

    # Released together, the busy nodes of a pool take turns.
    site.shell(release.replace("NODE", "a b"))
    site.require_served(dict.fromkeys("ab", tag))
    for node in "cd":
        site.shell(release.replace("NODE", node))
        site.require_served({node: pools[nodes[node]]["installer"]})
    assert sorted(stop.node for stop in site.stops) == sorted(nodes)
    require_one_at_a_time(site.stops)

    site.shell(tidy)
    left = site.shell(f"kubectl get nvidiadrivers,sa,clusterroles -n {NAMESPACE} -o name").stdout
    assert "gpubake-5" not in left
    assert "nvidia-gpu-driver-gpubake-pool-infer" in left


@pytest.mark.parametrize("per_pool", [True, False])
def test_a_pools_module_settings_reach_its_installer(site, per_pool):
    parameters = {"nvidia": "NVreg_EnableGpuFirmware=0", "nvidia_uvm": "uvm_disable_hmm=1"}
    own = {"modules": "proprietary", "module_parameters": parameters, "taints": "team=a:NoExecute"}
    own["patch"] = {"gpu-operator": {"NVIDIADriver": {"spec": {"labels": {"Team": "a"}}}}}
    pools = site.apply(INFER | own, TRAIN, per_pool=per_pool)
    # The cluster's Helm values are from before this taint, and would keep other pods off.
    untainted = pools["infer"] | {"taints": pools["train"]["taints"]}
    tags = {"own": site.add_node("own", untainted), "plain": site.add_node("plain", pools["train"])}
    site.require_served(tags)

    pod = site.installer_of("own")
    assert pod["metadata"]["labels"]["Team"] == "a"
    toleration = {"key": "team", "operator": "Equal", "value": "a", "effect": "NoExecute"}
    assert toleration in pod["spec"]["tolerations"]
    (container,) = pod["spec"]["containers"]
    assert {"name": "KERNEL_MODULE_TYPE", "value": "proprietary"} in container["env"]
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    files = {}
    for mount in (m for m in container["volumeMounts"] if m["mountPath"].startswith("/drivers/")):
        name = volumes[mount["name"]]["configMap"]["name"]
        config = site.api.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")
        files[mount["mountPath"]] = config["data"][mount["subPath"]]
    assert files == {
        "/drivers/nvidia.conf": "NVreg_EnableGpuFirmware=0\n",
        "/drivers/nvidia-uvm.conf": "uvm_disable_hmm=1\n",
    }
    (plain,) = site.installer_of("plain")["spec"]["containers"]
    assert not files.keys() & {mount["mountPath"] for mount in plain["volumeMounts"]}
