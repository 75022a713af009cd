"""A node that offers fewer GPUs than its machine has. The labels follow GPU feature discovery."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fleets import NEW, Release, audited, node, on_t4, told

RELEASE = Release().built("13.2.0", NEW, on_t4()).manifest()
FOUR_T4S, EIGHT_A100S = "g4dn.12xlarge", "p4d.24xlarge"
SINGLE = {"gpu.product": "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb"}


def reasons(offered, labels=(), capacity=None, machine=FOUR_T4S, minutes=59, ready="True"):
    """Return the node's status, and what is said of its offer. Names are below nvidia.com/."""

    def named(values):
        return {f"nvidia.com/{key}": str(value) for key, value in dict(values).items()}

    one = node("a", machine=machine, labels=named(labels))
    times = {
        "lastTransitionTime": "2026-03-01T12:00:00Z",
        "lastHeartbeatTime": f"2026-03-01T12:{minutes:02}:00Z",
    }
    one["status"] |= {
        "capacity": {"cpu": "4"} | named(capacity or offered),
        "allocatable": {"cpu": "3920m"} | named(offered),
        "conditions": [{"type": "Ready", "status": ready, **times}],
    }
    status, text = told(audited(RELEASE, one))
    return status, [line for line in text.splitlines() if "device" in line or "sees" in line]


@given(st.integers(1, 4), st.integers(1, 250), st.booleans())
def test_shares_neither_hide_a_lost_gpu_nor_make_one_up(gpus, shares, is_renamed):
    name = "gpu.shared" if is_renamed and shares > 1 else "gpu"
    amount = str(gpus * shares).replace("1000", "1k")
    status, said = reasons({"gpu": 0, name: amount}, {"gpu.replicas": shares, "gpu.count": gpus})
    assert (status, bool(said)) == (("covered", False) if gpus == 4 else ("untested", True))


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ({"offered": {"gpu": 3}}, "it offers 3 devices to pods, and its machine has 4 GPUs"),
        ({"offered": {"gpu": 0}}, "it offers 0 devices to pods, and its machine has 4 GPUs"),
        (
            {"offered": {"gpu": 24}, "capacity": {"gpu": 32}},
            "the device plugin has marked 8 of its devices as unhealthy",
        ),
    ],
)
def test_a_lost_gpu_is_reported(how, said):
    assert reasons(**how) == ("untested", [said])


def test_a_machine_that_no_table_has_is_held_to_what_its_driver_sees():
    labels = {"gpu.product": "Tesla-T4", "gpu.count": 2}
    assert "its machine has 2 GPUs" in reasons({"gpu": 1}, labels, machine="own")[1][0]


@pytest.mark.parametrize(
    ("offered", "labels", "said"),
    [
        ({"gpu": 56}, SINGLE | {"gpu.count": 56}, None),
        ({"gpu": 112}, SINGLE | {"gpu.count": 56, "gpu.replicas": 2}, None),
        ({"gpu": 4, "mig-3g.20gb": 8}, {"gpu.count": 8, "mig-3g.20gb.count": 8}, None),
        ({"mig-1g.5gb": 56}, {"gpu.count": 8, "gpu.replicas": 0, "mig-1g.5gb.count": 56}, None),
        ({"gpu": 49}, SINGLE | {"gpu.count": 49}, "49 MIG devices do not divide evenly"),
        ({"gpu": 48}, SINGLE | {"gpu.count": 56}, "does not offer 8 of its MIG devices"),
        ({"mig-1g.5gb": 49}, {"gpu.count": 7, "mig-1g.5gb.count": 49}, "its driver sees 7 GPUs"),
        ({"mig-7g.40gb": 7}, {}, "it offers 7 devices"),
    ],
)
def test_mig(offered, labels, said):
    _, lines = reasons(offered, labels, machine=EIGHT_A100S)
    assert [said in line for line in lines] == [True] if said else not lines


@pytest.mark.parametrize(
    ("how", "doubt"),
    [
        ({"offered": {}}, "it may offer them through DRA"),
        ({"offered": {"gpu": 0}, "minutes": 10}, "the node may still be starting"),
        ({"offered": {"gpu": 0}, "ready": "Unknown"}, "the node is not ready"),
        ({"offered": {"gpu": 2, "t4": 2}}, "nvidia.com/t4 may be GPUs under another name"),
        ({"offered": {"gpu": 0}, "labels": {"mig.config.state": "pending"}}, "its MIG layout is"),
    ],
)
def test_what_may_be_no_loss_is_unknown_and_leaves_the_status(how, doubt):
    status, (said,) = reasons(**how)
    assert status == "covered"
    assert f"unknown, as {doubt}" in said


def test_a_node_that_is_not_meant_to_offer_any_is_left_alone():
    assert reasons({"gpu": 0}, {"gpu.deploy.device-plugin": "false"}) == ("covered", [])
