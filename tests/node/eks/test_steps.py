"""What an EKS node does around nodeadm. nodeadm and `aws` are scripts that note their arguments.

`smoke --on cluster` runs the real ones.
"""

import gzip
import os
import subprocess
import sys

import pytest

from pipeline.host import shipped
from pipeline.node.eks import metadata, node_name, nodeadm, steps
from pipeline.project.features.lookup import FeatureFolders
from pipeline.project.features.read import stage
from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.metadata import MetadataService
from pipeline.smoke.cluster.eks.server import HttpReply, serve

# Lines of `nodeadm init --help`.
OLD_HELP = "-c --config-source   Source of node configuration."
CURRENT_HELP = "--config-cache   File path at which to cache the resolved/enriched config."
SOURCES = "--config-source imds://user-data --config-source file://"


class Node:
    def __init__(self, folder):
        self.folder = folder
        self.metadata = MetadataService(instance.RoleKeys())
        self.metadata.user_data = "kind: NodeConfig\n"
        self.program("aws", f"echo {instance.PRIVATE_DNS_NAME}")
        self.nodeadm(OLD_HELP, "--cloud-provider=external")

    def program(self, name, script):
        path = self.folder / name
        note = f'[ "$2" = --help ] || echo "{name} $*" >>"{self.folder}/calls"'
        path.write_text(f'#!/bin/sh\ncd "{self.folder}"\n{note}\n{script}\n')
        path.chmod(0o755)

    def nodeadm(self, usage, flags):
        self.program("nodeadm", f"echo '{usage}' >&2; echo '{flags}' >environment")

    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []

    def name(self):
        path = self.folder / "node-name"
        return path.read_text().strip().rpartition("=")[2] if path.exists() else None


@pytest.fixture
def node(here, monkeypatch):
    made = Node(here)
    (here / "nodeadm.d").mkdir()
    monkeypatch.setenv("PATH", f"{here}:{os.environ['PATH']}")
    monkeypatch.setattr(steps, "_NODEADM_FLAGS", here / "environment")
    monkeypatch.setattr(steps, "_NODE_NAME", here / "node-name")
    monkeypatch.setattr(nodeadm, "DROP_INS", here / "nodeadm.d")
    monkeypatch.setattr(metadata, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(nodeadm, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(node_name, "PAUSE_SECONDS", 0)
    with serve(lambda request: made.metadata.answer(request), here / "metadata.log") as port:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{port}")
        yield made


def test_the_feature_ships_all_that_the_steps_import(tmp_path):
    stage(FeatureFolders([shipped.FEATURES]).feature("eks"), tmp_path)
    library = tmp_path / "eks/file.include/usr/lib/gpubake"
    command = [sys.executable, "-BESc", "import pipeline.node.eks.steps"]
    subprocess.run(command, cwd=library, check=True)


def test_with_an_old_nodeadm_the_node_takes_the_name_that_ec2_gives(node):
    assert steps.main(["configure"]) == 0
    assert node.name() == instance.PRIVATE_DNS_NAME
    first, second = node.calls()
    assert first == "nodeadm init --skip run"
    assert f"--region {instance.REGION} --instance-ids {instance.ID}" in second


def test_a_current_nodeadm_names_the_node_itself_and_reads_drop_ins(node, capsys):
    node.nodeadm(CURRENT_HELP, "--hostname-override=its-own")
    node.metadata.user_data += "maxPodsExpression: 10\n"
    assert steps.main(["configure"]) == 0
    assert node.name() is None
    (call,) = node.calls()
    assert SOURCES in call
    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("featureGates:\r\n  InstanceIdNodeName: true\r\n", instance.ID),
        ('{"featureGates": {"InstanceIdNodeName":true}}', instance.ID),
        ("featureGates:\n  InstanceIdNodeName: false\n", instance.PRIVATE_DNS_NAME),
        ("featureGates:\n  # InstanceIdNodeName: true\n", instance.PRIVATE_DNS_NAME),
    ],
)
def test_the_gate_for_naming_by_id_holds_with_an_old_nodeadm(node, text, expected):
    node.metadata.user_data += text
    assert steps.main(["configure"]) == 0
    assert node.name() == expected


