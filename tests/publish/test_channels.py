import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.formats.built_pairs import built_pairs
from pipeline.publish.channels import missing_evidence
from pipeline.publish.clock import now
from pipeline.publish.merge_release import admit, merge_release
from tests.support.files import MATRIX, write
from tests.support.releases import KERNEL, NEXT_KERNEL, built, evidence, published, tag

BOTH = ("open", "proprietary")
VM, GPU = {"level": "vm"}, {"level": "gpu", "instance_type": "g4dn.xlarge"}
OS = ("--os", "13.1.0")


def channels(store):
    return [pair.get("channel") for pair in published(store)["pairs"]]


def branch_tag(store):
    """The full-version tag that 550 stands for."""
    entries = json.loads((store / "oci/index.json").read_text())["manifests"]
    tags = {e["annotations"]["org.opencontainers.image.ref.name"]: e["digest"] for e in entries}
    (name,) = (t for t in tags if tags[t] == tags[tag("550")] and t != tag("550"))
    return name


@pytest.mark.parametrize(
    "runs",
    [(), ({"level": "static"},), (VM | {"result": "not-run"},), (VM | {"kind": "open"},), (GPU,)],
)
def test_preview_needs_vm_evidence_for_each_module_type(run, dist, store, runs):
    built(dist, kinds=BOTH, runs=runs)
    assert "no vm evidence for the proprietary" in run("publish", "--private", expect=1).err
    assert not store.exists()
    run("publish", "--private", "--override", "no time")
    (override,) = published(store)["pairs"][0]["overrides"]
    assert override["channel"] == "preview"
    assert override["reason"] == "no time"


def test_a_pair_that_failed_is_held_back_alone(run, dist, store):
    manifest = built(dist, drivers=("535.1", "550.1"))
    bad = manifest.pairs[0].evidence[0].model_copy(update={"result": "failed", "reason": "panic"})
    pairs = (manifest.pairs[0].model_copy(update={"evidence": (bad,)}), manifest.pairs[1])
    (dist / "manifest.json").write_text(manifest.model_copy(update={"pairs": pairs}).render())
    assert "held back" in run("publish", expect=1).out
    gap, _ = published(store)["pairs"]
    assert channels(store) == [None, "preview"]
    assert gap["status"] == "failed"
    assert gap["reason"].endswith("failed their vm test: panic")
    assert [entry["driver"] for entry in published(store)["installers"]] == ["550.1"]


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ((), "no gpu evidence for the open"),
        ((GPU | {"result": "not-run"},), "no gpu evidence for the open"),
        ((GPU | {"kind": "open"},), "no gpu evidence for the proprietary"),
        ((GPU, GPU | {"instance_type": "p4d", "result": "failed"}), "failed their gpu test on p4d"),
    ],
)
def test_supported_needs_gpu_evidence_or_a_reason(run, dist, store, runs, cause):
    built(dist, kinds=BOTH, runs=(VM, *runs))
    run("publish", "--private")
    assert cause in run("promote", *OS, expect=1).err
    assert channels(store) == ["preview"]
    run("promote", *OS, "--override", "ran on our own rack")
    (override,) = published(store)["pairs"][0]["overrides"]
    assert channels(store) == ["supported"]
    assert override["reason"] == "ran on our own rack"
    assert cause in override["lacking"]


def test_later_evidence_is_added_and_never_lost(run, dist, store):
    built(dist)
    run("publish")
    built(dist, runs=(GPU,))
    uploads = [a for a in json.loads(run("publish", "--json").out)["actions"] if a["size"]]
    run("promote", *OS)
    built(dist, runs=(GPU | {"result": "not-run", "day": 9},))
    run("publish")
    (pair,) = published(store)["pairs"]
    assert [(e["level"], e["result"]) for e in pair["evidence"]] == [
        ("vm", "passed"),
        ("gpu", "passed"),
    ]
    assert uploads == []
    assert pair["channel"] == "supported"
    assert "overrides" not in pair

    built(dist, runs=(GPU | {"result": "failed", "day": 9},))
    assert "failed their gpu test" in run("publish", expect=1).out
    assert published(store)["pairs"][0]["evidence"][1]["result"] == "failed"


