"""Fixtures: `update` with the real apt, against signed archives on loopback."""

import gzip
import json

import pytest

from pipeline.build.graph import Graph
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from pipeline.project.plan import make_plan
from pipeline.steps.scheduler import with_needs
from pipeline.vendors.nvidia.pins import toolkit
from tests.support.archive import Archive
from tests.support.files import edit
from tests.support.nvidia import Nvidia, small_runfile

ROW = "  - {version: 13.1.0, base: debian-13}\n"
DRIVER = "{version: 550, source: local}"
V100 = {"devid": "0x1DB1", "name": "Tesla V100"}
L4 = {"devid": "0x27B8", "name": "NVIDIA L4", "features": ["kernelopen"]}
H200 = {"devid": "0x2335", "name": "H200 <b>@all</b>", "features": ["kernelopen"]}


@pytest.fixture
def toolkits(archive, here, monkeypatch):
    """Stands in for the Go proxy's list."""
    versions = ["1.19.1", "1.20.2"]
    monkeypatch.setattr(toolkit, "module_versions", lambda *arguments: versions)
    edit(here, ", kernel: previous", "")
    return versions


@pytest.fixture
def security(archive, server, here):
    security = Archive(server, archive.signer, "debian-security")
    security.add("unrelated")
    security.publish()
    edit(here, "archives:", f"archives:\n  debian-security: {json.dumps(security.definition)}")
    edit(here, "suite: stable}]", "suite: stable}, {archive: debian-security, suite: stable}]")
    return security


@pytest.fixture
def lock(gpubake, here):
    def run():
        run = gpubake("lock")
        assert run.code == 0, run.err
        return read_lock(here / "matrix.lock")

    return run


@pytest.fixture
def update(gpubake):
    def run(*flags, code=0):
        run = gpubake("update", "--json", *flags)
        assert run.code == code, run.err
        return json.loads(run.out)

    return run


def files(here):
    return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in here.iterdir() if p.is_file()}


def steps_by_pair(here):
    project = load_project(here / "matrix.yaml")
    lock = read_lock(here / "matrix.lock")
    plan = make_plan(project, lock)
    graph = Graph(project, lock, plan)
    return {
        (p.cell.os.version, p.cell.driver_version): {
            step.identity: step for step in with_needs([graph.steps_of(p.cell).check])
        }
        for p in plan.pairs
        if not p.excluded_because
    }


def added(result):
    return [(new["follows"], new["version"]) for new in result["os"]]


def new_kernel(archive, number="6.12.122"):
    archive.add_kernel(number)
    archive.publish()


def add_driver(archive, version, chips=()):
    listing = gzip.compress(json.dumps({"chips": chips}).encode())
    archive.add("nv-doc", version, {"usr/share/doc/nv/supported-gpus.json.gz": listing})
    for name in ("nv-dkms", "nv-cuda"):
        archive.add(name, version)
    archive.publish()


@pytest.fixture
def nvidia(server, here):
    nvidia = Nvidia(server)
    nvidia.release("580.95.05", runfile("580.95.05", [L4]))
    edit(here, "schema: 1", f"schema: 1\nmirrors: {json.dumps(nvidia.mirrors)}")
    edit(here, DRIVER, "{version: 580, source: nvidia}")
    return nvidia


def runfile(version, chips):
    listing = json.dumps({"chips": chips}).encode()
    return small_runfile(version, files={"supported-gpus/supported-gpus.json": listing})
