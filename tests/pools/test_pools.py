"""The pools file, the choice for each pool, and the task."""

import json
import re
import shutil

import jsonschema
import pytest
import yaml

from pipeline.errors import InputError
from pipeline.formats.pools import json_schema
from pipeline.host import shipped
from pipeline.node.autodriver.addresses import Login
from pipeline.node.autodriver.settings import SETTINGS, Settings
from pipeline.pools.cluster import ConsumerRequirements, UnservedError
from pipeline.pools.planning import plan_cluster
from tests.support.clusters import (
    A100_POOL,
    MIDDLE,
    T4_POOL,
    Output,
    cluster_files,
    everything,
    joining,
    manifest_of,
    signed_store,
    source_of,
    spec_of,
)
from tests.support.files import REPOSITORY, write
from tests.support.fleets import NEW, OLD, Release, withdrawn

GPU, MIG = "nvidia.com/gpu", "nvidia.com/mig-"
EXAMPLE = shipped.MATRICES / "pools.yaml"


def planned(*pools, release=None, **settings):
    source = source_of(release and manifest_of(release))
    return plan_cluster(spec_of(pools, **settings), source, ConsumerRequirements())


@pytest.mark.parametrize(
    ("overrides", "strategy", "resources"),
    [
        ({}, "none", {GPU: 8}),
        ({"mig": "none"}, "none", {GPU: 8}),
        ({"time_slices": 3}, "none", {GPU: 24}),
        ({"time_slices": 3, "resource": f"{GPU}.shared"}, "none", {f"{GPU}.shared": 24}),
        ({"mig": "all-1g.5gb"}, "single", {GPU: 56}),
        ({"mig": "1G.10GB", "time_slices": 2}, "single", {GPU: 64}),
        ({"mig": "3g.20gb", "resource": f"{MIG}3g.20gb"}, "mixed", {f"{MIG}3g.20gb": 16}),
        (
            {"mig": "all-balanced"},
            "mixed",
            {f"{MIG}1g.5gb": 16, f"{MIG}2g.10gb": 8, f"{MIG}3g.20gb": 8},
        ),
        (
            {"mig": [{"gpus": "0-2", "layout": {"4g.20gb": 1}}, {"gpus": 7, "layout": "1g.5gb"}]},
            "mixed",
            {GPU: 4, f"{MIG}1g.5gb": 7, f"{MIG}4g.20gb": 3},
        ),
    ],
)
def test_what_a_node_offers(overrides, strategy, resources):
    cluster = planned(A100_POOL | overrides)
    (pool,) = cluster.pools
    assert cluster.mig_strategy == strategy
    assert pool.resources == resources
    assert ("k8s.amazonaws.com/accelerator" in pool.labels) == (GPU in resources)


