"""`update` for matrices with fallback installers."""

import pytest

from pipeline.project.lockfile import read_lock
from tests.support.files import edit
from tests.support.fleets import node_list, stock_node
from tests.support.updating import add_driver, added

pytestmark = pytest.mark.usefixtures("toolkits")


@pytest.fixture(autouse=True)
def matrix(toolkits, here):
    edit(here, "source: local}", "source: local, fallback: true}")


def compiling(name, like):
    labels = {"gpubake/driver": "550.163.01_fallback"}
    return stock_node(name, "Debian GNU/Linux 13 (trixie)", like, labels)


def test_the_kernel_of_a_compiling_node_becomes_a_row(here, lock, update):
    edit(here, "flavors: [kvm]", "images: false")
    lock()
    # Their kernels are 6.12.107, the locked 6.12.117, and 6.12.122, which the archive lacks.
    nodes = [compiling(like, like) for like in ("13.1.0", "13.2.0", "13.3.0")]
    (here / "nodes.json").write_text(node_list(*nodes))
    result = update("--nodes", "nodes.json")
    assert added(result) == [("13.1.0", "13.1.1")]
    assert (
        "{version: 13.1.1, base: debian-13, kernel: 6.12.107}" in (here / "matrix.yaml").read_text()
    )
    assert "has no 6.12.122 kernel" in str(result)


def test_a_row_that_is_kept_for_a_rollback_keeps_its_fallbacks_pins(archive, here, lock, update):
    (before,) = lock().fallbacks.values()
    assert {"apt", "keys"} <= {pin.name for pin in before.packages}
    archive.add("openssl", "99")
    add_driver(archive, "550.200.01-1")
    update()
    after = read_lock(here / "matrix.lock").fallbacks
    assert after["550.163.01/r1/debian13/amd64"] == before
    assert after["550.200.01/r1/debian13/amd64"].packages != before.packages


def test_a_fix_in_a_package_that_only_it_has_raises_the_revision(security, here, lock, update):
    lock()
    security.add("bubblewrap", "99")
    security.publish()
    update()
    assert list(read_lock(here / "matrix.lock").fallbacks) == ["550/r2/debian13/amd64"]


def test_such_a_fix_is_named_when_it_is_held_back(security, lock, update):
    lock()
    security.add("bubblewrap", "99")
    security.publish()
    (held,) = update("--only", "toolkit")["held_back"]
    assert held["subject"] == "driver 550.163.01"
    assert held["parts"] == ["packages"]
    assert [change["name"] for change in held["security"]] == ["bubblewrap"]


def test_only_driver_holds_the_packages_of_the_new_release(archive, here, lock, update):
    (before,) = lock().fallbacks.values()
    archive.add("bubblewrap", "99")
    add_driver(archive, "550.200.01-1")
    (held,) = update("--only", "driver")["held_back"]
    assert [change["name"] for change in held["changes"]] == ["bubblewrap"]
    assert read_lock(here / "matrix.lock").fallbacks["550.200.01/r1/debian13/amd64"] == before
    assert lock().fallbacks["550.200.01/r1/debian13/amd64"] == before
