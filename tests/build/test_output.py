import hashlib
import json
from datetime import UTC, datetime

import pytest

from pipeline.build.output.earlier_build import MARKER
from pipeline.build.output.results import Results
from pipeline.build.output.write import OutputWriter
from pipeline.errors import InputError
from pipeline.formats import oci
from pipeline.formats.manifest import Driver, Evidence, Image, Installer, Manifest, Pair
from pipeline.project.output_dir import oci_blob_path
from tests.support.dists import made_up
from tests.support.files import MATRIX, project_of, stand_in_lock

CELLS = [("1", "aws", "amd64", "535"), ("1", "aws", "amd64", "550")]


@pytest.fixture
def out(tmp_path, cache):
    return OutputWriter(tmp_path / "dist", cache)


@pytest.fixture
def build(out, cache, tmp_path):
    def blob(content):
        (tmp_path / "new").write_bytes(content)
        return cache.add(tmp_path / "new")

    def write(driver, disk=b"disk", cells=CELLS, matrix="matrix.yaml", file="images/i.raw"):
        layer, raw = blob(driver.encode()), blob(disk)
        document = blob(oci.image_manifest(b"{}", [oci.Layer(layer, layer.sha256, "test")]))
        shared = {"arch": "amd64", "kernel": "6"}
        row = {"os_version": "1", "flavor": "aws", **shared}
        image = Image(id="i", file=file, toolkit="1", containerd="1", **row, **raw.model_dump())
        installer = Installer(
            id=driver,
            tag=driver,
            driver=driver,
            revision=1,
            os_tag="d",
            module_types=["open"],
            digest=f"sha256:{document.sha256}",
            **shared,
        )
        evidence = Evidence(
            level="static",
            result="passed",
            image_digest=image.digest,
            installer_digest=installer.digest,
            module_type="open",
            checks_version=1,
            checks=[],
            time=datetime(2026, 1, 1, tzinfo=UTC),
        )
        pair = Pair(
            image="i", driver=driver, installer=driver, status="built", evidence=[evidence], **row
        )
        files = {oci_blob_path(b.sha256): b for b in (layer, document, blob(b"{}"))}
        table = Driver(version=driver, branch=driver, max_cuda=None, end_of_life=None, gpus=())
        manifest = Manifest(
            schema=1,
            name="n",
            images=[image],
            installers=[installer],
            drivers=[table],
            pairs=[pair],
        )
        return out.write(Results(manifest, files | {image.file: raw}), cells, tmp_path / matrix)

    return write


def drivers(manifest):
    return [pair.driver for pair in manifest.pairs]


def test_a_partial_build_keeps_the_other_pairs(build):
    build("550")
    assert drivers(build("535")) == ["535", "550"]


def test_a_pair_goes_when_its_image_changes(build, out):
    build("550")
    assert drivers(build("535", disk=b"other")) == ["535"]
    assert len(json.loads((out.folder / "oci/index.json").read_text())["manifests"]) == 1
    assert len(list(out.folder.glob("oci/blobs/sha256/*"))) == 3


def test_a_pair_goes_when_its_files_are_gone(build, out):
    build("550")
    next(p for p in out.folder.glob("oci/blobs/sha256/*") if p.read_bytes() == b"550").unlink()
    assert drivers(build("535")) == ["535"]


def test_a_pair_goes_when_it_leaves_the_matrix(build):
    build("550")
    assert drivers(build("535", cells=CELLS[:1])) == ["535"]


def test_evidence_from_a_run_lasts_as_long_as_both_digests(build, out):
    def levels(manifest):
        return [evidence.level for evidence in manifest.pairs[0].evidence]

    static = build("550").pairs[0].evidence[0]
    out.record([static.model_copy(update={"level": "vm"})])
    assert levels(out.read_manifest()) == levels(build("550")) == ["static", "vm"]
    assert levels(build("550", disk=b"other")) == ["static"]
    assert levels(build("550")) == ["static", "vm"]


def test_cluster_evidence_lasts_as_long_and_stays_apart(build, out):
    def results(manifest):
        (pair,) = manifest.pairs
        assert [run.level for run in pair.evidence] == ["static"]
        return [run.result for run in pair.cluster_evidence]

    static = build("550").pairs[0].evidence[0]

    def record(result, day):
        update = {"level": "cluster", "result": result, "time": static.time.replace(day=day)}
        return results(out.record([static.model_copy(update=update)]))

    assert record("failed", day=2) == record("not-run", day=3) == ["failed"]
    assert record("passed", day=4) == results(build("550")) == ["passed"]
    assert results(build("550", disk=b"other")) == []
    assert results(build("550")) == ["passed"]