@pytest.mark.parametrize(
    ("overrides", "settings", "message"),
    [
        ({"mig": "all-1g.6gb"}, {}, "has no profile 1g.6gb"),
        ({"mig": {"4g.20gb": 2}}, {}, "do not fit"),
        # Seven slices of compute, and nine of the eight memory slots.
        ({"mig": {"3g.20gb": 2, "1g.5gb": 1}}, {}, "do not fit"),
        ({"mig": {"1g.5gb": 0}}, {}, "a count from 1 to 7"),
        ({"mig": "true"}, {}, "not a MIG layout"),
        ({"mig": [{"gpus": 8, "layout": "1g.5gb"}]}, {}, "has no GPU 8"),
        ({"mig": [{"gpus": "3-1", "layout": "1g.5gb"}]}, {}, "not a GPU's index"),
        ({"mig": [{"layout": "1g.5gb"}, {"gpus": 1, "layout": "none"}]}, {}, "two layouts"),
        ({"mig": "1g.10gb", "driver": 470}, {}, "needs branch 525"),
        ({"mig": "1g.5gb"}, {"mig_strategy": "none"}, "Set it to single"),
        ({"mig": "balanced"}, {"mig_strategy": "single"}, "Set it to mixed"),
        ({"mig": "1g.5gb", "machine": "g4dn.xlarge"}, {}, "T4 has no known MIG profile"),
        ({"mig": "1g.10gb", "machine": "own", "gpu": "A100"}, {}, "variants of A100 differ"),
        ({"resource": f"{MIG}1g.5gb"}, {}, "do not offer"),
        ({"resource": f"{GPU}.shared"}, {}, "only a pool with `time_slices`"),
        ({"machine": "p4d.24xlage"}, {}, "Did you mean 'p4d.24xlarge'"),
        ({"machine": "own", "gpu": "T4"}, {}, "Set `provider`"),
        ({"gpu": "T4"}, {}, "has 8 of NVIDIA A100"),
        ({"gpus": 2}, {}, "name it too"),
        ({"min": 3}, {}, "above its `max`"),
        ({"max": "1,000"}, {}, "a whole number"),
        ({"driver": None}, {}, "`driver` is empty"),
        ({"timeslices": 2}, {}, "Did you mean 'time_slices'"),
        ({"name": "a b"}, {}, "not a pool's name"),
        ({"name": "INFER"}, {}, "used twice"),
        ({}, {"accelerator_label": "node.kubernetes.io/gpu"}, "reserved"),
        ({}, {"gardener": {"image_name": None}}, "`image_name` is empty"),
        ({}, {"schema": 2}, "reads schema 1"),
    ],
)
def test_a_fault_is_told_with_its_line(overrides, settings, message):
    with pytest.raises(InputError, match=rf"(?s)pools\.yaml:\d+: .*{re.escape(message)}"):
        planned(T4_POOL, A100_POOL | overrides, **settings)


@pytest.mark.parametrize(
    ("overrides", "settings", "label"),
    [
        ({}, {}, "k8s.amazonaws.com/accelerator=nvidia-tesla-t4"),
        ({"machine": "g2-standard-4"}, {}, "cloud.google.com/gke-accelerator=nvidia-l4"),
        ({"machine": "Standard_NC6"}, {}, "kubernetes.azure.com/accelerator=nvidia-tesla-k80"),
        ({}, {"provider": "Gardener"}, "gardener.cloud/accelerator=nvidia-tesla-t4"),
        ({}, {"provider": "cluster-api"}, "cluster-api/accelerator=nvidia-tesla-t4"),
        (
            {"machine": "ecs.gn7i-c8g1.2xlarge", "gpu": "10de:2237"},
            {"provider": "alibaba"},
            "aliyun.accelerator/nvidia_name=nvidia-a10g",
        ),
        (
            {"machine": "own", "gpu": "rtx 4090"},
            {"accelerator_label": "acme.example/GPU"},
            "acme.example/GPU=nvidia-geforce-rtx-4090",
        ),
    ],
)
def test_each_provider_has_its_label(overrides, settings, label):
    (pool,) = planned(T4_POOL | overrides, **settings).pools
    assert [f"{k}={v}" for k, v in pool.labels.items() if not k.startswith("gpubake/")] == [label]


def test_an_upgrade_takes_a_driver_that_both_versions_have():
    release = Release().built("13.1.0", MIDDLE, **withdrawn()).built("13.2.0", OLD)
    release.built("13.3.0", MIDDLE).built("13.3.0", NEW)
    (pool,) = planned(T4_POOL, release=release).pools
    assert pool.built_pair.installer.version == NEW
    assert f"driver {NEW} has no pair on 13.2.0" in pool.choice.warnings[-1]

    (pool,) = planned(T4_POOL, release=release, os=["13.3.0", "13.1.0"]).pools
    assert pool.built_pair.image.os_version == "13.3.0"
    assert pool.built_pair.installer.version == MIDDLE
    with pytest.raises(UnservedError, match=f"{NEW} has no pair on 13.2.0"):
        planned(T4_POOL | {"os": ["13.2.0", "13.3.0"]}, release=release)


