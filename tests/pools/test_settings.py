"""A pool's own settings: each reaches the consumers that have a place for it, or is refused."""

import json
import random

import pytest
import yaml

from pipeline.audit.requested_driver import by_labels
from pipeline.errors import InputError
from pipeline.pools.cluster import UnservedError
from pipeline.pools.patching import merged_values
from pipeline.pools.pools_file import LoadedPoolsFile
from tests.support import clusters
from tests.support.clusters import A100_POOL, CURRENT, T4_POOL, TEAM_POOL, TRAINING_POOL, Output
from tests.support.fleets import NEW

MAKERS = ("gardener", "kops", "karpenter", "eks", "cluster-api", "kubeadm", "terraform")
NOT_OF_THE_MAKER = ("nodes.yaml", "test-pods.yaml", "efa-values.yaml")
RESERVED = {"capacity": "reserved", "reservation": "cr-0123456789abcdef0"}
# Each setting with a text that it leaves in the files, and the consumers that refuse it.
SETTINGS = [
    ({"labels": {"Team": "Research"}}, "Research", ()),
    ({"taints": "dedicated=research:NoSchedule"}, "dedicated", ()),
    ({"machine": ["g4dn.xlarge", "g4dn.2xlarge"]}, "g4dn.2xlarge", ("gardener", "cluster-api")),
    ({"volume_gib": 777}, "777", ("kubeadm",)),
    ({"capacity": "spot"}, "spot", ("kubeadm",)),
    (RESERVED, "cr-0123456789abcdef0", ("kops", "kubeadm")),
    ({"placement_group": "racks"}, "racks", ("gardener", "kops", "kubeadm")),
    ({"placement_group": "pg-0123abcd"}, "pg-0123abcd", ("cluster-api", "kops", "kubeadm")),
    ({"max_surge": "37%"}, "37%", ("karpenter", "eks", "kubeadm")),
    ({"max_unavailable": 97}, "97", ("kubeadm",)),
    ({"efa": True, "machine": "p5.48xlarge"}, "efa.present", ("kops",)),
    ({"local_disks": "raid0"}, "raid0", ("gardener", "kops")),
]


def text_of(output):
    return "\n".join(text for name, text in output.files.items() if name not in NOT_OF_THE_MAKER)


def refusal(run, *arguments, **settings):
    with pytest.raises((InputError, UnservedError)) as refused:
        run(*arguments, **settings)
    return "\n".join(refused.value.lines())


@pytest.mark.parametrize("consumer", MAKERS)
def test_a_setting_reaches_the_consumer_or_is_refused_by_name(trained, consumer):
    plain = text_of(trained(consumer, T4_POOL)).lower()
    for setting, trace, refusing in SETTINGS:
        key = next(iter(setting))
        if consumer in refusing:
            told = refusal(trained, consumer, T4_POOL | setting)
            assert told.startswith("pools.yaml:"), setting
            assert "pool infer: " in told
        elif (consumer, key) != ("kubeadm", "machine"):
            written = text_of(trained(consumer, T4_POOL | setting)).lower()
            assert written.count(trace.lower()) > plain.count(trace.lower()), setting


