"""What `smoke --on ec2` finds out before it uploads, and how its launches wait for quota."""

import json
import threading

import pytest

from tests.support.aws_accounts import G_ON_DEMAND, G_SPOT
from tests.support.aws_launches import report
from tests.support.aws_policies import deny_later_rights
from tests.support.dists import made_up
from tests.support.ec2_smoke import SMOKE, checks, dist, runs

__all__ = ["dist"]

pytestmark = pytest.mark.slow
ENDPOINT = {"ServiceName": "com.amazonaws.us-east-1.s3"}


def private_subnet(cloud):
    """Return the description of a subnet in a new VPC, which has no way out."""
    ec2 = cloud.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.77.0.0/22")["Vpc"]["VpcId"]
    made = ec2.create_subnet(VpcId=vpc, CidrBlock="10.77.0.0/24", AvailabilityZone="us-east-1a")
    return made["Subnet"]


def no_bucket(cloud):
    return ["--bucket", "absent"], "the bucket absent does not exist"


def bucket_elsewhere(cloud):
    place = {"LocationConstraint": "eu-west-1"}
    cloud.client("s3", "eu-west-1").create_bucket(Bucket="far", CreateBucketConfiguration=place)
    return ["--bucket", "far"], "the bucket far is in eu-west-1"


def no_subnet(cloud):
    return ["--bucket", "staging", "--subnet", "subnet-0"], "InvalidSubnetID.NotFound"


def no_route(cloud):
    subnet = private_subnet(cloud)["SubnetId"]
    return ["--bucket", "staging", "--subnet", subnet], f"no route leads from {subnet} to S3"


def no_spot_quota(cloud):
    cloud.quotas[G_SPOT] = 0
    return ["--bucket", "staging", "--spot"], f"g4dn.xlarge has 4 vCPUs, and the quota {G_SPOT}"


def disabled_key(cloud):
    key = cloud.client("kms").create_key()["KeyMetadata"]["Arn"]
    cloud.client("kms").disable_key(KeyId=key)
    cloud.default_keys["us-east-1"] = key
    return ["--bucket", "staging"], f"the key {key} is Disabled"


@pytest.mark.parametrize(
    "fault",
    [
        no_bucket,
        no_spot_quota,
        *(
            pytest.param(fault, marks=pytest.mark.full)
            for fault in (bucket_elsewhere, no_subnet, no_route, disabled_key)
        ),
    ],
)
def test_a_fault_shows_in_a_dry_run_and_before_any_upload(dist, cloud, gpubake, fault):
    flags, told = fault(cloud)
    dry = gpubake("smoke", "--on", "ec2", *flags, "--dry-run")
    assert (dry.code, runs(dist)) == (3, [])
    assert told in dry.err

    assert gpubake("smoke", "--on", "ec2", *flags).code == 3
    (evidence,) = runs(dist)
    assert evidence.result == "not-run"
    assert told in evidence.reason
    assert not {"s3:PutObject", "ebs:StartSnapshot"} & set(cloud.calls)


@pytest.mark.full
def test_an_endpoint_is_a_way_to_s3_and_a_subnet_with_none_is_left_out(dist, cloud, gpubake):
    ec2 = cloud.client("ec2")
    routed, with_interface, cut_off = (private_subnet(cloud) for _ in range(3))
    table = ec2.create_route_table(VpcId=routed["VpcId"])["RouteTable"]["RouteTableId"]
    ec2.associate_route_table(RouteTableId=table, SubnetId=routed["SubnetId"])
    ec2.create_vpc_endpoint(**ENDPOINT, VpcId=routed["VpcId"], RouteTableIds=[table])
    ec2.create_vpc_endpoint(**ENDPOINT, VpcId=with_interface["VpcId"], VpcEndpointType="Interface")

    subnets = [f"--subnet={each['SubnetId']}" for each in (routed, with_interface, cut_off)]
    done = gpubake(*SMOKE, *subnets, "--dry-run")
    assert done.code == 0
    assert done.err == f"note: left out {cut_off['SubnetId']}, which has no route to S3\n"


def test_a_role_that_may_not_ask_is_told_so_and_still_tests(dist, cloud, gpubake):
    deny_later_rights(cloud)
    done = gpubake(*SMOKE)
    assert done.code == 0
    for subject in ("the subnets' routes to S3", "EBS's encryption", f"the quota {G_ON_DEMAND}"):
        assert f"note: unchecked in us-east-1: {subject}" in done.err


def test_a_dry_run_lists_only_types_within_the_quota_and_their_hours(dist, cloud, gpubake):
    cloud.quotas[G_ON_DEMAND] = 8
    flags = ("--instance-type", "g6.xlarge", "--max-minutes", "45", "--dry-run", "--json")
    planned = json.loads(gpubake(*SMOKE, *flags).out)
    assert planned["launches"][0]["instance_types"] == ["g6.xlarge", "g6.2xlarge"]
    assert planned["ec2"] == {"instances": 1, "max_minutes": 45, "hours": 0.75}


def test_with_quota_for_one_instance_all_launches_run_in_turn(dist, cloud, gpubake):
    made_up(dist.folder, drivers=("535", "550"), kinds=("open", "proprietary"))
    cloud.quotas[G_ON_DEMAND] = 4
    refused = threading.Event()

    def note_refusals(action, work):
        if action == "RunInstances" and cloud.launches:
            refused.set()
        return work()

    cloud.gate = note_refusals
    cloud.on_launch = lambda launch: refused.wait(60) and report(launch, checks())
    assert gpubake(*SMOKE, "--jobs", "4").code == 0
    assert [run.result for run in runs(dist)] == ["passed"] * 4
    assert cloud.calls.count("ec2:RunInstances") > 4


@pytest.mark.full
@pytest.mark.parametrize(("tag", "result"), [("gpubake:run", "passed"), ("team", "not-run")])
def test_quota_is_waited_for_only_while_a_test_holds_it(
    dist, cloud, gpubake, monkeypatch, tag, result
):
    monkeypatch.setattr("pipeline.smoke.cloud.capacity.QUOTA_LAG_SECONDS", 0.01)
    tags = [{"ResourceType": "instance", "Tags": [{"Key": tag, "Value": "another"}]}]
    cloud.client("ec2").run_instances(
        ImageId="ami-1", InstanceType="g4dn.xlarge", MinCount=1, MaxCount=1, TagSpecifications=tags
    )
    (other,) = cloud.backend.all_instances()
    cloud.quotas[G_ON_DEMAND] = 4

    def end_the_other_late(action, work):
        if cloud.calls.count("ec2:RunInstances") == 6:
            other.terminate()
        return work()

    cloud.gate = end_the_other_late
    gpubake(*SMOKE)
    assert runs(dist)[0].result == result
