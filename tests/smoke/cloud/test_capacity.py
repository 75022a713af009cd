"""`smoke --on ec2` with the instance types of a pools file, and in a capacity reservation."""

import json

import pytest

from tests.support.dists import made_up
from tests.support.ec2_smoke import SMOKE, dist, runs
from tests.support.files import write

__all__ = ["dist"]

pytestmark = pytest.mark.slow

ID = "cr-0123456789abcdef0"
TARGET = "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId"
POOLS = f"""
schema: 1
pools:
  - {{name: infer, machine: [g4dn.xlarge, G6.xlarge], max: 1}}
  - {{name: kept, machine: g5.xlarge, max: 1, capacity: reserved, reservation: {ID}}}
  - {{name: on-gcp, machine: a2-highgpu-1g, max: 1}}
"""


@pytest.fixture
def reservation(dist, cloud, here):
    write(here, {"pools.yaml": POOLS})
    cloud.reservations[ID] = {
        "instanceType": "g5.xlarge",
        "availabilityZone": "us-east-1c",
        "state": "active",
        "totalInstanceCount": 1,
        "reservationType": "default",
        "tenancy": "default",
    }
    return cloud.reservations[ID]


def test_each_type_of_the_pools_is_tested_and_a_pools_reservation_is_used(
    reservation, cloud, gpubake
):
    done = gpubake(*SMOKE, "--pools=pools.yaml", "--spot")
    assert done.code == 0, done.err
    assert "left out pool on-gcp" in done.err
    assert {
        launch["InstanceType"]: (launch.get(TARGET), launch.get("InstanceMarketOptions.MarketType"))
        for launch in cloud.launches
    } == {"g4dn.xlarge": (None, "spot"), "g6.xlarge": (None, "spot"), "g5.xlarge": (ID, None)}


def test_a_reserved_type_has_no_fallback_that_would_be_bought(reservation, gpubake):
    (launch,) = json.loads(gpubake(*SMOKE, "--pool=kept", "--dry-run", "--json").out)["launches"]
    assert (launch["instance_types"], launch["reservation"]) == (["g5.xlarge"], ID)


def test_launches_take_turns_in_a_block_with_one_place(reservation, cloud, gpubake, here):
    dist = made_up(here / "dist", kinds=("open", "proprietary"))
    group = "arn:aws:ec2:us-east-1:123456789012:placement-group/train"
    reservation |= {"reservationType": "capacity-block", "placementGroupArn": group}
    assert gpubake(*SMOKE, f"--reservation={ID}", "--jobs=2").code == 0
    assert [(run.result, run.instance_type) for run in runs(dist)] == [("passed", "g5.xlarge")] * 2
    assert {launch["Placement.GroupName"] for launch in cloud.launches} == {"train"}
    assert cloud.remaining() == []


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"state": "scheduled"}, "is scheduled"),
        ({"totalInstanceCount": 0}, "has no room"),
        ({"availabilityZone": "us-east-1z"}, "no subnet is in us-east-1z"),
    ],
)
def test_a_reservation_that_cannot_be_used_is_not_run(
    reservation, dist, cloud, gpubake, change, told
):
    reservation |= change
    assert gpubake(*SMOKE, f"--reservation={ID}").code == 3
    assert told in runs(dist)[0].reason
    assert (cloud.launches, cloud.remaining()) == ([], [])


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--reservation=cr-00000000"], "has no capacity reservation"),
        ([f"--reservation={ID}", "--spot"], "cannot use --reservation"),
        ([f"--reservation={ID}", "--pool=infer"], "also asks for g4dn.xlarge, g6.xlarge"),
        (["--pool=infr"], "Did you mean 'infer'?"),
        (["--pool=on-gcp"], "no selected pool has an EC2 instance type"),
    ],
)
def test_a_wrong_request_launches_nothing(reservation, cloud, gpubake, flags, told):
    done = gpubake(*SMOKE, *flags)
    assert (done.code, cloud.launches) == (2, [])
    assert told in done.err
