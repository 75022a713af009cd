"""The outputs with which a node joins EKS or a kubeadm cluster."""

import base64
import email
import json
import random
import subprocess

import pytest
import yaml
from botocore.session import get_session
from botocore.validate import validate_parameters
from jinja2 import Template

from pipeline.errors import InputError
from pipeline.formats.oci_repository import OciRepository
from pipeline.host import shipped
from pipeline.pools.exporters import user_data
from tests.support import tools
from tests.support.clusters import (
    A100_POOL,
    EKS,
    KUBEADM,
    T4_POOL,
    TOKEN,
    Output,
    ami,
    certificate,
    cluster_files,
    joining,
    manifest_with,
    signed_store,
    source_of,
)
from tests.support.files import write

TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
UNREGISTERED = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}
CA_HASH = f"sha256:{'ab' * 32}"
# What Jinja, a shell, YAML or MIME might take for their own.
ODD_LOGIN = "ci:{{ a }} {% b $(c) `d` \\ 'é\" --gpubake"
AUTODRIVER = {"autodriver": {"registry_auth_file": "login"}}


@pytest.fixture
def written(tmp_path):
    cluster_files(tmp_path)
    write(tmp_path, {"login": ODD_LOGIN})

    def run(consumers, *pools, **settings):
        usual = {"cluster": "gpu", "kubernetes": "1.34", "karpenter": {"role": "NodeRole"}}
        pools = pools or (T4_POOL,)
        source = source_of(joining())
        return Output(consumers, *pools, source=source, folder=tmp_path, **usual | settings)

    return run


def parts_of(text):
    """The YAML documents of MIME user data, by content type."""
    assert text.startswith("MIME-Version: 1.0\n")
    assert text.isascii()
    message = email.message_from_string(text)
    assert not message.defects
    return {p.get_content_type(): yaml.safe_load(p.get_payload()) for p in message.get_payload()}


def login_in(file):
    return json.loads(file["content"])["registry_auth"]


def as_flag(labels):
    return ",".join(f"{key}={value}" for key, value in labels.items())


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


def test_the_node_group_is_one_that_aws_s_apis_take(written):
    """CloudFormation passes these properties on, to EKS with their first letters in lower case."""

    def for_eks(value):
        if isinstance(value, dict):
            return {key[0].lower() + key[1:]: for_eks(item) for key, item in value.items()}
        return list(map(for_eks, value)) if isinstance(value, list) else value

    def input_of(service, operation):
        return get_session().get_service_model(service).operation_model(operation).input_shape

    launch, group = resources_of(written("eks", eks=EKS))
    launch["UserData"] = base64.b64encode(launch["UserData"]["Fn::Base64"].encode()).decode()
    request = {"LaunchTemplateName": "infer", "LaunchTemplateData": launch}
    validate_parameters(request, input_of("ec2", "CreateLaunchTemplate"))

    group |= {"NodeRole": "arn", "Subnets": ["subnet"], "LaunchTemplate": {"Id": "lt"}}
    shape = input_of("eks", "CreateNodegroup")
    validate_parameters(for_eks(group), shape)
    assert group["Taints"][0]["Effect"] in shape.members["taints"].member.members["effect"].enum
    assert group["CapacityType"] in shape.members["capacityType"].enum


