import json
import os
import subprocess

import pytest
import yaml

from pipeline.errors import GpubakeError, InputError
from pipeline.formats.oci_repository import OciRepository
from pipeline.host.architectures import architecture_of
from pipeline.project.features.model import packages_of
from pipeline.project.features.partitions import parse_fstab
from pipeline.project.features.read import fstab_of
from tests.support.clusters import (
    A100_POOL,
    MIDDLE,
    REGISTRY,
    T4_POOL,
    Output,
    ami,
    manifest_of,
    source_of,
)
from tests.support.files import MATRIX, project_of, write
from tests.support.fleets import NEW, OLD, Release

GPU = "nvidia.com/gpu"
TAINT = "nvidia.com/gpu=present:NoSchedule"
TEMPLATE = "k8s.io/cluster-autoscaler/node-template"
K80_POOL = {"name": "legacy", "machine": "p2.xlarge", "max": 1}
H100_POOL = {"name": "hopper", "machine": "p5.4xlarge", "max": 1}


def test_the_operator_leaves_the_toolkit_alone_and_gets_one_object_for_each_pool():
    source = source_of(repository=OciRepository.parse("mirror.example:5000/a/b/driver"))
    output = Output("gpu-operator", T4_POOL, K80_POOL, A100_POOL, source=source, pull_secret="in")
    values = output.one("values.yaml")
    assert values["toolkit"] == {"enabled": False}
    assert values["cdi"]["enabled"] is True
    assert values["driver"]["nvidiaDriverCRD"] == {"enabled": True, "deployDefaultCR": False}
    assert values["mig"]["strategy"] == "none"
    assert values["migManager"] == {"enabled": False}
    assert values["validator"]["cuda"]["env"] == [{"name": "WITH_WORKLOAD", "value": "false"}]
    drivers = [driver["spec"] for driver in output.all("drivers.yaml")]
    assert [(d["nodeSelector"], d["version"]) for d in drivers] == [
        ({"gpubake/pool": "infer"}, NEW),
        ({"gpubake/pool": "legacy"}, OLD),
        ({"gpubake/pool": "train"}, NEW),
    ]
    assert {(d["repository"], d["image"], *d["imagePullSecrets"]) for d in drivers} == {
        ("mirror.example:5000/a/b", "driver", "in")
    }


def test_a_new_driver_changes_only_the_version_of_its_pools_object():
    before = Output("gpu-operator", T4_POOL, A100_POOL).all("drivers.yaml")
    changed = Output("gpu-operator", T4_POOL | {"driver": "535"}, A100_POOL)
    before[0]["spec"]["version"] = MIDDLE
    assert changed.all("drivers.yaml") == before
    assert changed.nodes["infer"]["labels"]["gpubake/driver"] == MIDDLE


def test_a_pools_object_has_a_name_of_its_own_that_fits_in_a_label():
    # The operator labels each node with that name.
    names = ("x" * 40, NEW.replace(".", "-"))
    pools = [T4_POOL | {"name": name} for name in names]
    (of_version,) = Output("gpu-operator", *pools, gpu_operator=None).all("drivers.yaml")
    for driver in Output("gpu-operator", *pools).all("drivers.yaml"):
        assert len(driver["metadata"]["name"]) <= 63
        assert driver["metadata"]["name"] != of_version["metadata"]["name"]


@pytest.mark.parametrize(
    ("settings", "warns"), [(None, True), ({}, True), ({"drivers": "Per-Version"}, False)]
)
def test_a_file_that_does_not_ask_for_objects_per_pool_keeps_those_per_version(settings, warns):
    output = Output("gpu-operator", T4_POOL, K80_POOL, A100_POOL, gpu_operator=settings)
    assert {
        driver["metadata"]["name"]: driver["spec"]["nodeSelector"]
        for driver in output.all("drivers.yaml")
    } == {
        "gpubake-470-256-02": {"gpubake/driver": OLD},
        "gpubake-550-163-01": {"gpubake/driver": NEW},
    }
    assert ("drivers: per-pool" in output.warnings) == warns