def test_it_waits_for_ec2_to_know_the_instance(node, capsys):
    node.program("aws", "[ $(wc -l <calls) -gt 2 ] && echo a.ec2.internal || echo None")
    assert steps.main(["configure"]) == 0
    assert node.name() == "a.ec2.internal"
    assert "it has none yet" in capsys.readouterr().out


def test_a_role_that_may_not_ask_is_told_what_it_needs(node, monkeypatch, capsys):
    monkeypatch.setattr(node_name, "PATIENCE_SECONDS", 0)
    node.program("aws", "echo UnauthorizedOperation >&2; exit 254")
    assert steps.main(["configure"]) == 1
    assert "UnauthorizedOperation; the node's role needs ec2:Desc" in capsys.readouterr().out
    assert node.name() is None


def test_what_an_old_nodeadm_ignores_gets_a_warning(node, capsys):
    node.metadata.user_data += "  maxPodsExpression: 10\n"
    (node.folder / "nodeadm.d/more.yaml").touch()
    assert steps.main(["configure"]) == steps.main(["reconfigure"]) == 0
    field, folder = (line for line in capsys.readouterr().out.splitlines() if "warning" in line)
    assert "too old for `maxPodsExpression`" in field
    assert "nodeadm.d, which has no effect" in folder


def test_a_current_nodeadm_writes_again_only_for_drop_ins(node):
    node.nodeadm(CURRENT_HELP, "")
    assert steps.main(["reconfigure"]) == 0
    assert node.calls() == []
    (node.folder / "nodeadm.d/more.yaml").touch()
    assert steps.main(["reconfigure"]) == 0
    assert node.calls()[0].startswith(f"nodeadm init --skip run {SOURCES}")


def test_a_failure_of_nodeadm_fails_the_step(node, capsys):
    node.program("nodeadm", "exit 1")
    assert steps.main(["prepare"]) == 1
    assert "check the user data's NodeConfig" in capsys.readouterr().out


def test_nodeadm_runs_again_if_the_metadata_service_was_slow(node, monkeypatch, capsys):
    slow = "echo 'operation error ec2imds: GetUserData, exceeded maximum number of attempts' >&2"
    node.program(
        "nodeadm", f'[ "$2" = --help ] || [ $(wc -l <calls) = 3 ] || {{ {slow}; exit 1; }}'
    )
    assert steps.main(["prepare"]) == 0
    assert len(node.calls()) == 3

    monkeypatch.setattr(nodeadm, "PATIENCE_SECONDS", 0)
    assert steps.main(["prepare"]) == 1
    assert "failed to read the instance metadata service" in capsys.readouterr().out


@pytest.mark.parametrize("path", ["api/token", "user-data", "instance-id", "placement/region"])
@pytest.mark.parametrize("status", [429, 503, None], ids=["throttled", "busy", "cut off"])
def test_one_failed_request_does_not_keep_the_node_out(node, monkeypatch, path, status):
    usual = node.metadata.answer
    failures = [status]

    def answer(request):
        if not (request.path.endswith(path) and failures):
            return usual(request)
        if failures.pop():
            return HttpReply(status)
        raise ConnectionResetError

    monkeypatch.setattr(node.metadata, "answer", answer)
    assert steps.main(["configure"]) == 0
    assert failures == []
    assert node.name() == instance.PRIVATE_DNS_NAME


def test_the_wait_for_the_metadata_service_ends(node, monkeypatch, capsys):
    monkeypatch.setattr(metadata, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(node.metadata, "answer", lambda _: HttpReply(503))
    assert steps.main(["configure"]) == 1
    assert "error: cannot read user-data" in capsys.readouterr().out


def test_a_metadata_service_that_refuses_is_named(node, monkeypatch, capsys):
    monkeypatch.setattr(node.metadata, "answer", lambda _: HttpReply(403))
    assert steps.main(["configure"]) == 1
    said = capsys.readouterr().out
    assert "cannot read user-data from the instance metadata service" in said
    assert "Trying again" not in said


def test_compressed_user_data_is_read_too(monkeypatch):
    monkeypatch.setattr(metadata, "_get", lambda _: gzip.compress(b"kind: NodeConfig"))
    assert metadata.user_data() == "kind: NodeConfig"
