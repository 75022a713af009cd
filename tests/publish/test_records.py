"""The scan and the release notes that a store keeps beside its artifacts."""

import json
from datetime import datetime, timedelta

import pytest

from pipeline.errors import BuildError, HostError
from pipeline.formats.scan import Assessment, FeedState, Finding, Scan
from pipeline.publish.clock import now
from tests.support.publishing import record_scan
from tests.support.releases import KERNEL, built, contents, published

CVE = "CVE-2026-1000"
WITHDRAW = ("withdraw", "--os", "13.1.0", "--reason", CVE)


@pytest.fixture(autouse=True)
def second_build(run, dist):
    """13.1.0 is published, and 13.2.0 is built."""
    built(dist)
    run("publish")
    built(dist, oses=(("13.2.0", KERNEL),), libc="2.42", drivers=("570.211.01",))


def scan_of(store, hours_ago=0, problem=None):
    """Return a scan in which only the first image has the vulnerability."""
    finding = Finding(id=CVE, package="glibc", version="2.41", severity="high", feed="debian")
    # This shows that the same feed has judged glibc in both.
    unfixed = finding.model_copy(update={"id": "CVE-2026-1001"})
    artifacts = [
        Assessment(
            id=image["id"],
            kind="image",
            digest=f"sha256:{image['sha256']}",
            findings=[finding, unfixed] if image["os_version"] == "13.1.0" else [unfixed],
        )
        for image in published(store)["images"]
    ]
    time = now() - timedelta(hours=hours_ago)
    feeds = [FeedState(name="debian", date=time, problem=problem)]
    return Scan(time=time, feeds=feeds, artifacts=artifacts)


def notes(store, version="13.2.0"):
    return next(each for each in published(store)["notes"] if each["version"] == version)


def changes(store):
    return json.loads((store / notes(store)["data"]["file"]).read_text())


def test_a_new_os_version_and_a_new_driver_get_notes(run, store):
    assert "notes" not in published(store)
    assert "the notes of 13.2.0" in run("publish", "--dry-run").out
    run("publish")
    assert notes(store)["previous"] == "13.1.0"
    assert notes(store, "570.211.01")["previous"] == "550.163.01"
    assert "2.42" in (store / notes(store)["markdown"]["file"]).read_text()
    assert changes(store)["cves_fixed"] is None
    assert "nothing to change" in run("publish").out


def test_the_first_scan_of_both_versions_adds_the_vulnerabilities(run, store):
    run("publish")
    record_scan(scan_of(store, hours_ago=1))
    assert [cve["id"] for cve in changes(store)["cves_fixed"]] == [CVE]
    written = notes(store)
    record_scan(scan_of(store))
    assert notes(store) == written


def test_a_release_goes_out_without_its_notes(run, store, monkeypatch):
    def fail(*arguments):
        raise HostError("the store does not answer")

    with monkeypatch.context() as patch:
        patch.setattr("pipeline.publish.release_notes.compare", fail)
        assert "the notes of 13.2.0 are left to the next" in run("publish").err
    assert (len(published(store)["pairs"]), "notes" in published(store)) == (2, False)
    record_scan(scan_of(store))
    assert notes(store)["has_vulnerabilities"]


def test_a_failed_or_older_scan_leaves_the_last_good_one(store):
    record_scan(scan_of(store, hours_ago=1))
    before = contents(store)
    with pytest.raises(HostError, match="not recorded: cut short"):
        record_scan(scan_of(store, problem="cut short"))
    with pytest.raises(BuildError, match="has a later one"):
        record_scan(scan_of(store, hours_ago=2))
    assert contents(store) == before


def test_a_scan_that_is_dated_in_the_future_is_replaced(store):
    record_scan(scan_of(store, hours_ago=-1000))
    record_scan(scan_of(store))
    assert datetime.fromisoformat(published(store)["scan"]["time"]) <= now()


def test_a_mirror_has_them(run, here, store):
    run("publish")
    record_scan(scan_of(store))
    run("mirror", "--to", "copy", "--channel", "preview")
    for path in (published(store)["scan"]["file"], notes(store)["markdown"]["file"]):
        assert (here / "copy" / path).read_bytes() == (store / path).read_bytes()


def test_damage_is_found_holds_up_no_withdrawal_and_is_repaired(run, store):
    run("publish")
    record_scan(scan_of(store))
    paths = (published(store)["scan"]["file"], notes(store)["data"]["file"])
    for path in paths:
        (store / path).write_text("{}")
    found = run("verify", expect=1).out
    assert all(f"{path} has changed" in found for path in paths)
    run(*WITHDRAW)
    run("repair")
    run("verify")
    assert "scan" not in published(store)
    assert changes(store)["old"] == "13.1.0"


def test_prune_deletes_what_was_replaced_and_the_notes_of_what_it_removes(run, store):
    run("publish")
    record_scan(scan_of(store, hours_ago=1))
    record_scan(scan_of(store))
    run(*WITHDRAW)
    prune = ("prune", "--older-than", "0", "--apply")
    run(*prune)
    assert len(list((store / "scans").iterdir())) == 1
    assert len(list((store / "notes").iterdir())) == 4
    run("verify")
    run("withdraw", "--os", "13.2.0", "--reason", "superseded")
    run(*prune)
    assert not list(store.glob("notes/*"))
