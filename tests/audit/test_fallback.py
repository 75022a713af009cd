"""Nodes that compile their driver are named, and never count as tested."""

import pytest

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.node_match import NodeMatch
from pipeline.pools.labels import OS_ID, OS_VERSION_ID
from pipeline.resolve.hardware import Hardware
from tests.audit.test_requested_driver import LOADED, OWNER, STATE, audited, driver
from tests.support.fleets import (
    GATE,
    NEW,
    OLD,
    Release,
    kernel_of,
    node,
    node_list,
    on_t4,
    self_picking,
    stock_node,
    told,
    withdrawn,
)

OBJECT = driver(NEW, "gpubake-fallback-train", usePrecompiled=False)
POOL = {"gpubake/pool": "train"}
PRUNED = {"tag": f"{NEW}-debian13", "installer_version": NEW}
PRUNED |= {"withdrawal": withdrawn()["withdrawal"]}
PRUNED_PAIR = {
    "os_version": "13.3.0",
    "image": None,
    "installer": Release().installer("13.3.0", NEW)["tag"],
    "installer_version": NEW,
    "withdrawal": withdrawn()["withdrawal"],
}


def release(fallback=None, **pair):
    made = Release().stock("13.2.0", NEW, on_t4(), os_tag="debian13", **pair)
    return made.fallback(NEW, **(fallback or {})).manifest()


def compiling(like="13.3.0", labels=None, **traits):
    own = {"gpubake/pool": "train", "gpubake/driver": f"{NEW}_fallback"} | (labels or {})
    return stock_node("a", "Debian GNU/Linux 13 (trixie)", like, own, **traits)


def after_prune(**remembered):
    return Release(**remembered).stock("13.2.0", NEW, os_tag="debian13")


def with_image():
    return Release().built("13.2.0", NEW, on_t4()).fallback(NEW)


def on_image(os_version="13.2.0"):
    return node("a", os_version=os_version, driver=f"{NEW}_fallback", labels=POOL)


def garden_linux(withdrawn_release=None):
    """Three releases with one kernel."""
    as_a_whole = withdrawn()
    as_a_whole["withdrawal"]["covers"] = ["os"]
    made = Release()
    for version in ("1877.22", "1877.23", "1877.24"):
        made.stock(version, NEW, **(as_a_whole if version == withdrawn_release else {}))
    return made.fallback(NEW, "gardenlinux0").manifest()


def on_garden_linux(labels=None):
    return stock_node("a", "Garden Linux 1877.23", labels=POOL | (labels or {}))


def searched_for_cves(manifest, one):
    """Return the installers and images that are searched, and why they may not be all."""
    (group,) = groups_of(parse_node_list("nodes", node_list(one).encode()))
    artifacts, gap = NodeMatch(manifest, Hardware(manifest), group.facts, None).artifacts()
    return [each.id for each in artifacts], gap


@pytest.mark.parametrize(
    "items",
    [
        [compiling(), OBJECT],
        [compiling()],
        [compiling(labels={"gpubake/driver": None, OWNER: "gpubake-fallback-train", LOADED: NEW})],
    ],
)
def test_it_is_named_by_its_object_by_its_label_or_by_its_owner(items):
    report = audited(*items, manifest=release())
    status, reasons = told(report)
    assert status == "untested"
    assert f"fallback installer {NEW}-debian13" in reasons
    assert "gpubake update --nodes" in reasons
    (group,) = report.to_json()["pools"][0]["groups"]
    assert group["fallback_kernel"] == kernel_of("13.3.0")
    assert (group["installer"], group["driver"]) == (f"{NEW}-debian13", NEW)
    assert report.ok
    assert not audited(*items, manifest=release(), strict=True).ok


def test_a_pair_that_passed_on_the_same_kernel_does_not_cover_it():
    report = audited(compiling("13.2.0"), OBJECT, manifest=release(), upgrade_to="13.2.0")
    assert told(report)[0] == told(report.upgrade)[0] == "untested"


def test_nor_is_it_covered_if_the_manifest_lacks_its_installer():
    manifest = Release().stock("13.2.0", NEW, on_t4(), os_tag="debian13").manifest()
    assert told(audited(compiling("13.2.0"), manifest=manifest))[0] == "unknown"


