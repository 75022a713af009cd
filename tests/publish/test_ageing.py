"""A store that grows: its size, its history, and `retention`."""

import errno
import json
from datetime import timedelta

import pytest

from pipeline.publish.clock import now
from pipeline.stores import folder
from pipeline.stores.layout import SIGNED_MANIFEST
from tests.support.files import write
from tests.support.releases import CHECKED, KERNEL, built, contents, published, write_by_hand

LIMIT = "pipeline.stores.base.MAX_DOCUMENT_BYTES"
PREVIEW = ("--channel", "preview")
NOW = ("--apply", "--older-than", "0")
MATRIX = """\
schema: 1
name: node
toolkit: 1.20.2
os: [{version: 1, base: debian-13}]
drivers: [{version: 550, source: debian-13}]
retention: {keep: 2}
"""


def nights(*numbers, line=13):
    return [(f"{line}.{n}.0", f"6.12.{n}+deb13-amd64") for n in numbers]


def channels(store):
    return {pair["os_version"]: pair["channel"] for pair in published(store)["pairs"]}


def test_passed_checks_are_beside_the_manifest(run, dist, store):
    def filed():
        (pair,) = published(store)["pairs"]
        return pair, json.loads((store / pair["evidence_file"]["file"]).read_text())["evidence"]

    built(dist, runs=CHECKED)
    run("publish")
    failed = {"name": "cuda", "result": "failed", "detail": "wrong numbers"}
    gpu = {"level": "gpu", "result": "failed", "checks": [*CHECKED[0]["checks"], failed]}
    built(dist, runs=[gpu])
    run("publish")
    pair, runs = filed()
    assert [(r["checks"], r["checks_omitted"]) for r in pair["evidence"]] == [
        ([], 1),
        ([failed], 1),
    ]
    assert [r["checks"] for r in runs] == [CHECKED[0]["checks"], gpu["checks"]]
    assert "2 checks" in (store / "index.html").read_text()
    run("prune", "--apply")
    assert len(list(store.glob("evidence/*"))) == 1
    run("verify")


