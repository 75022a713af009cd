"""`update` gives a successor to what was published from other features, keys or code."""

import json

import pytest

from pipeline.project.load import load_project
from tests.support import shipping
from tests.support.files import edit, write
from tests.support.nvidia import small_runfile
from tests.support.server import Server
from tests.support.shipping import STORE
from tests.support.updating import DRIVER, V100, add_driver, added, new_kernel

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("toolkits")]


CA = "features/acme/file.include/acme.crt"


@pytest.fixture
def acme(here):
    write(here, {"features/acme/info.yaml": "type: element", CA: "old"})
    edit(here, "[kvm]", "[kvm-acme]")


def test_a_changed_feature_gets_one_successor(acme, lock, update, gpubake, here):
    lock()
    shipping.publish(gpubake, here)
    write(here, {CA: "new"})
    summary = gpubake("update", *STORE).out
    assert "**OS version 13.1.1** follows 13.1.0" in summary
    assert "since 13.1.0 was published, features/acme differs" in summary

    again = update(*STORE)
    assert again["changed"] is False
    assert again["revisions"] == []
    assert "will when 13.1.1 is published" in again["waiting"][0]


def test_without_a_store_the_last_build_is_compared(acme, lock, update, here):
    lock()
    assert "it is unknown whether a feature, patch or key has changed" in update()["notes"][0]
    shipping.build(here)
    write(here, {CA: "new"})
    result = update()
    assert added(result) == [("13.1.0", "13.1.1")]
    assert "may not be what is published" in result["notes"][0]


def test_installers_of_the_first_release_get_a_revision(lock, update, gpubake, here):
    edit(here, DRIVER, DRIVER + "\n  - {version: 550.90.07, source: local}")
    edit(here, "schema: 1", "schema: 1\npublish: {to: store}")
    lock()
    shipping.publish(gpubake, here, rewrite=shipping.as_first_release)
    result = update()
    revisions = [(new["version"], new["revision"]) for new in result["revisions"]]
    assert revisions == [("550.163.01", 2), ("550.90.07", 2)]
    assert result["os"] == []
    assert "it is unknown whether every input of gpu-node-kvm" in result["notes"][0]
    assert json.loads(gpubake("lock", "--json").out)["resolved"] == []
    assert json.loads(gpubake("plan", "--json", *STORE).out)["unshipped"][1:] == []


def test_a_store_that_is_down_holds_back_no_kernel(archive, lock, update, here):
    lock()
    new_kernel(archive)
    with Server(here / "served") as down:
        down.faults += [401] * 10
        result = update("--manifest", down.url)
    assert added(result) == [("13.1.0", "13.1.1")]
    assert [problem["subject"] for problem in result["problems"]] == ["the store"]


def test_a_changed_key_reaches_a_driver_that_gets_a_later_release_too(
    archive, signers, lock, update, gpubake, here
):
    add_driver(archive, "550.163.01-2", [V100])
    lock()
    shipping.publish(gpubake, here)
    edit(here, "fingerprints: [", f"fingerprints: [{signers[1].fingerprint}, ")
    archive.stanzas = {key: text for key, text in archive.stanzas.items() if "nv-" not in key[0]}
    add_driver(archive, "550.210.02-1", [V100])
    result = update(*STORE)
    assert added(result) == [("13.1.0", "13.1.1")]
    assert result["problems"] == []
    assert [change["input"] for change in result["revisions"][0]["inputs"]] == ["keys/debian"]
    rows = load_project(here / "matrix.yaml").matrix.drivers
    assert [(row.version, row.revision) for row in rows] == [("550.163.01", 2), ("550.210.02", 1)]
    assert json.loads(gpubake("lock", "--json").out)["resolved"] == []


def test_a_runfile_keeps_its_pin_in_a_new_revision(nvidia, lock, update, gpubake, here):
    own = "{version: 595.45.04, source: nvidia, runfile: own.run, fabric_manager: false}"
    write(here, {"own.run": small_runfile("595.45.04")})
    edit(here, "drivers:", f"drivers:\n  - {own}")
    old = lock().drivers
    shipping.publish(gpubake, here, rewrite=shipping.as_first_release)
    assert [new["version"] for new in update(*STORE)["revisions"]] == ["595.45.04", "580.95.05"]
    new = lock().drivers
    assert all(new[name.replace("/r1/", "/r2/")].modules == old[name].modules for name in old)