def test_not_run_neither_replaces_a_verdict_nor_outlives_one(build, out):
    static = build("550").pairs[0].evidence[0]

    def record(result, model):
        update = {"level": "gpu", "result": result, "gpu_model": model}
        evidence = out.record([static.model_copy(update=update)]).pairs[0].evidence
        return [(entry.result, entry.gpu_model) for entry in evidence[1:]]

    assert record("not-run", None) == [("not-run", None)]
    assert record("passed", "T4") == record("not-run", "T4") == [("passed", "T4")]
    assert record("failed", "T4") == [("failed", "T4")]


def test_a_changed_output_is_restored_and_is_no_link_to_the_cache(build, out):
    build("550")
    disk = out.folder / "images/i.raw"
    disk.write_bytes(b"DISK")
    (out.folder / "images/.i.raw.00.partial").touch()
    (out.folder / "images/mine.raw").touch()
    build("550")
    assert disk.read_bytes() == b"disk"
    assert disk.stat().st_nlink == 1
    assert sorted(path.name for path in disk.parent.iterdir()) == ["i.raw", "mine.raw"]


def test_writing_the_same_results_touches_nothing(build, out):
    def times():
        return {p: p.stat().st_ctime_ns for p in out.folder.rglob("*") if p.is_file()}

    build("550")
    before = times()
    build("550")
    assert times() == before


def test_someone_elses_manifest_is_left_alone(build, out):
    out.folder.mkdir()
    out.manifest_path.write_text('{"name": "my web app", "icons": []}')
    with pytest.raises(InputError, match="not a manifest"):
        build("550")
    assert "icons" in out.manifest_path.read_text()


def disks(out):
    return {path.name: path.read_bytes() for path in out.folder.glob("images/*")}


def test_a_second_matrix_leaves_the_first_ones_disks(build, out):
    build("550")
    assert out.warnings == []
    build("535", b"other", CELLS[:1], "second.yaml", "images/j.raw")
    build("535", b"other", CELLS[:1], "second.yaml", "images/j.raw")
    assert disks(out) == {"i.raw": b"disk", "j.raw": b"other"}
    first, second = out.warnings
    assert "matrix.yaml" in first
    assert "its own --out" in first
    assert "i.raw" in second


def test_a_second_matrix_with_the_same_image_id(build, out):
    build("550")
    build("550", b"other", matrix="second.yaml")
    aside = f"i-{hashlib.sha256(b'disk').hexdigest()[:12]}.raw"
    assert disks(out) == {aside: b"disk", "i.raw": b"other"}
    assert aside in out.warnings[1]


def test_a_folder_that_does_not_name_its_matrix_loses_no_disk(build, out):
    build("550")
    (out.folder / MARKER).unlink()
    build("535", b"other", CELLS[:1], file="images/j.raw")
    assert sorted(disks(out)) == ["i.raw", "j.raw"]


def test_nor_does_it_lose_one_to_an_image_of_the_same_id(build, out):
    build("550")
    (out.folder / MARKER).unlink()
    build("550", b"other")
    assert sorted(disks(out).values()) == [b"disk", b"other"]
    assert "kept" in out.warnings[1]


def test_a_copy_of_the_matrix_is_no_cause_for_a_warning(build, out):
    build("550")
    build("550", matrix="copy.yaml")
    assert out.warnings == []
    assert disks(out) == {"i.raw": b"disk"}


def test_a_matrix_removes_its_own_old_disk_and_says_so(build, out):
    build("550")
    build("535", b"other", CELLS[:1], file="images/j.raw")
    assert sorted(disks(out)) == ["j.raw"]
    assert [("removed" in line, "i.raw" in line) for line in out.warnings] == [(True, True)]


def test_the_task_warns_of_the_build_that_it_replaces(gpubake, here):
    """With every pair excluded, the build needs no packages."""
    made_up(here / "dist")
    project = project_of(here, MATRIX + "exclude: [{driver: '>0', reason: not today}]")
    (here / "matrix.lock").write_text(stand_in_lock(project).render())
    run = gpubake("build")
    assert run.code == 0, run.err
    assert "warning: kept dist/images/node.raw" in run.err, run.err
    assert (here / "dist/images/node.raw").exists()