def test_a_file_as_typed_gives_the_same_pool(tmp_path):
    def pool_in(text):
        (tmp_path / "pools.yaml").write_text(f"\ufeffschema: 1\r\npools:\r\n- {text}\r\n")
        return LoadedPoolsFile.read(tmp_path / "pools.yaml").file.pools[0]

    clean = pool_in(
        "{name: a, machine: [g5.xlarge, g6.xlarge], max: 1, labels: {Team: '1.10', b: ''}, "
        "taints: ['a=b:NoSchedule', 'c:NoExecute'], capacity: on-demand, max_surge: 25%}"
    )
    typed = pool_in(
        "Name: a\r\n  machine: g5.xlarge, g6.xlarge\r\n  max: 1\r\n  Labels:\r\n    Team: 1.10\r\n"
        "    b:\r\n  taints: a=b:noschedule, c=:NO_EXECUTE\r\n  capacity: ON_DEMAND\r\n"
        "  max_surge: 25 %\r\n  patch:\r\n"
    )
    assert typed == clean
    assert clean.labels == {"Team": "1.10", "b": ""}
    assert pool_in("{name: a, machine: b, max: 1, labels: [Team=1.10, b=]}").labels == clean.labels
    patch = "{Karpenter: {nodepool: {Spec: [10, '10', 007, 0.5, true, 'true', no, {a: null}]}}}"
    assert pool_in(f"{{name: a, machine: b, max: 1, patch: {patch}}}").patch == {
        "karpenter": {
            "NodePool": {"Spec": [10, "10", "007", "0.5", True, "true", "no", {"a": None}]}
        }
    }


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"labels": {"gpubake/pool": "b"}}, "is reserved"),
        ({"labels": {"node-role.kubernetes.io/gpu": ""}}, "is reserved"),
        ({"labels": {"nvidia.com/mig.config": "a"}}, "use the pool's `mig`"),
        ({"labels": {"a": "$(id),b=c"}}, "the value of 'a' must be"),
        ({"labels": {"a b": "c"}}, "is not the key of a label"),
        ({"labels": {"a": ["b"]}}, "the value of 'a' must be"),
        ({"taints": "a=b"}, "write a=b:NoSchedule"),
        ({"taints": "a=b:Never"}, "must be one of NoSchedule"),
        ({"taints": ["a:NoSchedule", "a:NoExecute"]}, "a is given twice"),
        ({"taints": "nvidia.com/gpu:NoSchedule"}, "already"),
        ({"capacity": "block"}, "name its `reservation`"),
        ({"reservation": "cr-0123456789abcdef0"}, "set `capacity`"),
        (RESERVED | {"zones": ["us-east-1a", "us-east-1b"]}, "works within one zone"),
        (RESERVED | {"machine": ["g5.xlarge", "g6.xlarge"]}, "for one machine type"),
        ({"machine": ["g5.xlarge", "g5.12xlarge"]}, "differ in their number of GPUs"),
        ({"machine": ["p4d.24xlarge", "p5.48xlarge"], "mig": "all-1g.10gb"}, "different GPUs"),
        ({"machine": ["p4d.24xlarge", "p5.48xlarge"], "efa": True}, "different numbers of EFAs"),
        ({"max_unavailable": 0}, "would never replace or remove a node"),
        ({"driver_pod": {"wait_minutes": 5}}, "name them"),
        ({"max_surge": 0}, "no node could be replaced"),
        ({"max_unavailable": "101%"}, "is not a number of nodes"),
        ({"efa": True}, "g4dn.xlarge has no EFA"),
        ({"target_os": "13.1.0"}, "which its `os` does not list"),
        ({"module_parameters": {"nvidia": "NVreg_EnableGpuFirmware=0"}}, "`modules: proprietary`"),
        ({"mps": 2, "time_slices": 2}, "excludes"),
        ({"mps": 17, "machine": "p2.xlarge"}, "at most 16 clients"),
        ({"mig": "all-enabled"}, "makes no device"),
        ({"patch": {"karpentr": {}}}, "Did you mean 'karpenter'"),
        ({"patch": {"karpenter": {"spec": {}}}}, "is not an object of karpenter"),
        ({"patch": {"karpenter": {"NodePool": "a"}}}, "takes keys and values"),
    ],
)
def test_a_mistake_is_named(trained, settings, words):
    assert words in refusal(trained, "karpenter", T4_POOL | settings)


def test_every_pod_that_a_node_needs_tolerates_its_taints(trained):
    pool = TEAM_POOL | {"machine": "g5.8xlarge", "efa": True, "driver_pod": {"tolerations": "cni"}}
    output = trained("gpu-operator", pool)
    values = output.one("values.yaml")
    for tolerations in (
        values["daemonsets"]["tolerations"],
        values["node-feature-discovery"]["worker"]["tolerations"],
        output.one("drivers.yaml")["spec"]["tolerations"],
        output.one("efa-values.yaml")["tolerations"],
        output.one("test-pods.yaml")["spec"]["tolerations"],
    ):
        assert {"dedicated", "example.com/slow", "cni"} <= {each["key"] for each in tolerations}
    plugin = Output("device-plugin", TEAM_POOL).one("values.yaml")
    assert len(plugin["tolerations"]) == 3


