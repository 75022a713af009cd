"""Files that a release wrote open, whole, in every later one. The samples have short lists."""

import json
from pathlib import Path

import jsonschema
import pytest

from pipeline.model.manifest import Manifest, json_schema
from pipeline.project import shipped
from pipeline.project.dist import Dist
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock

pytestmark = pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda folder: folder.name
)


def holds(now, then):
    """Whether all of `then` is in `now`, which may have gained fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_matrix(folder):
    project = load_project(folder / "matrix.yaml")
    assert [project.toolkit(row) for row in project.matrix.os] == ["1.20.2", "1.19.1"]
    assert (project.bases["site-13"].os_tag, project.matrix.smoke.max_minutes) == ("debian13", 20)


def test_lock(folder):
    path = folder / "matrix.lock"
    assert holds(json.loads(read_lock(path).render()), json.loads(path.read_text()))


def test_manifest(folder):
    then = json.loads((folder / "manifest.json").read_text())
    assert holds(json.loads(Dist(folder).built_manifest().render()), then)


def test_a_manifest_keeps_fields_that_it_does_not_know(folder):
    later = json.loads((folder / "manifest.json").read_text()) | {"serial": 7}
    later["pairs"][0]["channel"] = "preview"
    assert holds(json.loads(Manifest.model_validate(later).render()), later)


def test_the_shipped_schema_is_current_and_takes_the_manifest(folder):
    schema = json.loads((shipped.MATRICES / "manifest.schema.json").read_text())
    assert schema == json_schema()
    jsonschema.validate(json.loads((folder / "manifest.json").read_text()), schema)
