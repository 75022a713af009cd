"""A Shoot's pools whose nodes compile their driver."""

import pytest

from pipeline.errors import InputError
from tests.support.fleets import GATE, NEW, OLD, Release, on_t4, withdrawn
from tests.support.reconciles import Reconciled
from tests.support.shoots import gpu_config, worker

ALLOWED = gpu_config({"name": "infer", "fallback": "if-needed"})
LISTED = worker(image="gardenlinux", version="1877.23.0")
UNLISTED = worker(image="gardenlinux", version="2150.9.0")


def release(*runs, fallback=None, **pair):
    made = Release().stock("1877.23", NEW, *runs, **pair)
    return made.fallback(NEW, "gardenlinux0", **(fallback or {}))


def compiles(done):
    return done.state.drivers["infer"].is_fallback


def test_a_release_without_a_pair_is_served_only_if_the_owner_allows_it():
    manifest = release().manifest()
    assert Reconciled(manifest, UNLISTED).reason == "NoDriverFits"
    assert not compiles(Reconciled(manifest, LISTED, config=ALLOWED))
    done = Reconciled(manifest, UNLISTED, config=ALLOWED)
    assert compiles(done)
    assert done.state.is_stock
    assert f"infer {NEW} (compiled on the nodes, untested)" in done.message


def test_a_pair_that_comes_later_does_not_take_the_driver_from_running_nodes():
    before = Reconciled(release().manifest(), UNLISTED, config=ALLOWED)
    later = release().stock("2150.9", NEW, like="13.3.0").manifest()
    assert compiles(Reconciled(later, UNLISTED, config=ALLOWED, before=before))
    assert not compiles(Reconciled(later, UNLISTED, before=before))


@pytest.mark.parametrize("pool", [LISTED, UNLISTED])
@pytest.mark.parametrize("made", [release(**withdrawn()), release(on_t4(result="failed"))])
def test_it_does_not_get_round_a_withdrawal_or_a_failure(made, pool):
    done = Reconciled(made.manifest(), pool, config=ALLOWED)
    assert not done.drivers
    assert f"{NEW} as a fallback" in done.message


def test_a_pool_is_told_when_its_fallback_installer_is_withdrawn():
    before = Reconciled(release().manifest(), UNLISTED, config=ALLOWED)
    gone = release(fallback={"withdrawal": withdrawn("Xid 79")["withdrawal"]}).manifest()
    done = Reconciled(gone, UNLISTED, config=ALLOWED, before=before)
    assert "is withdrawn: Xid 79" in done.message


def test_a_cache_needs_its_secret():
    with pytest.raises(InputError, match="name its `secret`"):
        Reconciled(release().manifest(), LISTED, config=ALLOWED | {"fallback": {"cache": "/mnt"}})


def test_only_the_owner_moves_a_running_pool_to_a_fallback_installer():
    manifest = release().manifest()
    before = Reconciled(manifest, LISTED, config=ALLOWED)
    moved = Reconciled(manifest, UNLISTED, config=ALLOWED, before=before)
    assert not compiles(moved)
    assert moved.reason == "NoDriverFits"
    assert "give it `fallback: always`" in moved.message

    always = gpu_config({"name": "infer", "fallback": "always"})
    assert compiles(Reconciled(manifest, UNLISTED, config=always, before=moved))


def test_only_the_owner_moves_it_back():
    before = Reconciled(release().manifest(), UNLISTED, config=ALLOWED)
    later = release(fallback={"withdrawal": withdrawn("Xid 79")["withdrawal"]})
    later.stock("2150.9", OLD, like="13.3.0")
    done = Reconciled(later.manifest(), UNLISTED, config=ALLOWED, before=before)
    assert compiles(done)
    assert "is withdrawn: Xid 79" in done.message
    assert "give it `fallback: never`" in done.message


def test_a_mistyped_mirror_is_a_warning_in_the_status():
    config = ALLOWED | {"fallback": {"mirrors": {"gardenlinx": "https://mirror.example"}}}
    done = Reconciled(release().manifest(), UNLISTED, config=config)
    status = done.plan.resolvers["infer"].describe(done.state.drivers["infer"])
    assert "Did you mean 'gardenlinux'?" in status["warnings"][-1]


@pytest.mark.parametrize(("pool", "is_told"), [(UNLISTED, True), (LISTED, False)])
def test_the_status_says_that_the_gate_does_not_vouch_for_a_fallback_installer(pool, is_told):
    made = Release(gate=GATE).stock("1877.23", NEW).fallback(NEW, "gardenlinux0")
    done = Reconciled(made.manifest(), pool, config=ALLOWED)
    status = done.plan.resolvers["infer"].describe(done.state.drivers["infer"])
    assert ("no scan has seen" in " ".join(status["warnings"])) == is_told
