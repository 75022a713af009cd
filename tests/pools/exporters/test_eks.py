"""The outputs with which a node joins EKS: Karpenter's, and managed node groups."""

import base64
import email
import json
import subprocess

import pytest
import yaml
from botocore.session import get_session
from botocore.validate import validate_parameters

from pipeline.errors import InputError
from tests.support import tools
from tests.support.clusters import EKS, T4_POOL, TEAM_POOL, TRAINING_POOL, ami
from tests.support.files import write
from tests.support.joining import AUTODRIVER, ODD_LOGIN, TAINT, as_flag, login_in


def parts_of(text):
    """The YAML documents of MIME user data, by content type."""
    assert text.startswith("MIME-Version: 1.0\n")
    assert text.isascii()
    message = email.message_from_string(text)
    assert not message.defects
    return {p.get_content_type(): yaml.safe_load(p.get_payload()) for p in message.get_payload()}


def test_karpenter_on_eks_writes_the_node_config_itself(written):
    spec = written("karpenter gpu-operator", flavor="aws-eks").one("nodeclasses.yaml")["spec"]
    assert spec["amiFamily"] == "AL2023"
    assert spec["amiSelectorTerms"] == [{"id": ami("13.3.0", "aws-eks-k8s134")}]
    assert "userData" not in spec

    output = written("karpenter device-plugin", eks=EKS, **AUTODRIVER)
    parts = parts_of(output.one("nodeclasses.yaml")["spec"]["userData"])
    assert list(parts) == ["text/cloud-config"]
    assert login_in(*parts["text/cloud-config"]["write_files"]) == ODD_LOGIN
    assert output.exports["karpenter"].is_secret


def resources_of(output, pool="infer"):
    resources = output.one(f"nodegroup-{pool}.yaml")["Resources"]
    launch = resources["LaunchTemplate"]["Properties"]["LaunchTemplateData"]
    return launch, resources["NodeGroup"]["Properties"]


def test_a_managed_node_group_gets_the_whole_node_config(written, tmp_path):
    pool = T4_POOL | {"min": 1, "time_slices": 2}
    output = written("eks device-plugin", pool, eks=EKS, **AUTODRIVER)
    launch, group = resources_of(output)
    labels = output.nodes["infer"]["labels"]
    parts = parts_of(launch["UserData"]["Fn::Base64"])
    assert parts["application/node.eks.aws"]["spec"] == {
        "cluster": {
            "name": "gpu",
            "apiServerEndpoint": "https://abc.gr7.us-east-1.eks.example",
            "certificateAuthority": base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode(),
            "cidr": "10.100.0.0/16",
        },
        "kubelet": {
            "config": {"registerWithTaints": [TAINT]},
            "flags": [f"--node-labels={as_flag(labels)}"],
        },
    }
    assert login_in(*parts["text/cloud-config"]["write_files"]) == ODD_LOGIN
    assert output.exports["eks"].is_secret
    assert launch["ImageId"] == ami("13.3.0", "aws-eks-autodriver-k8s134")
    assert group["Labels"] == labels
    assert group["ScalingConfig"] == {"MinSize": 1, "DesiredSize": 1, "MaxSize": 4}
    assert list(group["Tags"].values()) == ["2"]


def test_a_new_driver_and_image_change_only_the_launch_template(written):
    old_pool = T4_POOL | {"driver": "535", "os": "13.2.0"}
    old_launch, old_group = resources_of(written("eks", old_pool, eks=EKS))
    launch, group = resources_of(written("eks", eks=EKS))
    assert group == old_group
    assert "gpubake/driver=535" in old_launch["UserData"]["Fn::Base64"]
    assert "gpubake/driver=550" in launch["UserData"]["Fn::Base64"]


@pytest.mark.parametrize("settings", [None, {"drivers": "per-version"}])
def test_the_group_keeps_a_label_that_selects_the_driver(written, settings):
    _, group = resources_of(written("eks", eks=EKS, gpu_operator=settings))
    assert "gpubake/driver" in group["Labels"]


def test_a_label_that_is_too_long_for_eks_is_refused(written):
    limit = get_session().get_service_model("eks").shape_for("labelKey").metadata["max"]
    key = "example.com/".ljust(limit, "a")
    assert key in resources_of(written("eks", eks=EKS, accelerator_label=key))[1]["Labels"]
    with pytest.raises(InputError, match=f"up to {limit} characters"):
        written("eks", eks=EKS, accelerator_label=f"{key}a")


SPOT_POOL = TEAM_POOL | {"machine": ["g4dn.xlarge", "g5.xlarge"], "capacity": "spot"}
POOLS = [T4_POOL, SPOT_POOL | {"max_surge": 0, "max_unavailable": "25%"}, TRAINING_POOL]


@pytest.mark.parametrize("pool", POOLS)
def test_the_node_group_is_one_that_aws_s_apis_take(trained, pool):
    """CloudFormation passes these properties on, to EKS with their first letters in lower case."""

    def for_eks(value):
        if isinstance(value, dict):
            return {key[0].lower() + key[1:]: for_eks(item) for key, item in value.items()}
        return list(map(for_eks, value)) if isinstance(value, list) else value

    def input_of(service, operation):
        return get_session().get_service_model(service).operation_model(operation).input_shape

    launch, group = resources_of(trained("eks", pool), pool["name"])
    for interface in launch.get("NetworkInterfaces", ()):
        interface["Groups"] = ["sg-1"]
    launch["UserData"] = base64.b64encode(launch["UserData"]["Fn::Base64"].encode()).decode()
    request = {"LaunchTemplateName": "infer", "LaunchTemplateData": launch}
    validate_parameters(request, input_of("ec2", "CreateLaunchTemplate"))

    group |= {"NodeRole": "arn", "Subnets": ["subnet"], "LaunchTemplate": {"Id": "lt"}}
    shape = input_of("eks", "CreateNodegroup")
    validate_parameters(for_eks(group), shape)
    for taint in group["Taints"]:
        assert taint["Effect"] in shape.members["taints"].member.members["effect"].enum
    assert group["CapacityType"] in shape.members["capacityType"].enum


@pytest.mark.full
@pytest.mark.tools
def test_cfn_lint_takes_the_template(written, trained, tmp_path):
    """One run judges the real resources, and a copy of the node group with a wrong key."""
    pool = T4_POOL | {"time_slices": 2}
    template = written("eks device-plugin", pool, eks=EKS, **AUTODRIVER).one("nodegroup-infer.yaml")
    wrong = json.dumps(template["Resources"]["NodeGroup"]).replace("MaxSize", "MaxCount")
    template["Resources"]["Wrong"] = json.loads(wrong.replace('"infer"', '"other"'))
    write(tmp_path, {"template.json": json.dumps(template)})
    others = {
        f"other-{index}.yaml": trained("eks", each).files[f"nodegroup-{each['name']}.yaml"]
        for index, each in enumerate(POOLS)
    }
    write(tmp_path, others)
    lint = "from cfnlint.runner import main; main()"
    command = [
        tools.conda("cfn-lint") / "python",
        "-c",
        lint,
        "template.json",
        *others,
        "--format=json",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert {finding["Location"]["Path"][1] for finding in json.loads(done.stdout)} == {"Wrong"}


def test_an_empty_managed_node_group_is_refused(written):
    with pytest.raises(InputError, match="`max` of at least 1"):
        written("eks", T4_POOL | {"max": 0}, eks=EKS)
