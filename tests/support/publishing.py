"""Fixtures for running the tasks of a store."""

from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

from pipeline.formats.settings.publish import PublishSettings
from pipeline.host.folders import open_cache
from pipeline.host.reporter import RecordingReporter
from pipeline.publish.scan_record import with_scan
from pipeline.publish.tasks.store_access import StoreAccess
from tests.support.files import write

WRITERS = ("publish", "promote", "renew", "withdraw", "prune", "repair")


def write_matrix(folder, publish, name="node"):
    """Write a matrix for what `releases.built` makes, with this text as its `publish` section."""
    rows = "os: [{version: 13.1.0, base: debian-13}]\ndrivers: [{version: 550, source: debian-13}]"
    text = f"schema: 1\nname: {name}\ntoolkit: 1.20.1\n{rows}\npublish: {publish}\n"
    write(folder, {"matrix.yaml": text})


@contextmanager
def days_ago(days):
    """What is written in this block is that old."""

    class Past(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) - timedelta(days=days)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pipeline.publish.clock.datetime", Past)
        yield


def record_scan(scan):
    """Record a scan in the store `store`, as `scan --to` does."""
    access = StoreAccess(PublishSettings(to="store", key="keys/signing.key"), open_cache(""))
    with access.open_writer(RecordingReporter(), dry_run=False) as writer:
        writer.update(lambda manifest: with_scan(writer, manifest, scan))


@pytest.fixture
def run(gpubake, here, monkeypatch):
    """Runs a task on the store `store`, with the keys in `keys`, unless the flags name others."""
    monkeypatch.setattr("pipeline.host.retries.PAUSES_SECONDS", (0, 0))
    monkeypatch.setattr("pipeline.clouds.aws.amis.BLOCKS_PER_GIB", 2)
    monkeypatch.setenv("DOCKER_CONFIG", str(here / "docker"))
    monkeypatch.setenv("HOME", str(here))
    assert gpubake("keygen", "--to", "keys").code == 0

    def task(name, *flags, expect=0):
        usual = (
            {"--to": "store", "--key": "keys/signing.key"}
            if name in WRITERS
            else {"--from": "store", "--public-key": "keys/signing.pub"}
        )
        added = [
            word for flag, value in usual.items() if flag not in flags for word in (flag, value)
        ]
        done = gpubake(name, *flags, *added)
        assert expect in (None, done.code), done.out + done.err
        return done

    return task


@pytest.fixture
def store(here):
    return here / "store"


@pytest.fixture
def dist(here):
    return here / "dist"


@pytest.fixture
def aws(cloud):
    cloud.blocks_per_gib = 2
    return cloud