def test_restoring_an_os_version_leaves_a_withdrawn_driver_out(run, dist, store):
    built(dist, drivers=("550.1", "550.2"))
    run("publish")
    run("withdraw", "--driver", "550.1", "--reason", "Xid")
    run("withdraw", *OS, "--reason", "old")
    run("promote", *OS, "--restore")
    assert [pair["channel"] for pair in published(store)["pairs"]] == ["deprecated", "preview"]
    run("promote", "--driver", "550.1", "--restore")
    assert [pair["channel"] for pair in published(store)["pairs"]] == ["preview"] * 2


def test_restoring_an_os_version_leaves_out_a_pair_that_was_withdrawn_by_itself(run, dist, store):
    built(dist, drivers=("550.1", "550.2"))
    run("publish")
    run("withdraw", *OS, "--driver", "550.1", "--reason", "Xid")
    run("withdraw", *OS, "--reason", "old")
    run("promote", *OS, "--restore")
    assert channels(store) == ["deprecated", "preview"]
    assert published(store)["pairs"][0]["withdrawal"]["reason"] == "Xid"
    run("promote", *OS, "--driver", "550.1", "--restore")
    assert channels(store) == ["preview"] * 2


def test_a_restore_warns_of_a_withdrawal_that_it_did_not_name(run, dist):
    built(dist)
    run("publish")
    run("withdraw", "--driver", "550", "--reason", "Xid")
    assert "withdrawn with --driver: Xid" in run("promote", *OS, "--restore").err


@pytest.mark.parametrize(
    ("first", "second", "reason", "successor"),
    [
        (OS, OS, "Xid", None),
        (OS, ("--driver", "550.1"), "CVE; Xid", "13.2.0"),
        (OS, (*OS, "--driver", "550.1"), "CVE; Xid", "13.2.0"),
        ((*OS, "--driver", "550.1"), OS, "CVE; Xid", "13.2.0"),
        ((*OS, "--driver", "550.1"), (*OS, "--driver", "550.1"), "Xid", None),
    ],
)
def test_a_second_withdrawal_corrects_the_same_one_and_adds_to_another(
    run, dist, store, first, second, reason, successor
):
    built(dist, (("13.1.0", KERNEL), ("13.2.0", KERNEL)), ("550.1", "550.2"))
    run("publish")
    run("withdraw", *first, "--reason", "CVE", "--successor", "13.2.0")
    run("withdraw", *second, "--reason", "Xid")
    once = published(store)
    run("withdraw", *second, "--reason", "Xid")
    withdrawal = once["pairs"][0]["withdrawal"]
    assert withdrawal["reason"] == reason
    assert withdrawal["successor"] == successor
    assert published(store) == once


def test_a_pair_that_has_failed_is_restored_only_with_a_reason(run, dist, store):
    built(dist)
    run("publish")
    run("withdraw", *OS, "--reason", "panics")
    built(dist, runs=(VM | {"result": "failed", "day": 9},))
    run("publish")
    assert "failed their vm test" in run("promote", *OS, "--restore", expect=1).err
    run("promote", *OS, "--restore", "--override", "the test is wrong")
    run("publish")


@pytest.mark.parametrize(
    ("subject", "admitted"),
    [
        (OS, {("13.2.0", "550.1"), ("13.2.0", "550.2")}),
        (("--driver", "550"), {("13.1.0", "550.2"), ("13.2.0", "550.2")}),
        ((*OS, "--driver", "550"), {("13.1.0", "550.2"), ("13.2.0", "550.1"), ("13.2.0", "550.2")}),
    ],
)
def test_what_is_withdrawn_does_not_return_in_a_new_pair(run, dist, store, subject, admitted):
    built(dist, drivers=("550.1",))
    run("publish")
    run("withdraw", *subject, "--reason", "CVE")
    built(dist, (("13.1.0", KERNEL), ("13.2.0", NEXT_KERNEL)), ("550.1", "550.2"))
    run("publish", expect=int(len(admitted) < 3))
    serving = (pair for pair in published(store)["pairs"] if pair["channel"] == "preview")
    assert {(pair["os_version"], pair["driver"]) for pair in serving} == admitted