@pytest.mark.parametrize(
    ("consumers", "flavor"),
    [
        ("gardener", "aws-gardener"),
        ("kops gpu-operator", "aws-kops"),
        ("karpenter", "aws-site"),
        ("kops device-plugin", "aws-kops-autodriver"),
    ],
)
def test_the_flavor_suits_the_consumers(consumers, flavor):
    release = Release()
    for each in ("kvm", "aws-kops-autodriver", "aws-kops", "aws-gardener", "aws-site"):
        release.built("13.3.0", NEW, flavor=each)
    unknown = {"name": "new", "machine": "g9.xlarge", "gpu": "T4", "max": 1}
    output = Output(consumers, T4_POOL, unknown, source=source_of(manifest_of(release)))
    assert {node["image"] for node in output.nodes.values()} == {f"gpu-node-{flavor}-amd64-13.3.0"}


def test_a_flavor_that_is_lacking_is_named():
    source = source_of(manifest_of(Release().built("13.3.0", NEW)))
    with pytest.raises(UnservedError, match="Add a flavor such as aws-kops"):
        Output("kops", T4_POOL, source=source)


def test_each_pool_has_a_test_pod_that_can_land_only_on_it():
    output = Output("cluster-autoscaler", T4_POOL, A100_POOL | {"mig": "balanced"})
    pods = [pod["spec"] for pod in output.all("test-pods.yaml")]
    for pod, (name, node) in zip(pods, output.nodes.items(), strict=True):
        wanted = pod["nodeSelector"].items()
        assert [n for n, o in output.nodes.items() if wanted <= o["labels"].items()] == [name]
        assert node["taints"] == [f"{t['key']}=present:{t['effect']}" for t in pod["tolerations"]]
        (container,) = pod["containers"]
        assert set(container["resources"]["limits"]) <= set(node["resources"])
        probe = (REPOSITORY / "pipeline/node/smoke/cuda_probe.py").read_text()
        # Kubernetes would expand $(NAME), and halve $$.
        assert container["command"][-1] == probe
        assert "$" not in probe
    assert "train: no accelerator label" in output.warnings


def test_the_schema_is_current_and_takes_the_examples():
    schema = json.loads((shipped.MATRICES / "pools.schema.json").read_text())
    assert schema == json_schema()
    for path in (EXAMPLE, *REPOSITORY.glob("tests/formats/*/pools.yaml")):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)


@pytest.mark.parametrize(
    ("consumer", "page", "index", "manifest"),
    [
        ("gardener", "gardener", 0, everything),
        ("kops", "kops", 0, everything),
        ("karpenter", "karpenter", 0, joining),
        ("karpenter", "karpenter", 1, joining),
        ("karpenter", "karpenter", 2, everything),
        ("eks", "managed-node-groups", 0, joining),
        ("cluster-api", "cluster-api", 0, joining),
        ("kubeadm", "kubeadm", 0, joining),
    ],
)
def test_the_manuals_examples_work(tmp_path, consumer, page, index, manifest):
    def example(name, index=0):
        text = (REPOSITORY / f"docs/how-to/clusters/{name}.md").read_text()
        return yaml.safe_load(re.findall(r"```yaml\n(.*?)```", text, re.S)[index])

    cluster_files(tmp_path)
    settings = {"cluster": None, "karpenter": None} | example("worker-pools") | example(page, index)
    source = source_of(manifest())
    output = Output(consumer, *settings.pop("pools"), source=source, folder=tmp_path, **settings)
    assert [node["driver"] for node in output.nodes.values()] == [OLD, NEW, NEW]


@pytest.fixture
def pools(gpubake, here):
    """The task, on the shipped example and a signed store."""
    key = signed_store(here / "store", everything())
    shutil.copy(EXAMPLE, here)
    return lambda *flags: gpubake("pools", "--manifest", "store", "--public-key", key, *flags)


