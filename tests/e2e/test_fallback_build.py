"""A real fallback installer is built, checked, and made again with the same bytes."""

import json
import uuid
from dataclasses import replace

import pytest

from pipeline.build.graph import Graph
from pipeline.build.run import make_one
from pipeline.host.cache import Cache
from pipeline.host.mirrors import Mirrors
from pipeline.host.workspace import open_workspace
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from pipeline.project.plan import make_plan
from tests.conftest import Notes

pytestmark = pytest.mark.full


def past_the_cache(step, **changes):
    """Return the step under a key that no cache has. What it runs never sees `inputs`."""
    return replace(step, inputs=[step.inputs, uuid.uuid4().hex], **changes)


def test_its_own_layers_have_the_same_bytes_each_time(fallback, shared_cache, tmp_path):
    (entry,) = fallback.manifest["fallbacks"]
    assert "fallback-no-modules" in entry["checks"]
    assert entry["archives"] == ["debian", "debian-security"]
    assert [pair["os_tag"] for pair in fallback.manifest["pairs"]] == ["debian13"]
    listed = json.loads((fallback.dist / entry["sbom"]["file"]).read_text())["components"]
    assert {"apt", "libcuda1", "nvidia-open-kernel-dkms"} <= {each["name"] for each in listed}

    project = load_project(fallback.folder / "matrix.yaml")
    lock = read_lock(fallback.folder / "matrix.lock")
    plan = make_plan(project, lock)
    (steps,) = Graph(project, lock, plan).fallbacks_of(plan)
    needs = {**steps.assembly.needs, "base": past_the_cache(steps.assembly.needs["base"])}
    mirrors = Mirrors(project.archives, {})
    with open_workspace(Cache(shared_cache), mirrors, 2, Notes()) as workspace:
        again = make_one(past_the_cache(steps.assembly, needs=needs), lock, workspace, tmp_path)
    assert f"sha256:{again['manifest.json'].sha256}" == entry["digest"]