def test_a_shared_branch_tag_avoids_what_one_image_has_withdrawn(run, dist, store):
    built(dist, (("13.1.0", KERNEL), ("13.2.0", KERNEL)), ("550.1", "550.2"))
    run("publish")
    run("withdraw", *OS, "--driver", "550.2", "--reason", "hangs")
    assert branch_tag(store) == tag("550.1")
    run("withdraw", *OS, "--reason", "old")
    assert branch_tag(store) == tag("550.2")


def test_the_branch_tag_follows_promote_and_withdraw(run, dist, store):
    built(dist, drivers=("550.90.07",), runs=(VM, GPU))
    run("publish")
    run("promote", *OS)
    for revision in (1, 2):
        built(dist, revision=revision, runs=(VM, GPU))
        run("publish")
    assert branch_tag(store) == tag("550.90.07")
    run("promote", "--driver", "550")
    assert branch_tag(store) == tag(revision=2)
    run("withdraw", "--driver", "550.163.01-r2", "--reason", "Xid 79", "--successor", "550.163.01")
    assert branch_tag(store) == tag()
    assert "left with no driver" in run("withdraw", "--driver", "550", "--reason", "CVE").err
    assert branch_tag(store) == tag()
    run("verify")


def test_a_withdrawal_is_recorded_and_holds(run, dist, store):
    built(dist, (("13.1.0", KERNEL), ("13.2.0", KERNEL)), runs=(VM, GPU))
    run("publish")
    assert "needs a reason" in run("withdraw", *OS, expect=2).err
    assert "Pass --os" in run("withdraw", "--reason", "all", expect=2).err
    assert (
        "stays in service"
        in run("withdraw", *OS, "--reason", "x", "--successor", "13.1.0", expect=2).err
    )
    run("withdraw", *OS, "--reason", "CVE-1", "--successor", "13.2.0")
    run("publish")
    run("promote", "--driver", "550")
    assert "withdrawn" in run("promote", *OS, expect=1).err
    withdrawal = published(store)["pairs"][0]["withdrawal"]
    assert withdrawal["reason"] == "CVE-1"
    assert withdrawal["successor"] == "13.2.0"
    assert channels(store) == ["deprecated", "supported"]
    run("promote", "--driver", "550", "--restore")
    assert channels(store) == ["preview", "supported"]


RUNS = st.lists(
    st.tuples(
        st.sampled_from(BOTH),
        st.sampled_from(("static", "vm", "gpu")),
        st.sampled_from(("passed", "passed", "failed", "not-run")),
    ),
    max_size=12,
)


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return built(tmp_path_factory.mktemp("dist"), kinds=BOTH, runs=())


@given(runs=RUNS, order=st.randoms())
def test_the_last_real_run_decides_in_whatever_order_runs_are_published(manifest, runs, order):
    (built_pair,) = built_pairs(manifest)
    entries = [
        evidence(built_pair.image, built_pair.installer, *r, day=i + 1) for i, r in enumerate(runs)
    ]
    order.shuffle(entries)
    store = manifest.model_copy(update={"pairs": ()})
    for batch in ((), *zip(entries)):
        pairs = (built_pair.pair.model_copy(update={"evidence": batch}),)
        chosen = built_pairs(manifest.model_copy(update={"pairs": pairs}))
        store = merge_release(store, admit(store, chosen, "forced", now()).accepted, ())
        assert merge_release(store, admit(store, chosen, None, now()).accepted, ()) == store

    last = {(kind, level): result for kind, level, result in runs if result != "not-run"}
    is_ready = all(last.get((kind, level)) == "passed" for kind in BOTH for level in ("vm", "gpu"))
    assert (missing_evidence(built_pairs(store)[0], "supported") is None) == is_ready


def test_a_fault_that_stops_a_build_does_not_hold_up_a_withdrawal(run, gpubake, here, dist, store):
    built(dist)
    run("publish")
    write(here, {"matrix.yaml": MATRIX + "secure_boot: {certificate: gone.crt}"})
    assert "cannot read gone.crt" in gpubake("plan").err
    run("withdraw", *OS, "--reason", "urgent")
    assert channels(store) == ["deprecated"]