def test_a_label_or_a_taint_with_no_value(trained):
    assert "without a value" in refusal(trained, "eks", T4_POOL | {"labels": {"a": ""}})
    pool = T4_POOL | {"taints": [{"key": "slow", "effect": "NoSchedule"}]}
    spec = trained("kops", pool).one("instancegroups.yaml")["spec"]
    assert spec["taints"][1] == "slow:NoSchedule"
    assert (
        spec["cloudLabels"]["k8s.io/cluster-autoscaler/node-template/taint/slow"] == ":NoSchedule"
    )


def test_a_pool_goes_back_to_an_older_os_version_while_both_run(trained):
    pool = T4_POOL | {"os": ["13.1.0", "13.3.0"], "target_os": "13.1.0"}
    output = trained("gardener", pool)
    assert output.nodes["infer"]["os_version"] == "13.1.0"
    assert list(output.nodes["infer"]["earlier_installers"]) == ["13.3.0"]
    (image,) = output.one("cloudprofile.part.yaml")["spec"]["machineImages"]
    assert [each["version"] for each in image["versions"]] == ["13.3.0", "13.1.0"]


def test_only_an_image_that_has_it_serves_efa_or_local_disks(trained):
    for setting in ({"efa": True}, {"local_disks": "raid0"}):
        pool = A100_POOL | setting
        assert "needs an image that has it" in refusal(trained, "eks", pool, flavor="aws-eks")
        nodes = trained("eks", T4_POOL, pool | {"flavor": "aws-eks-efa"}, flavor="aws-eks").nodes
        assert ["-efa-" in each["image"] for each in nodes.values()] == [False, True]
    assert "no efa module" in trained("eks", A100_POOL, flavor="aws-eks").warnings
    assert "no efa module" not in (told := trained("eks", A100_POOL).warnings)
    assert "set `efa: true`" in told


def test_a_training_pool_gets_an_adapter_on_each_card(trained):
    output = trained("karpenter cluster-autoscaler", TRAINING_POOL)
    interfaces = [
        tuple(each.values()) for each in output.one("nodeclasses.yaml")["spec"]["networkInterfaces"]
    ]
    assert interfaces == [
        (0, 0, "interface"),
        (0, 1, "efa-only"),
        *((card, 0, "efa-only") for card in range(1, 32)),
    ]
    assert 'resources/vpc.amazonaws.com/efa: "32"' in output.files["tags.yaml"]
    assert "stalls if the reservation is full" in output.warnings
    assert "attaches one EFA" in trained("cluster-api", A100_POOL | {"efa": True}).warnings


def test_the_module_type_that_is_asked_for_is_the_one_that_is_judged(trained):
    volta = {"name": "old", "machine": "p3dn.24xlarge", "max": 1}
    assert "without the proprietary" in refusal(
        trained, "gpu-operator", volta | {"modules": "open"}
    )
    mixed = volta | {"machine": ["p3dn.24xlarge", "p4d.24xlarge"], "driver": 580}
    assert "Set `modules: proprietary`" in refusal(trained, "gpu-operator", mixed)
    output = trained("gpu-operator", mixed | {"modules": "proprietary"})
    assert output.one("drivers.yaml")["spec"]["kernelModuleType"] == "proprietary"
    assert output.nodes["old"]["labels"]["k8s.amazonaws.com/accelerator"] == "nvidia-mixed"


def test_with_an_object_for_each_version_a_pools_settings_leave_the_others_alone():
    own = A100_POOL | {"module_parameters": {"nvidia-uvm": "uvm_disable_hmm=1"}}
    (before,) = Output("gpu-operator", T4_POOL, A100_POOL, gpu_operator=None).all("drivers.yaml")
    output = Output("gpu-operator", T4_POOL, own, gpu_operator=None)
    plain, config, driver = output.all("drivers.yaml")
    assert plain == before
    as_usual = T4_POOL | {"driver_pod": {"parallel": 1}}
    assert Output("gpu-operator", as_usual, gpu_operator=None).all("drivers.yaml") == [before]
    assert driver["spec"]["kernelModuleConfig"] == {"name": config["metadata"]["name"]}
    labels = output.nodes["train"]["labels"]
    assert driver["spec"]["nodeSelector"].items() <= labels.items()
    assert not plain["spec"]["nodeSelector"].items() <= labels.items()
    assert by_labels(labels, None).version == NEW