@pytest.mark.full
@pytest.mark.tools
def test_cfn_lint_takes_the_template(written, tmp_path):
    """One run judges the real resources, and a copy of the node group with a wrong key."""
    pool = T4_POOL | {"time_slices": 2}
    template = written("eks device-plugin", pool, eks=EKS, **AUTODRIVER).one("nodegroup-infer.yaml")
    wrong = json.dumps(template["Resources"]["NodeGroup"]).replace("MaxSize", "MaxCount")
    template["Resources"]["Wrong"] = json.loads(wrong.replace('"infer"', '"other"'))
    write(tmp_path, {"template.json": json.dumps(template)})
    lint = "from cfnlint.runner import main; main()"
    command = [tools.conda("cfn-lint") / "python", "-c", lint, "template.json", "--format=json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert {finding["Location"]["Path"][1] for finding in json.loads(done.stdout)} == {"Wrong"}


def run_on_node(script, folder, **environment):
    """Run a join script with its files below `folder`. Return the calls of the node's programs."""
    metadata = """#!/bin/sh
case $2 in
ds.meta_data.local_hostname) echo ip-10-0-0-1.ec2.internal ;;
v1.region) echo us-east-1 ;;
v1.availability_zone) echo us-east-1a ;;
v1.instance_id) echo i-0123 ;;
*) exit 1 ;;
esac
"""
    recorder = f'#!/bin/sh\necho "${{0##*/}} $*" >>{folder}/calls\n'
    programs = {"cloud-init": metadata, "kubeadm": recorder, "sysctl": recorder, "aws": recorder}
    for name in ("bin", "run", "etc/default", "etc/sysctl.d"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, text in programs.items():
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o700)
    for top in ("/etc/", "/run/"):
        script = script.replace(top, f"{folder}{top}")
    environment["PATH"] = f"{folder}/bin:/usr/bin:/bin"
    subprocess.run(["/bin/sh", "-c", script], env=environment, check=True)
    return (folder / "calls").read_text().splitlines()


def join_configuration(text, folder):
    """Play cloud-init with this user data. Return the file that kubeadm is given."""
    assert text.startswith("#cloud-config\n")
    config = yaml.safe_load(text)
    files = {file["path"]: file for file in config["write_files"]}
    for path, file in files.items():
        write(folder, {path.lstrip("/"): file["content"]})
        (folder / path.lstrip("/")).chmod(int(file["permissions"], 8))
    ((command,),) = config["runcmd"]
    (call,) = run_on_node(files[command]["content"], folder)
    path = folder / "run/gpubake-join.json"
    assert call == f"kubeadm join --config {path}"
    assert path.stat().st_mode & 0o77 == 0
    return path


def flags_of(registration):
    return {flag["name"]: flag["value"] for flag in registration["kubeletExtraArgs"]}


def test_karpenter_with_kubeadm(written, tmp_path):
    output = written("karpenter", kubeadm=KUBEADM)
    spec = output.one("nodeclasses.yaml")["spec"]
    join = json.loads(join_configuration(spec["userData"], tmp_path / "node").read_text())
    assert spec["amiFamily"] == "Custom"
    assert join["discovery"]["bootstrapToken"]["token"] == TOKEN
    assert join["discovery"]["bootstrapToken"]["apiServerEndpoint"] == "api.example:6443"
    assert join["nodeRegistration"]["name"] == "ip-10-0-0-1.ec2.internal"
    assert join["nodeRegistration"]["taints"] == [TAINT, UNREGISTERED]
    assert flags_of(join["nodeRegistration"]) == {
        "node-labels": as_flag(output.nodes["infer"]["labels"]),
        "provider-id": "aws:///us-east-1a/i-0123",
        "cloud-provider": "external",
    }

    output = written("karpenter", kubeadm=KUBEADM | {"cloud_controller": False})
    assert "cloud-provider" not in output.files["nodeclasses.yaml"]


def test_a_node_outside_ec2_asks_for_no_metadata_and_fetches_its_token(written, tmp_path):
    write(tmp_path, {"token.sh": f"\ufeff#!/bin/sh\r\n# {{{{ $x }}}}\r\necho {TOKEN}\r\n"})
    settings = {"endpoint": "HTTPS://API.example/", "ca_hash": CA_HASH, "token_script": "token.sh"}
    output = written("kubeadm", kubeadm=settings, flavor="kvm-kubeadm")
    text = output.files["user-data-infer.cfg"]
    join = json.loads(join_configuration(text, tmp_path / "node").read_text())
    assert "cloud-init" not in text
    assert join["discovery"]["bootstrapToken"] == {
        "apiServerEndpoint": "api.example:443",
        "token": TOKEN,
        "caCertHashes": [CA_HASH],
    }
    assert join["nodeRegistration"]["taints"] == [TAINT]
    assert list(flags_of(join["nodeRegistration"])) == ["node-labels"]
    assert not output.exports["kubeadm"].is_secret


def test_a_node_whose_token_script_fails_does_not_try_to_join(tmp_path):
    cluster = user_data.KubeadmCluster("a:1", [CA_HASH], token_script="#!/bin/sh\nexit 1\n")
    with pytest.raises(subprocess.CalledProcessError):
        join_configuration(user_data.for_kubeadm(cluster, {"a": "b"}, []), tmp_path)
    assert not (tmp_path / "calls").exists()


@pytest.mark.tools
def test_kubeadm_takes_the_configuration(written, tmp_path):
    kubeadm = tools.conda("kubernetes-server=1.34.3", "etcd=3.4.16") / "kubeadm"
    text = written("karpenter", kubeadm=KUBEADM).one("nodeclasses.yaml")["spec"]["userData"]
    path = join_configuration(text, tmp_path / "node")
    command = [kubeadm, "config", "validate", "--config", path]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "ok\n"
    path.write_text(path.read_text().replace("caCertHashes", "caHashes"))
    assert subprocess.run(command, capture_output=True).returncode


def test_the_hash_of_a_ca_is_the_one_that_openssl_gives():
    pem = certificate()
    command = "openssl x509 -pubkey -noout | openssl pkey -pubin -outform der | sha256sum"
    done = subprocess.run(["sh", "-c", command], input=pem, capture_output=True, check=True)
    assert user_data.ca_hashes(pem) == [f"sha256:{done.stdout.split()[0].decode()}"]


def test_the_example_script_gives_the_kubelet_what_karpenter_and_aws_look_for(tmp_path):
    script = (shipped.MATRICES / "join.sh").read_text()
    calls = run_on_node(script, tmp_path, GPUBAKE_NODE_LABELS="a=b", GPUBAKE_NODE_TAINTS="c:d")
    assert [call.split()[0] for call in calls] == ["sysctl", "aws", "kubeadm"]
    assert calls[-1].endswith("--node-name ip-10-0-0-1.ec2.internal")
    assert (tmp_path / "etc/default/kubelet").read_text() == (
        "KUBELET_EXTRA_ARGS=--cloud-provider=external --provider-id=aws:///us-east-1a/i-0123 "
        "--node-labels=a=b --register-with-taints=c:d\n"
    )


def test_a_token_is_written_for_its_owner_only_and_never_printed(gpubake, here):
    cluster_files(here)
    key = signed_store(here / "store", joining())
    settings = {"schema": 1, "cluster": "gpu", "region": "us-east-1", "pools": [T4_POOL]}
    settings |= {"karpenter": {"role": "NodeRole"}, "kubeadm": KUBEADM}
    write(here, {"pools.yaml": json.dumps(settings)})
    for consumer, name in (("karpenter", "nodeclasses.yaml"), ("kubeadm", "user-data-infer.cfg")):
        done = gpubake("pools", f"--for={consumer}", "--manifest=store", f"--public-key={key}")
        path = here / "dist/pools" / consumer / name
        assert TOKEN in path.read_text()
        assert path.stat().st_mode & 0o77 == 0
        assert "holds the bootstrap token" in done.err
        assert TOKEN not in done.out + done.err


KEY = b"-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"


@pytest.mark.parametrize(
    "form",
    [
        lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        lambda pem: base64.b64encode(pem) + b"\n",
        lambda pem: base64.encodebytes(pem),
        lambda pem: KEY + pem,
    ],
)
def test_a_ca_file_in_another_form_gives_the_same_output(written, tmp_path, form):
    clean = written("eks", eks=EKS).files
    (tmp_path / "ca.crt").write_bytes(form((tmp_path / "ca.crt").read_bytes()))
    assert written("eks", eks=EKS).files == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "holds no readable certificate"),
        (b"None\n", "holds no readable certificate"),
        (KEY, "holds no readable certificate"),
        (certificate()[:200], "holds no readable certificate"),
        (certificate().decode().encode("utf-16"), "not UTF-8"),
        (certificate(is_ca=False), "CN=kubernetes, which is no CA"),
    ],
    ids=["empty", "None", "key", "cut", "UTF-16", "leaf"],
)
def test_a_bad_ca_file_is_told(written, tmp_path, content, message):
    (tmp_path / "ca.crt").write_bytes(content)
    for consumer, settings in (("eks", EKS), ("kubeadm", KUBEADM)):
        with pytest.raises(InputError, match=rf"pools\.yaml:\d+: .*{message}"):
            written(consumer, **{consumer: settings})


