"""Which driver `audit` holds a node to, with an NVIDIADriver for each version or for each pool."""

from datetime import date

import pytest

from pipeline.audit.fleet import groups_of
from pipeline.audit.kubectl import parse_node_list
from pipeline.audit.package_query import PackageQuery
from pipeline.audit.run import AuditOptions, audit
from pipeline.errors import InputError
from tests.support.fleets import NEW, OLD, Release, node, node_list, on_t4, told, withdrawn

LOADED = "nvidia.com/cuda.driver-version.full"
OWNER = "nvidia.com/gpu-operator.driver.owner"
STATE = "nvidia.com/gpu-driver-upgrade-state"


def release():
    return (
        Release()
        .built("13.2.0", OLD, **withdrawn())
        .built("13.2.0", NEW, on_t4())
        .built("13.3.0", NEW, on_t4())
    )


def driver(version, name="gpubake-pool-train", selector=None, **spec):
    selector = {"gpubake/pool": "train"} if selector is None else selector
    usual = {"usePrecompiled": True, "repository": "registry.example/gpu", "version": version}
    spec = usual | {"nodeSelector": selector} | spec
    return {"kind": "NVIDIADriver", "metadata": {"name": name}, "spec": spec}


def rolled(label=OLD, labels=None):
    """Return a node that registered with one driver, and that the operator then moved to NEW."""
    after = {OWNER: "gpubake-pool-train", STATE: "upgrade-done", LOADED: NEW}
    return node("a", driver=label, labels={"gpubake/pool": "train"} | after | (labels or {}))


def audited(*items, manifest=None, **options):
    groups = groups_of(parse_node_list("nodes", node_list(*items).encode()))
    manifest = manifest or release().manifest()
    return audit(manifest, None, groups, AuditOptions(**options), date(2026, 6, 1))


@pytest.mark.parametrize("drivers", [[], [driver(NEW)]])
def test_a_stale_label_does_not_count_after_a_roll(drivers):
    report = audited(rolled(), *drivers, upgrade_to="13.3.0")
    assert told(report)[0] == "covered"
    assert report.pools[0].groups[0].driver == NEW
    assert report.upgrade.safe
    assert report.nodes == 1


@pytest.mark.parametrize(
    "drivers", [[], [driver(OLD, "gpubake-470-256-02", {"gpubake/driver": OLD})]]
)
def test_the_label_counts_where_an_object_selects_by_it(drivers):
    one = rolled(labels={OWNER: "gpubake-470-256-02"})
    report = audited(one, *drivers, upgrade_to="13.3.0")
    assert told(report)[0] == "withdrawn"
    assert told(report.upgrade)[0] == "impossible"


def test_in_the_middle_of_a_roll_both_drivers_count():
    waiting = rolled(labels={LOADED: OLD, STATE: "upgrade-required"})
    report = audited(waiting, driver(NEW), upgrade_to="13.3.0")
    assert told(report)[0] == "withdrawn"
    assert "has not finished changing its installer (upgrade-required)" in told(report)[1]
    assert report.upgrade.safe
    assert told(audited(rolled(labels={STATE: "upgrade-failed"}), driver(NEW)))[0] == "untested"


@pytest.mark.parametrize(
    "labels",
    [{STATE: "upgrade-required"}, {STATE: None}, {LOADED: None}, {OWNER: None, LOADED: OLD}],
)
def test_an_upgrade_is_not_called_safe_on_a_label_that_may_be_stale(labels):
    status, reasons = told(audited(rolled(NEW, labels), upgrade_to="13.3.0").upgrade)
    assert status == "unknown"
    assert "kubectl get nodes,nvidiadrivers" in reasons
    assert audited(rolled(NEW, labels), driver(NEW), upgrade_to="13.3.0").ok


def test_only_the_object_tells_the_revision():
    manifest = release().built("13.2.0", NEW, revision=2, **withdrawn()).manifest()
    report = audited(rolled(NEW), manifest=manifest, upgrade_to="13.3.0")
    assert told(report)[0] == "withdrawn"
    assert f"it may have any revision of {NEW}" in told(report)[1]
    assert not report.upgrade.safe
    assert told(audited(rolled(f"{NEW}-r2"), driver(NEW), manifest=manifest))[0] == "covered"
    assert told(audited(rolled(NEW), driver(f"{NEW}-r2"), manifest=manifest))[0] == "withdrawn"


def test_a_label_alone_clears_no_package():
    query = (PackageQuery.parse("nvidia-driver<500"),)
    (report,) = audited(rolled(NEW, {LOADED: None}), packages=query).packages
    assert any("may be out of date" in reason for reason in report.pools[0].reasons)


@pytest.mark.parametrize(
    ("drivers", "status", "reason"),
    [
        ([driver(NEW, selector={"gpubake/pool": "infer"})], "impossible", "no NVIDIADriver"),
        ([driver(NEW), driver(NEW, "all", {})], "impossible", "and all select it at once"),
        ([driver(NEW), driver(OLD, "other", {"role": ""})], "covered", ""),
        ([driver(NEW), driver(OLD, "rest", {}, default=True)], "covered", ""),
        ([driver(OLD, "rest", {}, default=True)], "withdrawn", ""),
        ([driver(NEW, repository="nvcr.io/nvidia")], "unknown", "not name an installer"),
        ([driver(NEW, usePrecompiled=False)], "unknown", "not name an installer"),
        (
            [driver(NEW), driver(OLD) | {"metadata": {"name": "b", "deletionTimestamp": "2026"}}],
            "covered",
            "",
        ),
    ],
)
def test_objects_select_nodes_as_the_operator_has_it(drivers, status, reason):
    found = told(audited(rolled(NEW), *drivers))
    assert found[0] == status
    assert reason in found[1]


def test_a_list_of_drivers_alone_or_with_a_broken_one_is_refused():
    with pytest.raises(InputError, match="lists no nodes"):
        audited(driver(NEW))
    with pytest.raises(InputError, match=r"item 2: 'spec\.useprecompiled' is neither true nor"):
        audited(rolled(), driver(NEW, usePrecompiled="maybe"))