def test_the_task_writes_a_folder_for_each_consumer(pools, here):
    done = pools("--for", "gpu-operator", "--for", "kOps,cluster-autoscaler", "--json")
    told = json.loads(done.out)
    assert [pool["driver"] for pool in told["pools"]] == [OLD, NEW, NEW, MIDDLE, NEW]
    assert {here / name for name in told["files"]} == set(here.glob("dist/pools/*/[!.]*"))
    assert len(list(here.glob("dist/pools/*/test-pods.yaml"))) == 3


def test_a_folder_whose_driver_selects_another_label_is_stale(pools, here):
    write(here, {"pools.yaml": json.dumps({"schema": 1, "pools": [T4_POOL]})})
    assert pools("--for", "gpu-operator").code == 0
    assert "disagrees" not in pools("--for", "gardener").err

    tainted = T4_POOL | {"taints": ["team=ml:NoSchedule"]}
    write(here, {"pools.yaml": json.dumps({"schema": 1, "pools": [tainted]})})
    assert "dist/pools/gpu-operator disagrees with this run" in pools("--for", "gardener").err


def test_a_later_run_leaves_nothing_stale_and_nothing_of_the_users_lost(pools, here):
    named = {"schema": 1, "pools": [A100_POOL], "gardener": {"image_name": "gpu-node"}}
    write(here, {"pools.yaml": json.dumps(named)})
    assert pools("--for", "gardener", "--for", "gpu-operator").code == 0
    folder = here / "dist/pools/gardener"
    assert (folder / "controllerregistration.yaml").exists()

    write(here, {"pools.yaml": json.dumps({"schema": 1, "pools": [T4_POOL]})})
    assert "dist/pools/gpu-operator disagrees with this run" in pools("--for", "gardener").err
    assert not (folder / "controllerregistration.yaml").exists()

    write(folder, {"mine.yaml": "kept"})
    done = pools("--for", "gardener")
    assert done.code == 2
    assert "holds mine.yaml" in done.err
    assert (folder / "mine.yaml").read_text() == "kept"


def test_one_pool_that_nothing_fits_stops_all(pools, here):
    blackwell = {"name": "next", "machine": "p6-b200.48xlarge", "max": 1}
    write(here, {"pools.yaml": json.dumps({"schema": 1, "pools": [T4_POOL, blackwell]})})
    done = pools("--for", "gpu-operator", "--json")
    assert done.code == 1
    assert list(json.loads(done.out)["refused"]) == ["next"]
    assert not (here / "dist").exists()


def test_a_node_can_read_its_user_data_and_other_users_cannot(pools, here):
    settings = {"manifest": "https://store.example/gpu", "registry_auth_file": "login"}
    content = json.dumps({"schema": 1, "pools": [T4_POOL], "autodriver": settings})
    write(here, {"pools.yaml": content, "login": "ci:s3cret\n"})
    done = pools("--for", "device-plugin", "--json")
    path = here / "dist/pools/device-plugin/user-data-infer.cfg"
    assert "ci:s3cret" in path.read_text()
    assert path.stat().st_mode & 0o77 == 0
    assert "s3cret" not in done.out + done.err

    (file,) = yaml.safe_load(path.read_text())["write_files"]
    write(here, {file["path"].lstrip("/"): file["content"]})
    on_node = Settings.read(here / SETTINGS)
    assert on_node.registry_login == Login("ci", "s3cret")
    assert len(on_node.keys) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "--for is missing"),
        ("--for gardner", "Did you mean 'gardener'"),
        ("--for kops --for karpenter", "would both make the nodes"),
        ("--for kops", "there is no pools file at pools.yaml"),
        ("--for kops --pools matrices/pools.yaml", "there is no manifest"),
    ],
)
def test_bad_flags(gpubake, flags, message):
    done = gpubake("pools", *flags.split())
    assert done.code == 2
    assert message in done.err