@pytest.mark.parametrize(
    ("one", "manifest", "status"),
    [
        (compiling(), release({"withdrawal": withdrawn()["withdrawal"]}), "withdrawn"),
        (compiling("13.2.0"), release(**withdrawn()), "withdrawn"),
        (compiling(machine="p2.xlarge"), release(), "impossible"),
        (compiling(labels={LOADED: OLD}), release(), "unknown"),
        (on_image("13.1.0"), with_image().manifest(), "unknown"),
        (stock_node("a", "Ubuntu 24.04.1 LTS", labels=POOL), release(), "unknown"),
        (on_garden_linux({OS_ID: "gardenlinux"}), garden_linux(), "impossible"),
        (
            on_garden_linux({OS_ID: "gardenlinux", OS_VERSION_ID: "1877.23"}),
            garden_linux(),
            "impossible",
        ),
        (on_garden_linux(), garden_linux(withdrawn_release="1877.23"), "withdrawn"),
        (on_garden_linux(), garden_linux(withdrawn_release="1877.22"), "untested"),
        (
            compiling(),
            after_prune(pruned_pairs=[PRUNED_PAIR]).fallback(NEW).manifest(),
            "withdrawn",
        ),
        (compiling("13.2.0"), after_prune(pruned_fallbacks=[PRUNED]).manifest(), "withdrawn"),
    ],
)
def test_what_makes_it_worse(one, manifest, status):
    assert told(audited(one, OBJECT, manifest=manifest))[0] == status


def test_a_self_picking_node_is_known_by_a_driver_that_no_pair_has():
    made = Release().built("13.2.0", OLD, on_t4(), flavor="aws-autodriver").fallback(NEW)
    one = self_picking("a", "13.2.0", {LOADED: NEW})
    status, reasons = told(audited(one, manifest=made.manifest()))
    assert status == "untested"
    assert "fallback installer" in reasons


@pytest.mark.parametrize(
    ("one", "made", "cause"),
    [
        (on_image(), with_image().gap("13.3.0", NEW, "failed", "no disk"), "has no image"),
        (on_image(), with_image().built("13.3.0", NEW, channel="preview"), "preview channel"),
        (
            compiling("13.2.0"),
            after_prune().stock("13.3.0", NEW, like="13.3.0", os_tag="debian14").fallback(NEW),
            "debian14, which has no fallback installer",
        ),
    ],
)
def test_an_upgrade_needs_its_image_and_its_familys_installer(one, made, cause):
    status, reasons = told(
        audited(one, OBJECT, manifest=made.manifest(), upgrade_to="13.3.0").upgrade
    )
    assert status == "impossible"
    assert cause in reasons


def test_no_pair_speaks_for_a_node_whose_fallback_installer_is_not_listed():
    manifest = Release().built("13.2.0", NEW, on_t4()).built("13.3.0", NEW, on_t4()).manifest()
    assert told(audited(on_image(), manifest=manifest, upgrade_to="13.3.0").upgrade)[0] == "unknown"
    assert "names no fallback installer" in searched_for_cves(manifest, on_image())[1]

    by_owner = compiling(labels={"gpubake/driver": None, OWNER: "gpubake-fallback-train"})
    assert told(audited(by_owner, manifest=release()))[0] == "unknown"


def test_a_copy_of_nvidias_own_image_on_ubuntu_is_no_fallback_installer():
    one = stock_node("a", "Ubuntu 24.04.1 LTS", driver=None)
    report = audited(one, driver(NEW, "default", {}, usePrecompiled=False), manifest=release())
    assert "fallback" not in told(report)[1]


def test_each_driver_that_it_may_run_is_searched_for_cves():
    assert f"{OLD} is loaded" in searched_for_cves(release(), compiling(labels={LOADED: OLD}))[1]

    made = Release().built("13.2.0", OLD, flavor="aws-autodriver").fallback(NEW)
    assert f"{NEW}-debian13" in searched_for_cves(made.manifest(), self_picking("a", "13.2.0"))[0]


def test_a_label_that_may_be_out_of_date_clears_no_cve():
    owned = {OWNER: "gpubake-fallback-train"}
    assert "may be out of date" in searched_for_cves(release(), compiling(labels=owned))[1]
    assert searched_for_cves(release(), compiling(labels=owned | {LOADED: NEW}))[1] is None


@pytest.mark.parametrize(
    ("labels", "objects", "status"),
    [
        ({OWNER: "gpubake-fallback-train"}, [], "unknown"),
        ({LOADED: OLD}, [], "unknown"),
        ({OWNER: "gpubake-fallback-train", LOADED: NEW, STATE: "upgrade-done"}, [], "untested"),
        ({OWNER: "gpubake-fallback-train"}, [OBJECT], "untested"),
    ],
)
def test_an_upgrade_is_not_safe_while_its_next_driver_is_in_doubt(labels, objects, status):
    one = compiling("13.2.0", labels)
    report = audited(one, *objects, manifest=release(), upgrade_to="13.2.0")
    assert told(report.upgrade)[0] == status


@pytest.mark.parametrize("gate", [None, GATE])
def test_it_says_that_the_gate_does_not_vouch_for_it(gate):
    manifest = after_prune(gate=gate).fallback(NEW).manifest()
    report = audited(compiling("13.2.0"), OBJECT, manifest=manifest, upgrade_to="13.2.0")
    for status, reasons in (told(report), told(report.upgrade)):
        assert status == "untested"
        assert ("no scan has seen" in reasons) == bool(gate)