def test_the_operator_needs_a_registry():
    with pytest.raises(InputError, match="names no registry"):
        Output("gpu-operator", T4_POOL, source=source_of(repository=None))
    unpublished = manifest_of(Release(serial=None).built("13.3.0", NEW))
    assert (
        "not published" in Output("gpu-operator", T4_POOL, source=source_of(unpublished)).warnings
    )


def test_each_nodes_labels_lead_to_its_layout_and_its_slices():
    some = [{"gpus": "0,2", "layout": {"3g.20gb": 2}}]
    output = Output(
        "gpu-operator",
        A100_POOL | {"mig": "all-1g.10gb"},
        H100_POOL | {"mig": "all-1g.10gb"},
        A100_POOL | {"name": "some", "mig": some, "time_slices": 2},
        T4_POOL | {"time_slices": 2, "resource": f"{GPU}.shared"},
    )
    values = output.one("values.yaml")
    layouts = yaml.safe_load(values["migManager"]["config"]["data"]["config.yaml"])["mig-configs"]

    def layout(pool):
        return layouts[output.nodes[pool]["labels"]["nvidia.com/mig.config"]]

    def slicing(pool):
        name = output.nodes[pool]["labels"]["nvidia.com/device-plugin.config"]
        config = yaml.safe_load(values["devicePlugin"]["config"]["data"][name])
        found = config["sharing"]["timeSlicing"]
        return found["renameByDefault"], {r["name"]: r["replicas"] for r in found["resources"]}

    assert [(entry["device-filter"], entry["mig-devices"]) for entry in layout("train")] == [
        (["0x20B010DE"], {"1g.10gb": 4}),
        (["0x233010DE"], {"1g.10gb": 7}),
    ]
    assert layout("some") == [
        {"devices": [0, 2], "mig-enabled": True, "mig-devices": {"3g.20gb": 2}},
        {"devices": [1, 3, 4, 5, 6, 7], "mig-enabled": False},
    ]
    assert layouts[values["migManager"]["config"]["default"]][0]["mig-enabled"] is False
    assert slicing("some") == (False, {GPU: 2, "nvidia.com/mig-3g.20gb": 2})
    assert slicing("infer") == (True, {GPU: 2})


def test_prometheus_is_given_the_labels_that_it_selects_on():
    output = Output("gpu-operator", T4_POOL, namespace="gpu", prometheus_labels="Team=ML")
    monitor = output.one("values.yaml")["dcgmExporter"]["serviceMonitor"]
    rule = output.one("alerts.yaml")["metadata"]
    assert monitor["enabled"] is True
    assert monitor["additionalLabels"] == {"Team": "ML"}
    assert rule["namespace"] == "gpu"
    assert rule["labels"]["Team"] == "ML"
    assert json.loads(*output.one("dashboard.yaml")["data"].values())["panels"]


def test_an_instance_group():
    output = Output("kops", T4_POOL | {"min": 1, "time_slices": 2}, zones="EU-west-1b")
    group = output.one("instancegroups.yaml")
    spec = group["spec"]
    assert group["metadata"]["labels"]["kops.k8s.io/cluster"] == "gpu.example.com"
    assert spec["image"] == ami("13.3.0", "aws-kops", "eu-west-1")
    assert spec["minSize"] == 1
    assert spec["maxSize"] == 4
    assert spec["subnets"] == ["eu-west-1b"]
    assert spec["nodeLabels"] == output.nodes["infer"]["labels"]
    assert spec["taints"] == [TAINT]
    assert spec["cloudLabels"] == {f"{TEMPLATE}/resources/{GPU}": "2"}


