import json

import pytest

from pipeline.formats.scan import Scan, parse_scan
from pipeline.vulnerabilities.readers.debian import DebianTracker
from tests.support import sboms
from tests.support.fleets import Release, withdrawn


@pytest.fixture
def scan(gpubake, here, planted):
    def run(*flags, days_old=0):
        return gpubake("scan", "--feeds", planted.save(here / "feeds", days_old), *flags)

    return run


def found(done):
    artifacts = json.loads(done.out)["artifacts"]
    return {(each["id"], each["package"]) for one in artifacts for each in one["findings"]}


def test_a_build_with_no_advisory_is_clean_and_names_its_feeds(scan, dist):
    done = scan("--fail-on", "negligible")
    assert (done.code, done.err) == (0, "")
    assert done.out.startswith("No known vulnerability in 1 image and 1 installer.\n")
    assert "feeds: debian of 20" in done.out


def test_each_kind_of_software_is_found(scan, dist, planted):
    planted.debian("CVE-2026-1001", "bash", "5.2.37-3")
    planted.debian("CVE-2026-1002", "lvm2", "2.03.31-3")
    planted.debian("CVE-2026-1003", "linux", "6.12.108-1")
    planted.debian("CVE-2026-1004", "nvidia-graphics-drivers")
    planted.go("CVE-2026-1005", "stdlib", "1.26.2")
    planted.go("CVE-2026-1006", "github.com/containerd/containerd/v2", "2.3.9")
    planted.nvidia("CVE-2026-1007", "550.170.01")
    # Both feeds have the toolkit's, and it is reported once.
    planted.toolkit("CVE-2026-1008", "1.20.3")
    planted.go("CVE-2026-1008", "github.com/NVIDIA/nvidia-container-toolkit", "1.20.3")
    done = scan("--json")
    assert done.code == 0
    assert found(done) == {
        ("CVE-2026-1001", "bash"),
        ("CVE-2026-1002", "lvm2"),
        ("CVE-2026-1003", "linux"),
        ("CVE-2026-1004", "nvidia-graphics-drivers"),
        ("CVE-2026-1005", "stdlib"),
        ("CVE-2026-1006", "github.com/containerd/containerd/v2"),
        ("CVE-2026-1007", "nvidia-driver"),
        ("CVE-2026-1008", "nvidia-container-toolkit"),
    }
    assert json.loads(done.out)["counts"] == {"critical": 1, "high": 7}


def test_the_text_answers_first_and_stays_short(scan, dist, planted):
    for number in range(1000, 1700):
        planted.debian(f"CVE-2026-{number}", "linux", severity="medium" if number % 2 else None)
    planted.debian("CVE-2026-2000", "glibc", "2.41-13", severity="critical")
    lines = scan().out.splitlines()
    assert lines[0] == (
        "701 known vulnerabilities in 1 image and 1 installer: 1 critical, 350 unknown, "
        "350 medium. With a fix: 1."
    )
    assert len(lines) < 15
    assert scan("--all").out.count("CVE-2026-") == 701


@pytest.mark.parametrize(
    ("severity", "fixed", "flags", "failure"),
    [
        ("high", "2.41-13", [], "1 vulnerability is high or worse: CVE-2026-1000"),
        ("medium", "2.41-13", [], None),
        (None, "2.41-13", [], "1 vulnerability has no known severity: CVE-2026-1000"),
        ("critical", None, [], "1 vulnerability is high or worse: CVE-2026-1000"),
        ("critical", None, ["--ignore-unfixed"], None),
    ],
)
def test_fail_on(scan, dist, planted, severity, fixed, flags, failure):
    planted.debian("CVE-2026-1000", "glibc", fixed, severity)
    done = scan("--fail-on", " HIGH", *flags)
    assert (done.code, done.err) == ((1, f"failed: {failure}\n") if failure else (0, ""))


def test_what_was_not_assessed_is_never_clean(scan, dist, planted):
    planted.nvidia("CVE-2026-1000", "535.300.01", "580.100.01")
    done = scan("--fail-on", "critical")
    assert done.code == 1
    assert done.out.startswith("No full answer for 1 image and 1 installer")
    assert "NVIDIA leaves branch 550 out in bulletin 9002 (CVE-2026-1000)" in done.out
    assert scan("--fail-on", "critical", "--allow-unassessed").code == 0


def test_an_artifact_whose_sbom_is_lost_fails_whatever_is_allowed(scan, dist):
    (dist / "sboms/image.cdx.json").unlink()
    done = scan("--fail-on", "critical", "--allow-unassessed")
    assert done.code == 1
    assert "its SBOM is missing or damaged" in done.out


def test_withdrawn_pairs_are_scanned_only_on_request(scan, here):
    Release().built("13.1.0", "550.163.01", **withdrawn()).save(here / "dist")
    assert "--channel deprecated" in scan().err
    assert "1 image and 1 installer" in scan("--channel", "deprecated").out


def test_many_pairs_read_a_feed_once_and_match_a_package_once(
    scan, here, planted, steps, monkeypatch
):
    sbom = sboms.saved(here / "dist", "image", sboms.image_sbom(steps))
    release = Release()
    for minor in range(30):
        release.built(f"13.{minor}.0", "550.163.01").image(f"13.{minor}.0", sbom=sbom)
    release.save(here / "dist")
    calls = []
    for name in ("__init__", "match"):

        def counted(*arguments, name=name, real=getattr(DebianTracker, name)):  # noqa: B008
            calls.append(name)
            return real(*arguments)

        monkeypatch.setattr(DebianTracker, name, counted)
    assert "30 images" in scan().out
    assert calls == ["__init__", *["match"] * 5]


def test_a_scan_is_the_same_after_a_trip_through_a_store(scan, dist, planted):
    planted.debian("CVE-2026-1000", "glibc").nvidia("CVE-2026-1001", "580.100.01")
    result = Scan.model_validate_json(scan("--json").out)
    assert all(artifact.findings or artifact.not_assessed for artifact in result.artifacts)
    assert parse_scan("scan.json", result.render().encode()) == result


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fail-on", "hihg"], "Did you mean 'high'?"),
        (["--ignore-unfixed"], "Add --fail-on"),
        (["--max-feed-age", "a week"], "a number of days"),
        (["--feeds", "nowhere"], "nowhere is not a folder"),
        (["--save-feeds", "feeds", "--fail-on", "high"], "scans nothing"),
    ],
)
def test_bad_flags(gpubake, dist, flags, message):
    done = gpubake("scan", *flags)
    assert done.code == 2
    assert message in done.err


def test_no_fix_from_garden_linux_is_not_taken_for_none(gpubake, here, planted):
    planted.garden_linux("1877.23", {"linux": "6.12.117-1gl0"}, {"CVE-2026-1000": "linux"})
    Release(serial=None).stock("1877.23", "550.163.01").save(here / "dist")
    done = gpubake("scan", "--feeds", planted.save(here / "feeds"))
    assert "With a fix: 0. Garden Linux's database does not say" in done.out.splitlines()[0]