@pytest.mark.parametrize(
    ("consumer", "settings", "message"),
    [
        ("eks", {}, "need the cluster's endpoint"),
        ("eks", {"eks": EKS | {"endpoint": None}}, "endpoint"),
        ("eks", {"eks": EKS | {"endpoint": "abc.eks.example"}}, "not the https address"),
        ("eks", {"eks": EKS | {"service_cidr": "10.100.0.1/16"}}, "not a range"),
        ("eks", {"eks": EKS | {"service_cidr": "10.100.0.0"}}, "not a range"),
        ("eks", {"eks": EKS | {"certificate_authority": "gone"}}, "cannot read"),
        ("eks", {"eks": EKS | {"certificate_authority": "LS0tLS1CRUdJTiBD"}}, "a file's content"),
        ("eks", {"eks": EKS, "cluster": None}, "Set `cluster`"),
        ("eks", {"eks": EKS, "cluster": "gpu.example.com"}, "not the name of an EKS cluster"),
        ("karpenter", {"flavor": "aws-kubeadm"}, "need the cluster's endpoint"),
        ("kubeadm", {}, "need the cluster's endpoint"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": None}}, "endpoint"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "api.example"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "a:65536"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"endpoint": "$(id):1"}}, "a host and a port"),
        ("kubeadm", {"kubeadm": KUBEADM | {"ca_hash": CA_HASH}}, "either `certificate_authority`"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": None}}, "either `token_file`"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": "login"}}, "not hold a bootstrap token"),
        ("kubeadm", {"kubeadm": KUBEADM | {"token_file": TOKEN}}, "a file's content"),
        ("cluster-api", {"cluster": None}, "Set `cluster`"),
        ("cluster-api", {"cluster": "My_Cluster"}, "not the name of a Cluster"),
        ("cluster-api", {"cluster": "c" * 50}, "more than 63 characters"),
        ("cluster-api", {"flavor": "kvm-kubeadm", "zones": "eu-north-1a"}, "not built for AWS"),
    ],
)
def test_bad_settings_are_told_with_their_line(written, consumer, settings, message):
    with pytest.raises(InputError, match=rf"(?s)pools\.yaml:\d+: .*{message}") as caught:
        written(consumer, **settings)
    assert TOKEN not in str(caught.value)


