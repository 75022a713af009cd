"""What `prune` keeps for those who may still need it, and what it clears after `publish`."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pipeline.publish.amis.pruning import AmiPruner
from tests.support.aws_policies import deny_later_rights
from tests.support.aws_requests import ACCOUNT
from tests.support.files import write
from tests.support.fleets import node
from tests.support.releases import KERNEL, NEXT_KERNEL, built, published

pytestmark = pytest.mark.slow

IN_EAST = ("--ami-region", "us-east-1")
NOW = ("--older-than", "0", "--apply")
OTHER = "111122223333"


@pytest.fixture
def ami(run, dist, store, aws):
    """The AMI of a pair that has just been withdrawn."""
    built(dist)
    run("publish", *IN_EAST)
    run("withdraw", "--os", "13.1.0", "--reason", "old")
    return published(store)["images"][0]["amis"]["us-east-1"]


@pytest.fixture
def shared_ami(ami, aws):
    aws.client("ec2").modify_image_attribute(
        ImageId=ami, LaunchPermission={"Add": [{"UserId": OTHER}]}
    )
    return ami


@pytest.fixture
def without_lag(monkeypatch):
    monkeypatch.setattr("pipeline.clouds.aws.ami_users.LAG", timedelta(0))


def test_any_version_of_a_launch_template_keeps_an_ami(run, aws, ami):
    ec2, name = aws.client("ec2"), {"LaunchTemplateName": "scaled-to-zero"}
    ec2.create_launch_template(**name, LaunchTemplateData={"ImageId": ami})
    for _ in range(12):
        ec2.create_launch_template_version(**name, LaunchTemplateData={"ImageId": "ami-newer"})
    assert f"kept: {ami} in us-east-1 is named by launch-template/lt-" in run("prune", *NOW).out

    ec2.delete_launch_template(**name)
    run("prune", *NOW)
    assert aws.remaining() == []


@pytest.mark.full
def test_a_recent_launch_or_a_protection_keeps_an_ami(run, aws, ami):
    fields = aws.image_fields[ami]
    fields["lastLaunchedTime"] = f"{datetime.now(UTC) - timedelta(days=6):%Y-%m-%dT%H:%M:%SZ}"
    assert "was launched on" in run("prune", *NOW).out
    fields["lastLaunchedTime"] = "2020-01-01T00:00:00Z"
    fields["deregistrationProtection"] = "enabled-with-cooldown"
    assert "is protected" in run("prune", *NOW).out
    fields["deregistrationProtection"] = "disabled"
    run("prune", *NOW)
    assert aws.remaining() == []


@pytest.mark.full
def test_a_shared_ami_stays_until_a_report_could_show_its_use(run, shared_ami):
    assert "is shared, and EC2 may take 7 days" in run("prune", *NOW).out


def test_a_shared_ami_goes_only_when_a_report_shows_no_other_user(
    run, aws, shared_ami, without_lag, monkeypatch
):
    aws.foreign_uses[shared_ami] = [(OTHER, "ec2:LaunchTemplate", 2)]
    assert "--apply has EC2 make a usage report" in run("prune", "--older-than", "0").err
    assert "ec2:CreateImageUsageReport" not in aws.calls
    assert f"is used by 2 launch templates in account {OTHER}" in run("prune", *NOW).out

    # This account has been asked directly, and the report lags.
    aws.foreign_uses[shared_ami] = [(ACCOUNT, "ec2:Instance", 1)]
    monkeypatch.setattr("pipeline.clouds.aws.ami_users.REPORT_SECONDS", 0)
    for state in ("error", "pending"):
        aws.report_states = [state]
        assert f"has the state {state}" in run("prune", *NOW).out
    aws.report_states = ["available"]
    run("prune", *NOW)
    assert aws.remaining() == []


def test_a_role_that_may_not_ask_keeps_the_ami_and_says_why(run, aws, ami):
    deny_later_rights(aws)
    told = f"kept: cannot tell who needs {ami} in us-east-1: DescribeImageReferences: Unauthorized"
    assert told in run("prune", *NOW).out
    assert ami in aws.remaining()


def test_node_lists_keep_the_pairs_that_their_nodes_may_run(run, dist, here):
    built(dist, (("13.1.0", KERNEL), ("13.2.0", NEXT_KERNEL)), drivers=("535.1", "550.1"))
    run("publish")
    run("withdraw", "--os", "13.1.0", "--os", "13.2.0", "--reason", "old")

    def kept_for(*nodes):
        write(here, {f"{n}.json": json.dumps({"items": [each]}) for n, each in enumerate(nodes)})
        flags = [f"--nodes={n}.json" for n in range(len(nodes))]
        pairs = json.loads(run("prune", "--older-than", "0", "--json", *flags).out)["pairs"]
        kept = (pair for pair in pairs if pair["note"].startswith("kept: node "))
        return [f"{pair['os_version']} {pair['installer'][:3]}" for pair in kept]

    def ours(os_version, driver):
        return node("gpu-1", os_version=os_version, driver=driver, labels={"gpubake/image": "node"})

    assert kept_for(ours("13.1.0", "550.1"), ours("13.2.0", "535")) == ["13.1.0 550", "13.2.0 535"]
    assert kept_for(ours("13.1.0", None)) == ["13.1.0 535", "13.1.0 550"]
    assert kept_for(ours("13.1.0", "999.1")) == ["13.1.0 535", "13.1.0 550"]
    unlabelled = node("gpu-1", os_version=None, driver=None)
    assert kept_for(unlabelled) == []
    unlabelled["status"]["nodeInfo"]["kernelVersion"] = NEXT_KERNEL
    assert kept_for(unlabelled) == ["13.2.0 535", "13.2.0 550"]

    write(here, {"empty.json": '{"items": []}'})
    assert "lists no nodes" in run("prune", *NOW, "--nodes", "empty.json", expect=2).err


def make_old(aws):
    for image in aws.backend.amis.values():
        image.creation_date -= timedelta(days=2)
    for snapshot in aws.backend.snapshots.values():
        snapshot.start_time -= timedelta(days=2)


def stop_a_publish(run, dist, aws, at, *flags):
    built(dist, (("13.2.0", NEXT_KERNEL),))
    aws.faults[at] += [("UnauthorizedOperation", 403)]
    run("publish", *IN_EAST, "--ami-share", OTHER, *flags, expect=3)


@pytest.mark.full
@pytest.mark.parametrize("step", ["RegisterImage", "ModifyImageAttribute"])
def test_what_a_stopped_publish_has_left_goes_after_a_day(run, dist, aws, step):
    built(dist)
    run("publish", *IN_EAST)
    stop_a_publish(run, dist, aws, step, "--to", "another-store")
    to_stay = aws.remaining()
    stop_a_publish(run, dist, aws, step)
    assert "a publish may still be running" in run("prune", "--apply").err
    assert len(aws.remaining()) > len(to_stay)

    make_old(aws)
    run("prune", "--apply")
    assert aws.remaining() == to_stay


@pytest.mark.full
def test_an_unpublished_ami_that_somebody_runs_is_kept(run, dist, aws):
    built(dist)
    run("publish")
    stop_a_publish(run, dist, aws, "ModifyImageAttribute")
    make_old(aws)
    (ami,) = aws.backend.amis
    aws.client("ec2").run_instances(ImageId=ami, MinCount=1, MaxCount=1)
    assert "It is kept: 1 instance" in run("prune", *IN_EAST, "--apply").err
    assert ami in aws.remaining()


def test_an_ami_that_a_publish_takes_up_meanwhile_is_kept(run, dist, aws, monkeypatch):
    built(dist)
    run("publish")
    stop_a_publish(run, dist, aws, "ModifyImageAttribute")
    make_old(aws)
    search = AmiPruner.strays_to_remove

    def search_and_be_overtaken(*arguments):
        if strays := search(*arguments):
            run("publish", *IN_EAST)
        return strays

    monkeypatch.setattr(AmiPruner, "strays_to_remove", search_and_be_overtaken)
    run("prune", *IN_EAST, "--apply")
    assert len(aws.backend.amis) == 1
    assert "ami-" in run("verify", "--json").out
