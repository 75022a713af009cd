"""`update` adds a driver's new release, or raises its revision."""

from datetime import date

import pytest

from pipeline.update.changes import Update
from pipeline.update.report import make_report
from tests.support.files import edit, project_of, stand_in_lock, write
from tests.support.nvidia import small_runfile
from tests.support.updating import DRIVER, H200, L4, V100, add_driver, runfile, steps_by_pair

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkits")]


def test_a_new_driver_leaves_the_old_one_as_it_was(archive, security, lock, update, gpubake, here):
    add_driver(archive, "550.163.01-3", [V100, L4])
    edit(here, "{open: nv-dkms}", "{proprietary: nv-dkms}")
    edit(here, DRIVER, "{version: '550', source: local, revision: 3}  # ours")
    old = lock().drivers["550/r3/amd64"]
    steps = steps_by_pair(here)
    add_driver(archive, "550.210.02-1", [V100 | {"legacybranch": "470.xx"}, L4, H200])
    security.add("libtirpc3t64", "2")
    security.publish()

    summary = gpubake("update").out
    assert "1 lost, 1 gained\n  - **lost**: Tesla V100 (10de:1db1), proprietary\n" in summary
    assert r"gained: H200 \<b\>\@all\</b\> (10de:2335)" in summary
    assert (
        "  - {version: '550.163.01', source: local, revision: 3}  # ours\n"
        "  - {version: '550.210.02', source: local}\nos:"
    ) in (here / "matrix.yaml").read_text()
    drivers = lock().drivers
    assert list(drivers) == ["550.163.01/r3/amd64", "550.210.02/r1/amd64"]
    assert drivers["550.163.01/r3/amd64"] == old
    pair = ("13.1.0", "550.163.01")
    assert steps_by_pair(here)[pair].keys() == steps[pair].keys()
    assert update()["revisions"] == []


def test_a_fix_in_the_base_or_new_packaging_raises_the_revision(
    archive, security, lock, update, here
):
    lock()
    archive.add("python3-minimal", "2")
    archive.publish()
    assert not update()["changed"]

    security.add("libtirpc3t64", "2")
    security.publish()
    result = update()
    assert [move["name"] for move in result["revisions"][0]["security"]] == ["libtirpc3t64"]
    assert result["os"] == []
    assert [pair["revision"] for pair in result["pairs"]] == [2]
    assert not {"modules", "image"} & {step["kind"] for step in result["steps"]}

    add_driver(archive, "550.163.01-3")
    assert update()["revisions"][0]["packaging"][0]["new"] == "550.163.01-3"
    assert "{version: 550, source: local, revision: 3}" in (here / "matrix.yaml").read_text()
    assert list(lock().drivers) == ["550/r3/amd64"]
    assert not update()["changed"]


def test_rules_that_stop_short_of_a_successor_are_named(archive, lock, update, here):
    rules = "[{os: 13.1.0, driver: 550.90, reason: hangs}, {kernel: '>6.12.120', driver: 550.210, reason: new}]"  # noqa: E501
    edit(here, "schema: 1", f"schema: 1\nexclude: {rules}")
    edit(here, DRIVER, DRIVER + "\n  - {version: 550.90.07, source: local}")
    index = "patches: [{file: a.patch, driver: 550.163.01}]"
    write(here, {"patches/a.patch": "x", "patches/patches.yaml": index})
    lock()
    archive.add_kernel("6.12.122")
    add_driver(archive, "550.210.02-1")
    result = update()
    assert result["notes"][1:] == [
        "patch a.patch applies to 13.1.0 with 550.163.01, and not to 13.1.0 with 550.210.02",
        "13.1.1 with 550.90.07 will be built, though 13.1.0 with 550.90.07 is excluded: hangs",
    ]
    assert [pair["reason"] for pair in result["pairs"]] == [None, None, None, "new"]
    # The fixture's first package has no list.
    assert result["drivers"][0]["gpus_lost"] is None
    assert "no readable supported-gpus.json" in result["problems"][0]["message"]


def test_nvidias_releases_are_followed_and_an_own_runfile_is_not(nvidia, lock, update, here):
    own = "{version: 595.45.04, source: nvidia, runfile: own.run, fabric_manager: false}"
    write(here, {"own.run": small_runfile("595.45.04")})
    edit(here, "drivers:", f"drivers:\n  - {own}")
    lock()
    nvidia.release("580.105.08", runfile("580.105.08", [L4, H200]))
    nvidia.release("595.91.07")
    (new,) = update()["drivers"]
    assert new["version"] == "580.105.08"
    assert new["gpus_lost"] == []
    assert [gpu["pci_id"] for gpu in new["gpus_gained"]] == ["10de:2335"]
    assert lock().drivers["580.105.08/r1/amd64"].fabric[0].version == "580.105.08"


def test_an_unreachable_archive_holds_back_only_its_own(
    nvidia, security, lock, update, gpubake, here, monkeypatch
):
    old = lock().drivers["580/r1/amd64"]
    monkeypatch.setenv("GPUBAKE_MIRROR_NVIDIA_DOCS", "http://127.0.0.1:1")
    run = gpubake("update")
    assert run.code == 3
    assert "### Not checked\n\n- Of driver 580.95.05" in run.out

    nvidia.release("580.95.05", runfile("580.95.05", [V100]))
    security.add("libtirpc3t64", "2")
    security.publish()
    result = update()
    assert len(result["problems"]) == 1
    assert result["revisions"][0]["revision"] == 2
    assert lock().drivers["580/r2/amd64"].documentation == old.documentation


@pytest.mark.parametrize(
    ("today", "status"),
    [(date(2026, 3, 2), None), (date(2026, 3, 3), "near"), (date(2026, 6, 1), "past")],
)
def test_an_end_of_life_is_near_for_90_days(here, cache, today, status):
    project = project_of(here)
    lock = stand_in_lock(project)
    ends = make_report(project, lock, Update(project, lock, (), (), (), (), ()), cache, today)
    statuses = {each["branch"]: each["status"] for each in ends["end_of_life"]}
    assert statuses.get("535") == status
    assert statuses["550"] == "past"