def test_an_empty_managed_node_group_is_refused(written):
    with pytest.raises(InputError, match="`max` of at least 1"):
        written("eks", T4_POOL | {"max": 0}, eks=EKS)


def test_a_kubeadm_that_cannot_read_the_user_data_is_refused(tmp_path):
    cluster_files(tmp_path)
    source = source_of(manifest_with("kvm-kubeadm-k8s130", "kvm-kubeadm-k8s131"))
    settings = {"source": source, "folder": tmp_path, "kubeadm": KUBEADM}
    assert "user-data-infer.cfg" in Output("kubeadm", T4_POOL, kubernetes="1.31", **settings).files
    with pytest.raises(InputError, match=r"needs kubeadm 1\.31 or later"):
        Output("kubeadm", T4_POOL, kubernetes="1.30", **settings)


def test_self_picking_nodes_with_no_lasting_login_to_ecr_are_told(tmp_path):
    write(tmp_path, {"login": "AWS:short-lived"})
    ecr = OciRepository.parse("111122223333.dkr.ecr.us-east-1.amazonaws.com/driver")

    def warnings(flavor, **settings):
        source = source_of(joining(), repository=ecr)
        settings |= {"flavor": flavor, "folder": tmp_path}
        return Output("device-plugin", T4_POOL, source=source, **settings).warnings

    assert "ECR" not in warnings("aws-eks-autodriver")
    assert "passwords expire" in warnings("aws-eks-autodriver", **AUTODRIVER)
    assert "cannot log in to ECR by role" in warnings("aws-kubeadm-autodriver")


def by_kind(output):
    found = {}
    for each in output.all("machinedeployments.yaml"):
        found.setdefault(each["kind"], []).append(each)
    return found


