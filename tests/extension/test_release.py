"""The manifest that the extension keeps, and the election."""

from datetime import UTC, datetime, timedelta

import pytest

from pipeline.extension.release import ReleaseKeeper
from pipeline.extension.runtime import leases
from pipeline.extension.runtime.client import SeedClient
from pipeline.extension.settings import LoadedSettings
from pipeline.signing.envelopes import SigningKey, generate_keys
from pipeline.stores import layout
from tests.support.seed import Landscape
from tests.support.shoots import NEW, NEW_OS, manifest_with

pytestmark = [pytest.mark.slow, pytest.mark.tools, pytest.mark.xdist_group("seed-release")]


@pytest.fixture
def landscape(tmp_path):
    made = Landscape(tmp_path)
    made.publish(manifest_with((NEW_OS, NEW), serial=5))
    return made


@pytest.fixture
def restart(account, landscape):
    """Return the keeper of a new process, which has not read the store yet."""

    def start():
        client = SeedClient(str(account.kubeconfig))
        keeper = ReleaseKeeper(client, account.namespace, LoadedSettings.read(landscape.path))
        keeper.load_kept()
        return keeper

    return start


def unsigned(landscape):
    (landscape.store / layout.SIGNED_MANIFEST).unlink()
    (landscape.store / "manifest.json").write_text(manifest_with(serial=6).render())


def signed_by_another(landscape):
    private, _ = generate_keys(landscape.folder / "other")
    landscape.publish(manifest_with(serial=6), SigningKey.parse("other", private.read_bytes()))


def cut_short(landscape):
    (landscape.store / layout.SIGNED_MANIFEST).write_text('{"payload": "ey')


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (unsigned, "is not signed"),
        (signed_by_another, "sign"),
        (cut_short, "manifest.dsse.json"),
        (lambda landscape: landscape.publish(manifest_with(serial=4)), "after serial 5"),
        (
            lambda landscape: landscape.publish(
                manifest_with(serial=5, time="2020-01-01T00:00:00Z")
            ),
            "serial 5 of 2020",
        ),
    ],
)
def test_a_bad_manifest_is_refused_also_after_a_restart(landscape, restart, harm, words):
    first = restart()
    assert first.refresh()
    harm(landscape)
    for keeper in (first, restart()):
        assert not keeper.refresh()
        assert words in keeper.view.fault
        assert [pair.driver for pair in keeper.view.release.manifest.pairs] == [NEW]


def test_after_a_change_of_key_the_kept_manifest_is_dropped_but_not_its_serial(landscape, restart):
    restart().refresh()
    private, public = generate_keys(landscape.folder / "new-keys")
    landscape.configure(public_keys=[str(public)])
    landscape.publish(manifest_with(serial=4), SigningKey.parse("new", private.read_bytes()))
    keeper = restart()
    keeper.refresh()
    assert not keeper.view.release
    assert "after serial 5" in keeper.view.fault


def test_a_manifest_that_the_store_has_not_confirmed_for_a_day_is_stale(restart):
    restart().refresh()
    view = restart().view
    assert not view.is_stale(datetime.now(UTC) + timedelta(hours=23))
    assert view.is_stale(datetime.now(UTC) + timedelta(hours=25))


def test_a_leader_that_is_silent_loses_before_another_wins(account, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    clock = Clock()
    monkeypatch.setattr(leases, "time", clock)
    client = SeedClient(str(account.kubeconfig))
    first, second = (leases.Election(client, account.namespace, name) for name in "ab")
    assert first.try_to_lead()
    for clock.now in (0, 12, 24):
        assert first.try_to_lead()
        assert not second.try_to_lead()

    clock.now += 11
    assert first.has_lost
    assert not second.try_to_lead()
    clock.now += 5
    assert second.try_to_lead()
    assert not first.try_to_lead()
