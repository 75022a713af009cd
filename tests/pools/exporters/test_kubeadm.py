"""The user data with which a node joins a kubeadm cluster."""

import json
import subprocess

import pytest
import yaml

from pipeline.errors import InputError
from pipeline.host import shipped
from pipeline.pools.exporters import user_data
from tests.support import tools
from tests.support.clusters import (
    KUBEADM,
    T4_POOL,
    TOKEN,
    Output,
    certificate,
    cluster_files,
    joining,
    manifest_with,
    signed_store,
    source_of,
)
from tests.support.files import write
from tests.support.joining import CA_HASH, TAINT, as_flag, flags_of

UNREGISTERED = {"key": "karpenter.sh/unregistered", "effect": "NoExecute"}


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


def test_a_kubeadm_that_cannot_read_the_user_data_is_refused(tmp_path):
    cluster_files(tmp_path)
    source = source_of(manifest_with("kvm-kubeadm-k8s130", "kvm-kubeadm-k8s131"))
    settings = {"source": source, "folder": tmp_path, "kubeadm": KUBEADM}
    assert "user-data-infer.cfg" in Output("kubeadm", T4_POOL, kubernetes="1.31", **settings).files
    with pytest.raises(InputError, match=r"needs kubeadm 1\.31 or later"):
        Output("kubeadm", T4_POOL, kubernetes="1.30", **settings)