@pytest.mark.parametrize(
    ("consumer", "pool", "settings", "message"),
    [
        ("kops", {}, {"cluster": None}, "Set `cluster`"),
        ("kops", {}, {"zones": None}, "is in several regions"),
        ("kops", {}, {"zones": "us-east-1"}, "us-east-1 is not a zone of AWS, such as us-east-1a"),
        ("kops", {}, {"region": "eu-west-1"}, "zone us-east-1a is not in region eu-west-1"),
        ("kops", {}, {"zones": "us-west-2-lax-1a"}, "has no AMI in us-west-2; it is in eu-west-1"),
        ("karpenter", {}, {"karpenter": None}, "aws-site joins only if.*`join_script`"),
        ("karpenter", {}, {"karpenter": {"join_script": "join.sh"}}, "the nodes' identity"),
        ("karpenter", {}, {"karpenter": {"role": "r", "join_script": "gone"}}, "cannot find"),
        ("karpenter", {}, {"karpenter": {"role": "r", "join_script": "pools.yaml"}}, "#!/bin/sh"),
        ("karpenter", {}, {"karpenter": {"role": "r", "instance_profile": "p"}}, "either"),
        ("cluster-autoscaler", {}, {"provider": "gardener"}, "takes no tags"),
        ("device-plugin", A100_POOL | {"mig": "1g.5gb"}, {}, "nothing would set its MIG"),
        ("device-plugin", {}, {"autodriver": {"registry_auth_file": "join.sh"}}, "user:password"),
    ],
)
def test_what_a_consumer_cannot_take(consumer, pool, settings, message):
    with pytest.raises(GpubakeError, match=message):
        Output(consumer, T4_POOL | pool, **settings)


def test_a_node_pool_and_its_class():
    output = Output("karpenter", A100_POOL | {"min": 1, "driver": 535})
    node_class, node_pool = output.one("nodeclasses.yaml"), output.one("nodepools.yaml")["spec"]
    assert node_class["spec"]["amiSelectorTerms"] == [{"id": ami("13.3.0", "aws-site")}]
    node = node_pool["template"]
    assert node["spec"]["nodeClassRef"]["name"] == node_class["metadata"]["name"]
    assert node["metadata"]["labels"]["gpubake/driver"] == MIDDLE
    values = [value for term in node["spec"]["requirements"] for value in term["values"]]
    assert values == ["p4d.24xlarge", "on-demand", "us-east-1a"]
    assert node_pool["limits"] == {"nodes": 2, GPU: 16}
    assert "`min` has no effect" in output.warnings


def test_the_join_script_arrives_whole_and_is_told_the_labels_and_taints(tmp_path):
    script = (
        """#!/bin/sh\n  \n#: 'é" {{ a }} \t\n---\necho $GPUBAKE_NODE_LABELS $GPUBAKE_NODE_TAINTS"""
    )
    (tmp_path / "join.sh").write_bytes(b"\xef\xbb\xbf" + script.replace("\n", "\r\n").encode())
    output = Output("karpenter", T4_POOL, folder=tmp_path)
    user_data = output.one("nodeclasses.yaml")["spec"]["userData"]
    config = yaml.safe_load(user_data)
    (file,), (command,) = config["write_files"], config["runcmd"]
    assert user_data.splitlines()[0] == "#cloud-config"
    assert file["content"] == script
    assert command.pop() == file["path"]

    (tmp_path / "join").write_text(file["content"])
    (tmp_path / "join").chmod(int(file["permissions"], 8))
    done = subprocess.run([*command, tmp_path / "join"], capture_output=True, text=True)
    labels, taints = done.stdout.split()
    assert dict(pair.split("=") for pair in labels.split(",")) == output.nodes["infer"]["labels"]
    assert taints == f"{TAINT},karpenter.sh/unregistered:NoExecute"


def test_a_join_script_that_cannot_work_is_told(tmp_path):
    write(tmp_path, {"join.sh": "#!/bin/sh\n"})
    assert "--register-with-taints" in Output("karpenter", T4_POOL, folder=tmp_path).warnings
    write(tmp_path, {"join.sh": f"#!/bin/sh\n#{os.urandom(8200).hex()}\n"})
    with pytest.raises(InputError, match="EC2 takes 16384"):
        Output("karpenter", T4_POOL, folder=tmp_path)


