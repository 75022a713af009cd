"""`update` with a missing or stale lock, an archive that is down, or a write that fails."""

from pathlib import Path

import pytest

from pipeline.host import shipped
from pipeline.vendors.nvidia.pins import toolkit
from tests.support.files import edit
from tests.support.updating import files, new_kernel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkits")]


def test_an_archive_that_is_down_is_named_for_each_row_that_needs_it(archive, lock, update):
    lock()
    (archive.server.folder / "debian/dists/stable/InRelease").unlink()
    problems = update(code=3)["problems"]
    assert [each["subject"] for each in problems] == ["OS version 13.1.0", "driver 550.163.01"]
    assert all("cannot get a signed index" in each["message"] for each in problems)


def test_a_missing_lock_is_made_and_a_stale_one_refused(update, gpubake, here):
    assert update("--dry-run")["first_lock"]
    assert not (here / "matrix.lock").exists()
    result = update()
    assert result["changed"] is True
    assert result["os"] == []
    assert len(result["pairs"]) == 1
    edit(here, "13.1.0", "13.2.0")
    before = files(here)
    run = gpubake("update")
    assert run.code == 2
    assert "Run `gpubake lock`" in run.err
    assert run.out == ""
    assert files(here) == before


def test_an_installed_matrix_is_only_looked_at(update, gpubake, here, monkeypatch):
    monkeypatch.setattr(shipped, "IS_INSTALLED", True)
    monkeypatch.setattr(shipped, "MATRICES", here)
    run = gpubake("update")
    assert run.code == 2
    assert "gpubake init" in run.err
    assert update("--dry-run")["lock"] == "dist/matrix.lock"


def test_both_files_are_written_or_neither(archive, lock, gpubake, here, monkeypatch):
    lock()
    new_kernel(archive)
    before = files(here)
    replace = Path.replace

    def failing(source, target):
        if Path(target).name == "matrix.yaml":
            raise OSError(5, "Input/output error")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    assert gpubake("update").code == 3
    assert files(here) == before


def test_an_edit_made_meanwhile_is_not_overwritten(archive, lock, gpubake, here, monkeypatch):
    lock()
    new_kernel(archive)
    old_lock = files(here)["matrix.lock"]
    monkeypatch.setattr(
        toolkit, "module_versions", lambda *_: edit(here, "os:", "os: # mine") or []
    )
    run = gpubake("update")
    assert run.code == 2
    assert "changed during the update" in run.err
    assert files(here)["matrix.lock"] == old_lock
