"""The exit codes and JSON of the tasks that need an archive, AWS or a build.

Each file in first-release/json was recorded by running these tests on that release. None changes.
"""

import gzip
import json
import tarfile

import pytest

from pipeline.build.output.write import OutputWriter
from pipeline.clouds.aws import amis
from pipeline.smoke.evidence import REQUIRED_CHECKS
from pipeline.vendors.nvidia.pins import toolkit
from tests.support.archive import Archive
from tests.support.aws_launches import report
from tests.support.dists import made_up
from tests.support.files import edit, project_of, stand_in_lock, write
from tests.support.locking import archive, signers  # noqa: F401
from tests.support.releases import DRIVER, KERNEL, built
from tests.support.samples import assert_as_recorded

pytestmark = pytest.mark.slow

V100 = {"devid": "0x1DB1", "name": "Tesla V100"}
L4 = {"devid": "0x27B8", "name": "NVIDIA L4", "features": ["kernelopen"]}
ONE_PAIR = f"""\
schema: 1
name: node
toolkit: 1.20.2
flavors: [aws]
os: [{{version: 13.1.0, base: debian-13, kernel: {KERNEL}}}]
drivers: [{{version: {DRIVER}, source: debian-13}}]
"""


@pytest.fixture
def debian(request):
    """The archive on loopback, with a matrix that uses it."""
    return request.getfixturevalue("archive")


def add_driver(debian, version, gpu):
    listing = gzip.compress(json.dumps({"chips": [gpu]}).encode())
    debian.add("nv-doc", version, {"usr/share/doc/nv/supported-gpus.json.gz": listing})
    debian.add("nv-dkms", version)
    debian.add("nv-cuda", version)
    debian.publish()


def test_lock_and_a_build_that_fails(gpubake, here, debian):
    assert_as_recorded("lock", gpubake("lock", "--json"))
    edit(here, "version: 13.1.0", "version: 13.2.0")
    assert_as_recorded("lock-again", gpubake("lock", "--json"))

    for path in debian.server.folder.glob("debian/pool/main/*"):
        path.write_bytes(b"damaged")
    assert_as_recorded("build-failed", gpubake("build", "--json", "--cache", "empty"))


def test_update(gpubake, here, debian, server, monkeypatch):
    toolkits = ["1.20.2"]
    monkeypatch.setattr(toolkit, "module_versions", lambda *arguments: toolkits)
    security = Archive(server, debian.signer, "debian-security")
    security.add("unrelated")
    security.publish()
    edit(here, "archives:", f"archives:\n  debian-security: {json.dumps(security.definition)}")
    edit(here, "suite: stable}]", "suite: stable}, {archive: debian-security, suite: stable}]")
    edit(here, ", kernel: previous", "")
    edit(here, "{open: nv-dkms}", "{proprietary: nv-dkms}")
    add_driver(debian, "550.163.01-3", V100)
    assert gpubake("lock").code == 0

    add_driver(debian, "550.163.01-4", V100)
    assert_as_recorded("update-revision", gpubake("update", "--dry-run", "--json"))

    toolkits.append("1.21.0")
    debian.add_kernel("6.12.122")
    debian.add("essential-thing", "1:3", Essential="yes")
    add_driver(debian, "550.210.02-1", L4)
    security.add("curl", "2")
    security.publish()
    assert_as_recorded("update", gpubake("update", "--json"))


def test_merge(gpubake, here, cache):
    write(here, {"matrix.lock": stand_in_lock(project_of(here, ONE_PAIR)).render()})
    shard = OutputWriter(here / "results/one", cache)
    manifest = built(shard.folder, [("13.1.0", KERNEL)])
    shard._write_layout(manifest)
    shard.record(manifest.pairs[0].evidence)
    assert_as_recorded("merge", gpubake("merge", "--from", "results", "--json"))


def test_smoke(gpubake, here, cloud, monkeypatch):
    cloud.blocks_per_gib = 4
    monkeypatch.setattr(amis, "BLOCKS_PER_GIB", 4)
    checks = [
        {"event": "check", "name": name, "passed": True, "detail": "seen"}
        for name in REQUIRED_CHECKS["gpu"]
    ]
    cloud.on_launch = lambda launch: report(launch, [*checks, {"event": "ready", "uptime": 21.5}])
    made_up(here / "dist")
    on_ec2 = ("smoke", "--on", "ec2", "--bucket", "staging", "--json")
    assert_as_recorded("smoke-vm-dry-run", gpubake("smoke", "--on", "vm", "--dry-run", "--json"))
    assert_as_recorded("smoke-ec2-dry-run", gpubake(*on_ec2, "--dry-run"))
    assert_as_recorded("smoke-ec2", gpubake(*on_ec2))


def test_sweep(gpubake, cloud):
    tags = "gpubake:owner=me&gpubake:run=1&gpubake:expires=2020-01-01T00:00:00Z"
    cloud.client("s3").put_object(Bucket="staging", Key="gpubake-smoke/1", Tagging=tags)
    assert_as_recorded("sweep", gpubake("sweep", "--bucket", "staging", "--json"))


def test_doctor(gpubake, monkeypatch):
    """On a machine that lacks a program, since any machine can be made to."""
    monkeypatch.setattr("pipeline.host.prerequisites.SYSTEM_PATH", "/nowhere")
    assert_as_recorded("doctor", gpubake("doctor", "--json"))


def test_export_feature(gpubake, here, tmp_path, monkeypatch):
    """With an empty toolkit, since a real one takes a build."""
    tarfile.open(tmp_path / "toolkit.tar", "w").close()
    monkeypatch.setattr(
        "pipeline.gardenlinux.tasks.export_feature.build_toolkit",
        lambda *arguments: tmp_path / "toolkit.tar",
    )
    write(here, {"matrix.lock": stand_in_lock(project_of(here)).render()})
    assert_as_recorded("export-feature", gpubake("export-feature", "--to", "nvidia", "--json"))