@pytest.mark.parametrize(
    ("provider", "place", "entries"),
    [
        (
            "aws",
            "tags",
            {
                f"{TEMPLATE}/label/gpubake/driver": NEW,
                f"{TEMPLATE}/label/k8s.amazonaws.com/accelerator": "nvidia-tesla-a100",
                f"{TEMPLATE}/taint/{GPU}": "present:NoSchedule",
                f"{TEMPLATE}/resources/{GPU}": "56",
            },
        ),
        (
            "azure",
            "tags",
            {"k8s.io_cluster-autoscaler_node-template_resources_nvidia.com_gpu": "56"},
        ),
        ("alibaba", "tags", {"aliyun.accelerator/nvidia_name": "nvidia-tesla-a100"}),
        (
            "cluster-api",
            "annotations",
            {
                "capacity.cluster-autoscaler.kubernetes.io/gpu-count": "56",
                "capacity.cluster-autoscaler.kubernetes.io/taints": TAINT,
                "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size": "2",
            },
        ),
        (
            "gce",
            "kube-env",
            {
                "AUTOSCALER_ENV_VARS": f"node_labels=gpubake/pool=train,gpubake/driver={NEW},"
                "cloud.google.com/gke-accelerator=nvidia-tesla-a100,"
                f"nvidia.com/mig.config=all-1g.5gb;node_taints={TAINT};extended_resources={GPU}=56"
            },
        ),
    ],
)
def test_an_empty_group_is_described_to_the_autoscaler(provider, place, entries):
    output = Output("cluster-autoscaler", A100_POOL | {"mig": "1g.5gb"}, provider=provider)
    assert entries.items() <= output.one("tags.yaml")["train"][place].items()


def test_nodes_that_pick_their_driver_get_one_user_data_from_every_consumer():
    pool, source = T4_POOL | {"driver": 535, "time_slices": 2}, source_of(channel="preview")
    with_kops = Output("device-plugin kops", pool, source=source)
    user_data = with_kops.files["user-data-infer.cfg"]
    (file,) = yaml.safe_load(user_data)["write_files"]
    assert json.loads(file["content"]) == {
        "manifest": "https://store.example/gpu",
        "public_keys": ["a key"],
        "channel": "preview",
        "registry": REGISTRY,
        "driver": "535",
    }
    (part,) = with_kops.one("instancegroups.yaml")["spec"]["additionalUserData"]
    assert part["content"] == user_data
    node_class = Output("device-plugin karpenter", pool, source=source).one("nodeclasses.yaml")
    assert file in yaml.safe_load(node_class["spec"]["userData"])["write_files"]

    values, labels = with_kops.one("values.yaml"), with_kops.nodes["infer"]["labels"]
    assert "gpubake/driver" not in labels
    assert labels["nvidia.com/device-plugin.config"] in values["config"]["map"]
    assert values["runtimeClassName"] == with_kops.one("runtimeclass.yaml")["metadata"]["name"]


@pytest.mark.parametrize(
    ("lacking", "message"),
    [
        ({"public_keys": ()}, "--public-key"),
        ({"url": None}, "`autodriver`"),
        ({"url": "https://store.example/history/3.dsse.json"}, "address of a store"),
        ({"url": "https://store.example/gpu?token=1"}, "takes no query"),
    ],
)
def test_such_nodes_need_a_key_and_an_address(lacking, message):
    with pytest.raises(InputError, match=message):
        Output("device-plugin", T4_POOL, source=source_of(**lacking))


def test_the_kops_feature_makes_usr_writable_and_swaps_the_time_service(here):
    project = project_of(here, f"{MATRIX}flavors: [aws-kops, aws-gardener]\n")
    for flavor, is_kops in (("aws-kops", True), ("aws-gardener", False)):
        features = project.flavors[flavor]
        mounts = [
            partition.mount
            for partition in parse_fstab(*fstab_of(features), architecture_of("amd64"))
        ]
        clocks = {"chrony", "systemd-timesyncd"} & set(packages_of(features, "amd64"))
        assert ("/usr" in mounts) == (not is_kops)
        assert len(clocks) == 1
        assert ("chrony" in clocks) == is_kops


def test_a_stock_pool_is_told_that_a_pod_can_take_every_gpu():
    stock = manifest_of(Release().stock("13.2.0", NEW, os_tag="debian13"))
    made = Output("gpu-operator", T4_POOL, source=source_of(stock))
    assert "a pod can take every GPU" in made.warnings
    # Pods may rely on the default.
    assert "env" not in made.one("values.yaml")["toolkit"]
    assert "every GPU" not in Output("gpu-operator", T4_POOL).warnings