def test_a_machine_deployment_and_its_templates(written):
    output = written("cluster-api", A100_POOL, cluster_api={"namespace": "fleet"})
    (machine,), (bootstrap,), (deployment,) = by_kind(output).values()
    spec = deployment["spec"]["template"]["spec"]
    assert spec["infrastructureRef"]["name"] == machine["metadata"]["name"]
    assert spec["bootstrap"]["configRef"]["name"] == bootstrap["metadata"]["name"]
    assert (spec["version"], spec["failureDomain"]) == ("v1.34.3", "us-east-1a")
    assert {each["metadata"]["namespace"] for each in (machine, bootstrap, deployment)} == {"fleet"}
    assert machine["spec"]["template"]["spec"]["ami"]["id"] == ami("13.3.0", "aws-kubeadm-k8s134")

    labels = output.nodes["train"]["labels"]
    registration = bootstrap["spec"]["template"]["spec"]["joinConfiguration"]["nodeRegistration"]
    assert labels["cluster-api/accelerator"] == "nvidia-tesla-a100"
    assert flags_of(registration) == {"cloud-provider": "external", "node-labels": as_flag(labels)}
    assert registration["taints"] == [TAINT]
    metadata = {"meta_data": {"local_hostname": "ip-1"}}
    assert Template(registration["name"]).render(ds=metadata) == "ip-1"
    tags = written("cluster-autoscaler cluster-api", A100_POOL).one("tags.yaml")
    assert deployment["metadata"]["annotations"] == tags["train"]["annotations"]


def test_only_a_changed_template_gets_a_new_name(written):
    def names(pool=T4_POOL, **settings):
        objects = written("cluster-api", pool, **settings).all("machinedeployments.yaml")
        return [each["metadata"]["name"] for each in objects]

    def changed(*arguments, **settings):
        return [new != old for new, old in zip(names(*arguments, **settings), names(), strict=True)]

    assert changed(T4_POOL | {"max": 9}) == [False, False, False]
    assert changed(volume_gib=200) == [True, False, False]
    assert changed(T4_POOL | {"time_slices": 2}) == [False, True, False]


def test_zones_share_a_pools_sizes(written):
    generator = random.Random(1)
    pools = []
    for number in range(30):
        least, most = sorted(generator.choices(range(12), k=2))
        zones = [f"us-east-1{letter}" for letter in "abcd"[: generator.randint(1, 4)]]
        pools.append(T4_POOL | {"name": f"p{number}", "min": least, "max": most, "zones": zones})
    deployments = by_kind(written("cluster-api", *pools))["MachineDeployment"]
    prefix = "cluster.x-k8s.io/cluster-api-autoscaler-node-group"
    for pool in pools:
        own = [d for d in deployments if d["metadata"]["labels"]["gpubake/pool"] == pool["name"]]
        least, most = (
            [int(each["metadata"]["annotations"][f"{prefix}-{end}-size"]) for each in own]
            for end in ("min", "max")
        )
        assert [d["spec"]["template"]["spec"]["failureDomain"] for d in own] == pool["zones"]
        assert (sum(least), sum(most)) == (pool["min"], pool["max"])
        assert all(low <= high for low, high in zip(least, most, strict=True))


def test_two_deployments_never_share_a_name(written):
    pools = (T4_POOL | {"zones": "us-east-1a"}, T4_POOL | {"name": "infer-us-east-1a"})
    with pytest.raises(InputError, match="would be named gpu-infer-us-east-1a"):
        written("cluster-api", *pools, zones=None)


def test_a_password_survives_the_jinja_of_cluster_api(written):
    output = written("cluster-api device-plugin", **AUTODRIVER)
    (bootstrap,) = by_kind(output)["KubeadmConfigTemplate"]
    (file,) = bootstrap["spec"]["template"]["spec"]["files"]
    assert file["encoding"] == "base64"
    assert login_in({"content": base64.b64decode(Template(file["content"]).render())}) == ODD_LOGIN
    assert output.exports["cluster-api"].is_secret


@pytest.mark.parametrize(
    ("consumer", "flavor"), [("karpenter", "aws-eks"), ("cluster-api", "aws-kubeadm")]
)
def test_settings_must_leave_room_for_the_managers_own_user_data(
    written, tmp_path, consumer, flavor
):
    write(tmp_path, {"login": "ci:" + "x" * 14_000})
    settings = AUTODRIVER | {"flavor": f"{flavor}-autodriver", "karpenter": {"role": "NodeRole"}}
    with pytest.raises(InputError, match=r"about \d+ bytes, and EC2 takes 16384"):
        written(f"{consumer} device-plugin", T4_POOL, **settings)
