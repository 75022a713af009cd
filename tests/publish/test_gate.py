"""The gate of `promote`: first its rules, and then that there is no way round it."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.formats.built_pairs import built_pairs
from pipeline.formats.manifest import Gate, Manifest
from pipeline.formats.scan import Assessment, FeedState, Finding, Gap, Scan
from pipeline.publish.clock import now
from pipeline.publish.gate import Gatekeeper
from tests.support.feeds import PlantedFeeds
from tests.support.publishing import record_scan, write_matrix
from tests.support.releases import DRIVER, built, published, with_fallback

CVE = "CVE-2026-1000"
NOW = datetime(2026, 5, 20, 23, 59, tzinfo=UTC)
PROMOTE = ("promote", "--os", "13.1.0")


@pytest.fixture
def pair(dist):
    (only,) = built_pairs(built(dist, runs=({"level": "vm"}, {"level": "gpu"})))
    return only


def finding(severity="high", fixed_version="2", id=CVE, **more):
    facts = {"package": "linux", "version": "1", "feed": "debian"}
    return Finding(id=id, severity=severity, fixed_version=fixed_version, **facts, **more)


def gap(package="nvidia-driver", **more):
    return Gap(package=package, reason="no feed covers it", **more)


def risk(until="2026-05-20", **what):
    return {"reason": "not reachable", "until": until, **what}


def scan_of(pair, *in_image, time=NOW, feed_date=None):
    image, installer = pair.digests
    findings = [each for each in in_image if isinstance(each, Finding)]
    gaps = [each for each in in_image if isinstance(each, Gap)]
    artifacts = [
        Assessment(id="image", kind="image", digest=image, findings=findings, not_assessed=gaps),
        Assessment(id="installer", kind="installer", digest=installer),
    ]
    feeds = [FeedState(name="debian", date=feed_date or time)]
    return Scan(time=time, feeds=feeds, artifacts=artifacts)


def objection(pair, scan, **settings):
    gate = Gate(**{"fail_on": "high", "ignore_unfixed": False, "max_scan_days": 3} | settings)
    return Gatekeeper(gate, scan, NOW).objection_to(pair)


@pytest.mark.parametrize(
    ("found", "settings"),
    [
        (finding("medium"), {}),
        (finding("critical", fixed_version=None), {"ignore_unfixed": True}),
        (finding("unknown", fixed_version=None), {"ignore_unfixed": True}),
        (finding(), {"accepted": [risk(cve=CVE)]}),
        (finding(id="GO-2026-1", aliases=[CVE]), {"accepted": [risk(cve=CVE)]}),
        (gap(), {"accepted": [risk(not_assessed="nvidia-driver")]}),
        (gap(advisories=[CVE]), {"accepted": [risk(cve=CVE)]}),
    ],
)
def test_what_passes(pair, found, settings):
    assert objection(pair, scan_of(pair, found), **settings) is None


@pytest.mark.parametrize(
    ("found", "settings", "words"),
    [
        (finding(), {}, f"has {CVE} (high)"),
        (finding(), {"ignore_unfixed": True}, f"has {CVE} (high)"),
        (finding(fixed_version=None), {}, f"has {CVE} (high)"),
        (finding("unknown"), {"fail_on": "critical"}, f"has {CVE} (of unknown severity)"),
        (finding(), {"accepted": [risk(cve="CVE-2026-10001")]}, f"has {CVE} (high)"),
        (
            finding(),
            {"accepted": [risk("2026-05-19", cve=CVE)]},
            f"has {CVE} (high, accepted only until 2026-05-19)",
        ),
        (gap(), {"ignore_unfixed": True}, "was not assessed for nvidia-driver"),
        (
            gap(advisories=[CVE, "CVE-2026-2000"]),
            {"accepted": [risk(cve=CVE)]},
            "was not assessed for nvidia-driver",
        ),
        (
            gap("", scope="artifact"),
            {"accepted": [risk(cve=CVE)]},
            "was not assessed: no feed covers it",
        ),
    ],
)
def test_what_stops_a_pair(pair, found, settings, words):
    assert objection(pair, scan_of(pair, found), **settings) == f"the image {words}"


@pytest.mark.parametrize("old", ["time", "feed_date"])
def test_an_old_scan_stops_it_and_so_do_old_feeds(pair, old):
    assert objection(pair, scan_of(pair, **{old: NOW - timedelta(days=3)})) is None
    scan = scan_of(pair, **{old: NOW - timedelta(days=4)})
    assert objection(pair, scan) == "the scan's data is of 2026-05-16, which is over 3 days ago"


def test_a_scan_that_is_dated_in_the_future_stops_it(pair):
    assert objection(pair, scan_of(pair, time=NOW + timedelta(minutes=5))) is None
    scan = scan_of(pair, time=NOW + timedelta(days=365))
    assert objection(pair, scan) == "the scan is dated 2027-05-20, so a clock is wrong"


def test_a_scan_of_other_bytes_does_not_count(pair, here):
    (other,) = built_pairs(built(here / "other", libc="2.42"))
    assert other.ids == pair.ids
    assert "the image is not in the scan" in objection(pair, scan_of(other))


def channel(store):
    return published(store)["pairs"][0]["channel"]


def test_the_store_keeps_its_gate_for_a_run_with_no_matrix(run, pair, here, store):
    write_matrix(here, "{gate: {fail_on: high}}")
    run("publish", "--override", "urgent")
    assert (channel(store), published(store)["writer_needs"]) == ("preview", ["gate"])
    (here / "matrix.yaml").unlink()
    refused = run(*PROMOTE, expect=1).err
    assert "the store has no scan" in refused
    assert "smoke" not in refused
    record_scan(scan_of(pair, finding("medium"), time=now()))
    run(*PROMOTE)
    assert channel(store) == "supported"


def test_a_refused_run_has_recorded_the_gate(run, pair, here, store):
    run("publish")
    write_matrix(here, "{gate: {fail_on: high}}")
    run(*PROMOTE, "--dry-run", expect=1)
    assert "gate" not in published(store)
    run(*PROMOTE, expect=1)
    for section, name in [("{}", "node"), ("{gate: {fail_on: never}}", "other"), ("[", "node")]:
        write_matrix(here, section, name)
        assert "the store has no scan" in run(*PROMOTE, expect=1).err
    write_matrix(here, "{gate: {fail_on: never}}")
    assert "takes the store's gate off" in run(*PROMOTE).err
    assert "writer_needs" not in published(store)


def test_a_slip_in_the_gate_stops_a_promotion_and_no_withdrawal(run, pair, here, store):
    run("publish")
    write_matrix(here, "{gate: {fail_on: hihg}}")
    assert "fail_on" in run(*PROMOTE, expect=2).err
    assert channel(store) == "preview"
    run("withdraw", "--os", "13.1.0", "--reason", CVE)
    run(*PROMOTE, "--restore")


def test_each_task_says_when_it_changes_the_gate(run, pair, here):
    write_matrix(here, "{gate: {fail_on: high}}")
    assert "takes over the matrix's gate" in run("publish").err
    assert "gate" not in run("renew").err
    write_matrix(here, "{gate: {fail_on: never}}")
    assert "takes the store's gate off" in run("renew").err


def test_an_override_is_recorded_with_what_it_set_aside(run, pair, here, store):
    write_matrix(here, "{gate: {fail_on: high}}")
    run("publish")
    record_scan(scan_of(pair, finding(), time=now()))
    run(*PROMOTE, "--override", "worse without it")
    (override,) = published(store)["pairs"][0]["overrides"]
    assert override["reason"] == "worse without it"
    assert override["lacking"] == f"the image has {CVE} (high)"
    run("publish")  # The pair does not count as one that has failed a test since.


def test_a_scan_that_was_tampered_with_stops_it(run, pair, here, store):
    write_matrix(here, "{gate: {fail_on: high}}")
    run("publish")
    record_scan(scan_of(pair, time=now()))
    (store / published(store)["scan"]["file"]).write_text("{}")
    assert "scan is lost or cannot be read" in run(*PROMOTE, expect=1).err


def test_what_is_let_pass_and_what_has_ended_is_said(run, pair, here):
    accepted = [risk("2999-01-01", cve=CVE.lower()), risk("2020-01-01", not_assessed="agent")]
    gate = {"fail_on": "HIGH", "ignore_unfixed": True, "accepted": accepted}
    write_matrix(here, json.dumps({"gate": gate}))
    run("publish")
    unfixed = finding(id="CVE-2026-2000", fixed_version=None)
    record_scan(scan_of(pair, finding(), unfixed, time=now()))
    said = run(*PROMOTE).err
    assert f"{CVE} is accepted until 2999-01-01: not reachable" in said
    assert "ignores 1 vulnerability with no fix yet: CVE-2026-2000" in said
    assert "the unassessed agent ended on 2020-01-01, and counts no more" in said


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        (f"{{cve: {CVE}, reason: x}}", "until"),
        (f"{{cve: {CVE}, until: 2027-01-31}}", "reason"),
        (f"{{cve: {CVE}, reason: x, until: 01/02/2027}}", "YYYY-MM-DD"),
        (f"{{cve: {CVE}, reason: x, until: 2027-02-30}}", "until"),
        ("{cve: CVE-2026, reason: x, until: 2027-01-31}", "is not the id of a vulnerability"),
        ("{reason: x, until: 2027-01-31}", "either `cve` or `not_assessed`"),
    ],
)
def test_a_faulty_risk_is_refused(run, here, entry, words):
    write_matrix(here, f"{{gate: {{fail_on: high, accepted: [{entry}]}}}}")
    assert words in run("publish", expect=2).err


def test_the_hint_for_missing_gpu_evidence_names_both_ways_to_get_it(run, dist):
    built(dist)
    run("publish")
    hint = run(*PROMOTE, expect=1).err
    assert "smoke --on ec2" in hint
    assert "smoke --on node" in hint


def with_installer(scan, installer, *findings):
    own = Assessment(id=installer.id, kind="installer", digest=installer.digest, findings=findings)
    others = [each for each in scan.artifacts if each.digest != own.digest]
    return scan.model_copy(update={"artifacts": (*others, own)})


def test_a_pair_is_stopped_for_the_fallback_installer_that_would_follow_it(run, dist, here):
    made = with_fallback(dist, built(dist, runs=({"level": "vm"}, {"level": "gpu"})))
    (pair,), (fallback,) = built_pairs(made), made.fallbacks
    write_matrix(here, "{gate: {fail_on: high}}")
    assert "does not pass the gate" not in run("publish").err
    record_scan(with_installer(scan_of(pair, time=now()), fallback, finding()))
    assert f"the fallback installer {fallback.tag} has {CVE}" in run(*PROMOTE, expect=1).err
    record_scan(with_installer(scan_of(pair, time=now()), fallback))
    run(*PROMOTE)

    # Once pools may take it, it is no reason to keep a pair from them.
    built(dist, oses=[("13.2.0", "6.12.2+deb13-amd64")], runs=({"level": "vm"}, {"level": "gpu"}))
    run("publish")
    (later,) = built_pairs(Manifest.model_validate_json((dist / "manifest.json").read_text()))
    record_scan(with_installer(scan_of(later, time=now()), fallback, finding()))
    run("promote", "--os", "13.2.0")


@pytest.mark.parametrize(("package", "is_held"), [("nvidia-driver", True), ("glibc", False)])
def test_a_fallback_installer_is_no_way_round_what_is_known_of_its_driver(
    run, pair, dist, here, store, package, is_held
):
    write_matrix(here, "{gate: {fail_on: high}}")
    run("publish")
    found = finding().model_copy(update={"package": package})
    record_scan(with_installer(scan_of(pair, time=now()), pair.installer, found))
    with_fallback(dist, Manifest(schema=1, name="node"), revision=2)
    done = run("publish", expect=1 if is_held else 0)
    assert (f"held back: driver {DRIVER} has {CVE} (high)" in done.out) == is_held
    assert ("fallbacks" not in published(store)) == is_held

    gate = {"fail_on": "high", "accepted": [risk("2999-01-01", cve=CVE)]}
    write_matrix(here, json.dumps({"gate": gate}))
    run("publish")
    assert published(store)["fallbacks"]


def test_a_fallback_installer_that_meets_no_promotion_is_warned_of(run, gpubake, dist, here):
    warning = f"may take {DRIVER}-debian13, which does not pass the gate"
    with_fallback(dist, Manifest(schema=1, name="node"))
    assert "gate" not in run("publish").err
    write_matrix(here, "{gate: {fail_on: high}}")
    assert f"{warning}: the store has no scan" in run("publish").err

    feeds = PlantedFeeds().nvidia(CVE, "550.200.01").save(here / "feeds", 0)
    scan = ("scan", "--to", "store", "--key", "keys/signing.key", "--feeds", feeds)
    assert f"{warning}: the fallback installer {DRIVER}-debian13 has {CVE}" in gpubake(*scan).err
    run("withdraw", "--driver", "550", "--reason", CVE)
    assert warning not in gpubake(*scan).err
