"""A store whose manifest has a `valid_until`."""

import shutil
from datetime import datetime, timedelta

import pytest

from pipeline import api
from pipeline.publish.clock import now
from tests.support.publishing import days_ago, write_matrix
from tests.support.releases import built, contents, published

WITHDRAW = ("withdraw", "--driver", "550", "--reason", "Xid 119")
READ = ("--manifest", "store", "--public-key", "keys/signing.pub")
RESOLVE = ("resolve", "--gpu", "T4", "--channel", "preview", *READ)


@pytest.fixture
def publish(run, here, dist):
    """Publish with nine days of validity, some days ago. Later tasks find no such matrix."""

    def some_days_ago(days):
        built(dist)
        write_matrix(here, "{valid_days: 9}")
        with days_ago(days):
            run("publish")
        (here / "matrix.yaml").unlink()

    return some_days_ago


def days_left(store):
    left = datetime.fromisoformat(published(store)["valid_until"]) - now()
    return round(left / timedelta(days=1))


def test_a_store_that_asks_for_no_end_gets_none(run, dist, store):
    built(dist)
    run("publish")
    assert "never expires" in run("renew").err
    assert published(store)["serial"] == 1
    assert "valid_until" not in published(store)


@pytest.mark.parametrize("task", [("renew",), WITHDRAW], ids=["renew", "withdraw"])
def test_a_write_with_no_matrix_renews_an_expired_store(run, publish, store, task):
    publish(10)
    assert days_left(store) == -1
    assert "serial 1 had expired" in run(*task).err
    assert days_left(store) == 9
    run("verify")


def test_renew_adds_no_revision_right_after_a_write(run, publish, store):
    publish(1)
    before = contents(store)
    run("renew", "--dry-run")
    assert contents(store) == before
    assert "valid until" in run("renew").out
    assert "serial 2: nothing to change" in run("renew").out


def test_only_the_stores_own_matrix_changes_the_limit(run, publish, here, store):
    publish(0)
    write_matrix(here, "{valid_days: forever}", name="other")
    assert "the store holds node and the matrix is other" in run("renew").err
    write_matrix(here, "{}")
    run("renew")
    assert days_left(store) == 9
    write_matrix(here, "{valid_days: 30}")
    run("renew")
    assert days_left(store) == 30
    write_matrix(here, "{valid_days: Forever}")
    run("renew")
    assert "valid_until" not in published(store)


@pytest.mark.parametrize("value", ["1", "0", "14d", "2 weeks", "true", "7.5", "99999", ""])
def test_a_limit_that_is_no_number_of_days_is_refused(run, here, value):
    write_matrix(here, f"{{valid_days: {value}}}")
    assert "valid_days" in run("publish", expect=2).err


def test_a_reader_warns_in_the_last_third(gpubake, run, publish, store):
    publish(7)
    done = gpubake(*RESOLVE)
    assert (done.code, "the manifest of node expires at" in done.err) == (0, True)
    run("renew")
    assert "expire" not in gpubake(*RESOLVE).err


@pytest.mark.parametrize(
    "task",
    [
        RESOLVE,
        ("report", *READ),
        ("verify", "--from", "store", "--public-key", "keys/signing.pub"),
        ("mirror", "--from", "store", "--to", "copy", "--channel", "preview"),
    ],
    ids=lambda task: task[0],
)
def test_a_reader_refuses_an_expired_manifest_unless_told_otherwise(gpubake, publish, task):
    publish(10)
    refused = gpubake(*task)
    assert (refused.code, "expired at" in refused.err) == (1, True)
    allowed = gpubake(*task, "--allow-expired")
    assert (allowed.code, "expired at" in allowed.err) == (0, True)


def test_the_python_api_does_so_too(publish):
    publish(10)
    with pytest.raises(api.ExpiredError, match="allow_expired=True"):
        api.load_manifest("store", "keys/signing.pub")
    with pytest.warns(UserWarning, match="expired at"):
        assert api.load_manifest("store", "keys/signing.pub", allow_expired=True).serial == 1


def test_a_mirror_is_renewed_by_mirroring_again(run, publish, here):
    publish(10)
    mirror = ("mirror", "--to", "copy", "--channel", "preview")
    run(*mirror, "--allow-expired")
    assert "is a mirror" in run("renew", "--to", "copy", expect=2).err
    run("renew")
    run(*mirror)
    assert days_left(here / "copy") == 9


def test_a_manifest_that_was_put_back_is_not_renewed(run, publish, store):
    publish(10)
    run(*WITHDRAW)
    shutil.copy(store / "revisions/1.dsse.json", store / "manifest.dsse.json")
    assert "later ones were written" in run("renew", expect=1).err
    assert days_left(store) == -1


def test_nor_is_a_whole_store_that_was_put_back(run, publish, here, store):
    publish(10)
    shutil.copytree(store, here / "backup")
    run(*WITHDRAW)
    shutil.rmtree(store)
    shutil.copytree(here / "backup", store)
    assert "this machine has written serial 2" in run("renew", expect=1).err
    assert days_left(store) == -1
    run("repair", "--serial", "3")
    assert days_left(store) == 9


def test_a_store_that_is_begun_anew_is_not_taken_for_one_put_back(run, publish, store):
    publish(2)
    run("renew")
    shutil.rmtree(store)
    publish(2)
    run("renew")
    assert days_left(store) == 9


def test_renew_compresses_the_history_that_it_adds_to(run, publish, store, monkeypatch):
    monkeypatch.setattr("pipeline.publish.history._WORTH_PACKING", 0)
    publish(3)
    with days_ago(2):
        run("renew")
    run("renew")
    names = sorted(path.name for path in (store / "revisions").iterdir())
    assert names == ["1.dsse.json.zst", "2.dsse.json", "3.dsse.json"]
    run("verify")


def test_renew_leaves_the_history_of_a_store_that_never_expires(run, dist, store, monkeypatch):
    monkeypatch.setattr("pipeline.publish.history._WORTH_PACKING", 0)
    built(dist)
    run("publish")
    run(*WITHDRAW)
    run("promote", "--driver", "550", "--restore")
    before = contents(store)
    run("renew")
    assert contents(store) == before
