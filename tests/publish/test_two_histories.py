"""A store that was written to after a restore, or that was given another store's manifest."""

import itertools
import shutil
from datetime import timedelta

import pytest

from pipeline.publish.clock import now
from pipeline.stores.layout import SIGNED_MANIFEST
from tests.support.releases import NEXT_KERNEL, built, contents, published

MIRROR = ("mirror", "--to", "copy", "--channel", "preview")
RESOLVE = ("resolve", "--gpu", "T4", "--channel", "preview", "--manifest", "store")
DRIVERS = ("535.1", "550.1", "570.1")


@pytest.fixture(autouse=True)
def writes_a_second_apart(monkeypatch):
    times = (now() + timedelta(seconds=count) for count in itertools.count())
    monkeypatch.setattr("pipeline.publish.manifest_writer.now", lambda: next(times))


@pytest.fixture
def twins(run, dist, store, here):
    """`store` and `twin`, both at serial 1."""
    built(dist, drivers=DRIVERS)
    run("publish")
    shutil.copytree(store, here / "twin")


def withdraw(run, place, driver, times=1):
    for number in range(times):
        run("withdraw", "--to", place, "--driver", driver, "--reason", f"Xid {driver}, {number}")


def serving(store):
    pairs = published(store)["pairs"]
    return sorted({pair["driver"] for pair in pairs if pair["channel"] == "preview"})


@pytest.mark.parametrize(("own", "other"), [(1, 1), (1, 2), (3, 1)])
def test_repair_keeps_the_withdrawals_of_both(run, gpubake, twins, store, here, own, other):
    withdraw(run, "twin", "550", other)
    run(*MIRROR, "--from", "twin")
    withdraw(run, "store", "570", own)
    assert "gpubake repair" in run(*MIRROR, expect=1).err

    shutil.copy(here / "copy" / SIGNED_MANIFEST, store)
    before = contents(store)
    assert "gpubake repair" in gpubake(*RESOLVE, "--public-key", "keys/signing.pub").err
    assert "gpubake repair" in run("publish", expect=1).err
    assert "was withdrawn: Xid" in run("repair", expect=1).err
    assert contents(store) == before

    run("repair", "--serial", "9")
    assert serving(store) == ["535.1"]
    run("verify")
    run(*MIRROR)
    assert serving(here / "copy") == ["535.1"]


def test_no_writer_files_a_manifest_over_another(run, twins, store, here):
    withdraw(run, "store", "550")
    withdraw(run, "twin", "570")
    for name in (SIGNED_MANIFEST, "manifest.json", "manifest.json.sig", "derived.dsse.json"):
        shutil.copy(here / "twin" / name, store)
    assert "two manifests with one serial" in run("publish", expect=1).err
    run("repair", "--serial", "9")
    assert serving(store) == ["535.1"]


def test_repair_names_the_pairs_that_only_the_other_history_had(run, twins, dist, store, here):
    built(dist, (("13.2.0", NEXT_KERNEL),), DRIVERS[:1])
    run("publish")
    withdraw(run, "twin", "550", 2)
    shutil.copy(here / "twin" / SIGNED_MANIFEST, store)
    assert "13.2.0 with 535.1: is only in that one" in run("repair", expect=1).err
    assert "13.2.0 with 535.1; publish it again" in run("repair", "--serial", "9").err
    run("publish")
    run("verify")


@pytest.mark.parametrize("name", ["node", "staging"])
def test_repair_adopts_no_other_store_s_manifest(run, dist, store, here, name):
    built(dist)
    run("publish")
    own = published(store)
    made = built(dist, (("14.1.0", NEXT_KERNEL),))
    (dist / "manifest.json").write_text(made.model_copy(update={"name": name}).render())
    run("publish", "--to", "other")
    withdraw(run, "other", "550", 3)
    shutil.copy(here / "other" / SIGNED_MANIFEST, store)
    assert "another store" in run("repair", expect=1).err
    (store / SIGNED_MANIFEST).unlink()
    run("repair")
    assert published(store) == own