def test_the_extension_takes_module_settings_and_refuses_what_it_lacks():
    settings = {"gardener": {"extension": "gpubake"}}
    pool = T4_POOL | {"modules": "open", "module_parameters": {"nvidia": "A=1"}}
    (entry,) = Output("gardener", pool, **settings).one("shoot.part.yaml")["spec"]["extensions"]
    assert entry["providerConfig"]["pools"] == [
        {"name": "infer", "modules": "open", "moduleParameters": {"nvidia": ["A=1"]}}
    ]
    for more in ({"mps": 2}, {"driver_pod": {"parallel": 2}}):
        assert "has no place for" in refusal(Output, "gardener", T4_POOL | more, **settings)
    assert "no place for `modules`" in refusal(Output, "device-plugin", pool)


def test_a_patch_is_merged_and_renames_a_template(trained):
    node_pool = {"spec": {"disruption": {"consolidateAfter": "1h"}, "limits": None}}
    machine = {"spec": {"template": {"spec": {"sshKeyName": "admin"}}}}
    patch = {"karpenter": {"NodePool": node_pool}, "cluster-api": {"AWSMachineTemplate": machine}}
    spec = trained("karpenter", T4_POOL | {"patch": patch}).one("nodepools.yaml")["spec"]
    assert spec["disruption"] == {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1h"}
    assert "limits" not in spec
    before, _, _ = trained("cluster-api", T4_POOL).all("machinedeployments.yaml")
    after, _, deployment = trained("cluster-api", T4_POOL | {"patch": patch}).all(
        "machinedeployments.yaml"
    )
    name = deployment["spec"]["template"]["spec"]["infrastructureRef"]["name"]
    assert before["metadata"]["name"] != after["metadata"]["name"] == name


@pytest.mark.parametrize(
    ("consumer", "kind", "patch"),
    [
        ("karpenter", "EC2NodeClass", {"spec": {"amiSelectorTerms": [{"alias": "al2023@latest"}]}}),
        ("karpenter", "EC2NodeClass", {"spec": None}),
        ("karpenter", "EC2NodeClass", {"spec": {"networkInterfaces": []}}),
        ("karpenter", "NodePool", {"metadata": {"name": "other"}}),
        ("karpenter", "NodePool", {"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}}),
        ("gpu-operator", "NVIDIADriver", {"spec": {"version": "535"}}),
        ("gpu-operator", "NVIDIADriver", {"spec": {"useOpenKernelModules": "true"}}),
        ("gpu-operator", "NVIDIADriver", {"spec": {"gdrcopy": {"enabled": "true"}}}),
        ("gpu-operator", "NVIDIADriver", {"metadata": {"labels": None}}),
        ("gardener", "Worker", {"machine": {"image": {"version": "1"}}}),
        ("gardener", "Worker", {"Machine": {"type": "m5.large"}}),
        ("eks", "LaunchTemplate", {"Properties": {"LaunchTemplateData": {"ImageId": "ami-1"}}}),
        ("eks", "NodeGroup", {"Properties": {"InstanceTypes": ["p2.xlarge"]}}),
    ],
)
def test_a_patch_cannot_undo_the_fit(trained, consumer, kind, patch):
    pool = TRAINING_POOL | {"patch": {consumer: {kind: patch}}}
    assert "which gpubake has chosen to fit" in refusal(trained, consumer, pool)


def test_a_merge_changes_nothing_twice_and_leaves_its_inputs_alone():
    chance = random.Random(7)

    def tree(depth):
        if not depth or chance.random() < 0.3:
            return chance.choice([None, 1, "a", [1], []])
        return {key: tree(depth - 1) for key in chance.sample("abc", chance.randint(0, 3))}

    for _ in range(300):
        content, patch = tree(3), tree(3)
        saved = json.dumps([content, patch])
        once = merged_values(content, patch)
        assert merged_values(once, patch) == once
        assert json.dumps([content, patch]) == saved


def test_mps_and_a_profile_with_media_engines():
    pools = (T4_POOL | {"mps": 4}, A100_POOL | {"mig": "all-1g.5gb.me"})
    assert "strategy is mixed" in refusal(Output, "gpu-operator", *pools, mig_strategy="mixed")
    mixed = Output("gpu-operator", pools[1], mig_strategy="mixed")
    assert mixed.nodes["train"]["resources"] == {"nvidia.com/mig-1g.5gb.me": 8}
    output = Output("gpu-operator", *pools)
    assert output.nodes["infer"]["resources"] == {"nvidia.com/gpu": 4}
    name = output.nodes["infer"]["labels"]["nvidia.com/device-plugin.config"]
    config = yaml.safe_load(output.one("values.yaml")["devicePlugin"]["config"]["data"][name])
    assert config["sharing"]["mps"]["resources"] == [{"name": "nvidia.com/gpu", "replicas": 4}]
    assert "do not fit" in refusal(Output, "gpu-operator", A100_POOL | {"mig": {"1g.5gb+me": 2}})
    assert "has MPS only if" in Output("gpu-operator", pools[0] | {"driver": 535}).warnings


def test_dra_takes_only_what_it_can_run_on(trained):
    output = trained("cluster-api dra", T4_POOL)
    assert output.nodes["infer"]["driver"] == CURRENT
    assert not any("accelerator" in key for key in output.nodes["infer"]["labels"])
    assert "dra-driver: gpu.nvidia.com" in output.files["machinedeployments.yaml"]
    assert "older than the branch 565" in refusal(trained, "dra", T4_POOL | {"driver": 550})
    assert "no place for `time_slices`" in refusal(trained, "dra", T4_POOL | {"time_slices": 2})
    for version in ("1.33", None):
        told = refusal(trained, "gardener dra", T4_POOL, kubernetes=version)
        assert "needs Kubernetes 1.34.2 or later" in told


def test_terraform_gets_the_same_keys_for_every_pool(trained):
    text = trained("terraform", TEAM_POOL, TRAINING_POOL).files["gpubake.auto.tfvars.json"]
    infer, train = json.loads(text)["gpubake_pools"].values()
    assert list(infer) == list(train)
    assert infer["ami"] == clusters.ami("13.3.0", "aws-eks-efa-k8s134")
    assert {tuple(sorted(taint)) for taint in infer["taints"]} == {("effect", "key", "value")}
    assert "kind: NodeConfig" in infer["user_data"]
    assert len(train["network_interfaces"]) == 33


def test_check_finds_drift_and_writes_nothing(gpubake, tmp_path):
    (tmp_path / "manifest.json").write_text(clusters.everything().render())
    (tmp_path / "pools.yaml").write_text(json.dumps({"schema": 1, "pools": [T4_POOL]}))
    command = ("pools", "--for=gpu-operator", f"--manifest={tmp_path}/manifest.json", "--json")
    command += (f"--pools={tmp_path}/pools.yaml", f"--out={tmp_path}/out")

    def drift():
        done = gpubake(*command, "--check")
        found = {
            path.rpartition("/")[2]: fault for path, fault in json.loads(done.out)["drift"].items()
        }
        assert done.code == (1 if found else 0)
        return found

    assert set(drift().values()) == {"missing"}
    assert not (tmp_path / "out").exists()
    assert gpubake(*command).code == 0
    folder = tmp_path / "out/pools/gpu-operator"
    (folder / "values.yaml").write_text((folder / "values.yaml").read_text(), newline="\r\n")
    assert drift() == {}
    (folder / "drivers.yaml").write_text("edited")
    (folder / "mine.yaml").touch()
    assert drift() == {"drivers.yaml": "changed", "mine.yaml": "extra"}