def test_no_write_passes_the_readers_limit_and_withdraw_has_room(run, dist, store, monkeypatch):
    built(dist, nights(*range(1, 9)))
    run("publish")
    monkeypatch.setattr(LIMIT, (store / SIGNED_MANIFEST).stat().st_size * 4 // 3 + 100)
    before = (store / SIGNED_MANIFEST).read_bytes()
    built(dist, nights(9))
    assert "kept for withdrawals" in run("publish", expect=1).err
    promotion = ("--driver", "550", "--override", "needed")
    assert "kept for withdrawals" in run("promote", *promotion, expect=1).err
    long = ("--driver", "550", "--reason", "x" * 1000)
    assert "shorter reason" in run("withdraw", *long, expect=1).err
    assert (store / SIGNED_MANIFEST).read_bytes() == before
    assert "warning" in run("withdraw", "--driver", "550", "--reason", "Xid 119").err
    run("prune", *NOW)
    run("verify")


@pytest.mark.parametrize("task", [("repair",), ("withdraw", "--os", "13.1.0", "--reason", "x")])
def test_a_manifest_past_the_limit_is_shrunk(run, dist, store, monkeypatch, task):
    """As an earlier release could write one, with every check in it."""
    checks = [{"name": "boot", "result": "passed", "detail": "x" * 100_000}]
    built(dist, nights(1, 2), runs=[{"level": "vm", "checks": checks}])
    with monkeypatch.context() as patch:
        patch.setattr(
            "pipeline.publish.tasks.publish.split_off_check_texts", lambda made: (made, {})
        )
        patch.setattr(
            "pipeline.publish.transfer.check_details.EvidenceFileWriter.write_files",
            lambda _, manifest, __: manifest,
        )
        run("publish")
    monkeypatch.setattr(LIMIT, 200_000)
    assert "gpubake repair" in run("verify", expect=2).err
    run(*task)
    run("verify")


def test_repair_shrinks_a_manifest_that_an_earlier_release_has_indented(
    run, dist, store, here, monkeypatch
):
    built(dist, nights(1, 2))
    run("publish")
    size = (store / SIGNED_MANIFEST).stat().st_size
    write_by_hand(here, published(store) | {"serial": 2}, indent=2)
    monkeypatch.setattr(LIMIT, size + 1000)
    assert "gpubake repair" in run("verify", expect=2).err
    run("repair")
    assert (store / SIGNED_MANIFEST).stat().st_size < size + 1000


def test_retention_retires_and_later_removes(run, dist, store, here):
    built(dist, nights(*range(7, 13)) + nights(1, line=12))
    run("publish")
    run("prune", *NOW)
    assert set(channels(store).values()) == {"preview"}

    write(here, {"matrix.yaml": MATRIX})
    before = contents(store)
    assert "retired less than 30 days ago" in run("prune").out
    assert contents(store) == before
    run("prune", "--apply")
    serving = dict.fromkeys(("12.1.0", "13.11.0", "13.12.0"), "preview")
    assert channels(store) == serving | {f"13.{n}.0": "deprecated" for n in (7, 8, 9, 10)}
    (ground,) = published(store)["pairs"][1]["withdrawal"]["grounds"]
    assert ground["retired"] is True
    assert ground["successor"] == "13.12.0"

    run("prune", "--apply", "--older-than", "30")
    assert len(channels(store)) == 7
    run("prune", "--apply")
    assert channels(store) == serving | {f"13.{n}.0": "deprecated" for n in (9, 10)}
    run("prune", *NOW)
    assert channels(store) == serving
    assert len(list(store.glob("images/*"))) == 3
    run("verify")


@pytest.mark.parametrize("selection", [(), ("--os", "13.1.0")])
def test_bringing_a_retired_version_back_frees_no_withdrawn_driver(
    run, dist, store, here, selection
):
    built(dist, nights(1, 2, 3), drivers=("535.1", "550.1"))
    run("publish")
    run("withdraw", *selection, "--driver", "550", "--reason", "Xid 119", "--successor", "535")
    write(here, {"matrix.yaml": MATRIX})
    run("prune", "--apply")
    assert channels(store)["13.1.0"] == "deprecated"
    run("promote", "--restore", "--os", "13.1.0")
    good, bad = published(store)["pairs"][:2]
    assert good["channel"] == "preview"
    assert bad["channel"] == "deprecated"
    assert bad["withdrawal"]["reason"] == "Xid 119"
    assert bad["withdrawal"]["successor"] == "535"


def test_retention_spares_what_nodes_have_no_other_of(run, dist, store, here):
    built(dist, nights(1), drivers=("535.1",))
    run("publish")
    built(dist, [*nights(2, 3, 4, 6, 7), ("13.5.0", "6.16.1+deb13-amd64")])
    run("publish")
    run("promote", "--os", "13.2.0", "--override", "test")
    write(here, {"matrix.yaml": MATRIX})
    run("prune", *NOW, "--keep", "13.3.0")
    assert list(channels(store)) == [f"13.{n}.0" for n in (1, 2, 3, 5, 6, 7)]
    write(here, {"matrix.yaml": MATRIX.replace("name: node", "name: other")})
    assert "that store's own matrix" in run("prune", *NOW, expect=2).err


@pytest.mark.parametrize("has_retention", [False, True])
def test_history_is_compressed_and_only_retention_cuts_it(
    run, dist, store, here, monkeypatch, has_retention
):
    monkeypatch.setattr("pipeline.publish.history._WORTH_PACKING", 0)
    monkeypatch.setattr("pipeline.publish.retention._MOST_REVISIONS", 4)
    monkeypatch.setattr("pipeline.publish.retention._FEWEST_REVISIONS", 2)
    write(here, {"matrix.yaml": MATRIX} if has_retention else {})
    built(dist, nights(1, 2))
    run("publish")
    run("mirror", "--to", "behind", *PREVIEW)
    for number in range(5):
        run("withdraw", "--os", "13.1.0", "--reason", f"reason {number}")
    run("prune", "--apply")
    filed = sorted(path.name for path in store.glob("revisions/*"))
    first = "4.dsse.json.zst" if has_retention else "1.dsse.json.zst"
    assert filed[0] == first
    assert filed[-1].endswith(".json")
    assert "nothing to change" in run("prune", "--apply").out
    for copy in ("behind", "new"):
        run("mirror", "--to", copy, *PREVIEW)
        run("verify", "--from", copy)
    run("verify")


def test_a_quick_verify_hashes_what_is_new_and_looks_for_the_rest(run, dist, store, monkeypatch):
    built(dist, nights(1))
    with monkeypatch.context() as patch:
        patch.setattr("pipeline.publish.manifest_writer.now", lambda: now() - timedelta(days=3))
        run("publish")
    built(dist, nights(2))
    run("publish")
    for number in range(11):
        run("withdraw", "--os", "13.1.0", "--reason", f"a busy day, {number}")
    old, new = sorted(store.glob("images/*"))
    old.write_bytes(old.read_bytes()[::-1])
    assert "what serial 1 had: only looked for" in run("verify", "--quick").out
    assert old.name in run("verify", expect=1).out
    old.unlink()
    new.write_bytes(new.read_bytes()[::-1])
    report = run("verify", "--quick", expect=1).out
    assert f"{old.name} is missing" in report
    assert f"{new.name} has changed" in report


@pytest.mark.parametrize("has_report", [True, False])
def test_prune_frees_a_full_disk_or_names_the_store(run, dist, store, monkeypatch, has_report):
    def used():
        return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

    built(dist, nights(1, 2, 3))
    run("publish")
    run("withdraw", "--os", "13.1.0", "--os", "13.2.0", "--reason", "old")
    if not has_report:
        (store / "index.html").unlink()
        (store / "manifest.schema.json").unlink()
    room, original = used(), folder.FolderStore.write

    def write_if_it_fits(self, path, content):
        with self._translate_full_disk(path):
            if used() + len(content) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
        original(self, path, content)

    monkeypatch.setattr(folder.FolderStore, "write", write_if_it_fits)
    if has_report:
        run("prune", *NOW)
        assert list(channels(store)) == ["13.3.0"]
        run("verify")
    else:
        assert "the store at store has no room" in run("prune", *NOW, expect=3).err
        assert json.loads((store / "manifest.json").read_text()) == published(store)


def test_half_written_files_of_killed_runs_are_removed(run, dist, store, here):
    built(dist, [("13.1.0", KERNEL)])
    run("publish")
    run("mirror", "--to", "copy", *PREVIEW)
    places = ("", "oci/", "revisions/", "images/")
    for name, task in (("store", ("prune", "--apply")), ("copy", ("mirror", "--to", "copy"))):
        write(here / name, {f"{place}.x.json.0123abcd.partial": "half" for place in places})
        with folder.atomic_open(here / name / "under-way", like=None) as file:
            file.write(b"x")
            file.flush()
            run(*task, *(PREVIEW if name == "copy" else ()))
            assert len(list((here / name).rglob("*.partial"))) == 1
