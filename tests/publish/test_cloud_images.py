"""S3 and AMIs, against moto behind the strict layer."""

import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta

import pytest
from werkzeug.wrappers import Response

from pipeline.clouds.aws import released_amis
from tests.support.aws_policies import actions_of, policy_on
from tests.support.aws_requests import RefusedError
from tests.support.files import REPOSITORY
from tests.support.releases import (
    ARM_KERNEL,
    KERNEL,
    NEXT_KERNEL,
    built,
    for_stock_nodes,
    new_certificate,
    payload_of,
    published,
    signed,
)

pytestmark = pytest.mark.slow

BUCKET = "s3://staging/gpu"
REGIONS = ("--ami-region", "us-east-1", "--ami-region", "eu-west-1")
NEXT_YEAR = str(datetime.now(UTC).date() + timedelta(days=365))
WITH_SMALL_VOLUMES = (
    "import pipeline.clouds.aws.amis as amis; amis.BLOCKS_PER_GIB = 2; import pipeline.cli.__main__"
)
READS = ("Get", "Head", "List", "Describe")


def writes(aws):
    return [call for call in aws.calls if not call.partition(":")[2].startswith(READS)]


def on_s3(aws, prefix="gpu"):
    s3 = aws.client("s3")
    try:
        answer = s3.get_object(Bucket="staging", Key=f"{prefix}/manifest.dsse.json")
    except s3.exceptions.NoSuchKey:
        return None
    return payload_of(answer["Body"].read())


def test_the_ami_of_a_signed_image_trusts_its_certificate_alone(run, dist, here, store, aws):
    certificate = new_certificate(here / "boot")
    signed(dist, built(dist), certificate)
    run("publish", "--ami-region", "us-east-1")
    ami = published(store)["images"][0]["amis"]["us-east-1"]
    assert aws.amis[ami]["BootMode"] == "uefi"
    assert aws.enrolled(ami) == dict.fromkeys(("PK", "KEK", "db"), certificate.der)


def test_a_guest_gets_no_ami(run, dist, aws):
    for_stock_nodes(dist)
    assert "no AMI is made" in run("publish", *REGIONS).err
    assert aws.calls == []


def test_a_release_with_amis(run, gpubake, dist, here, aws):
    (image,) = built(dist).images
    flags = ("--to", BUCKET, *REGIONS, "--ami-share", "011122223333", "--expires", NEXT_YEAR)
    assert "copy" in run("publish", *flags, "--dry-run").out
    assert writes(aws) == []
    run("publish", *flags)

    amis = on_s3(aws)["images"][0]["amis"]
    assert aws.calls.count("ebs:StartSnapshot") == aws.calls.count("ec2:CopyImage") == 1
    for region in ("us-east-1", "eu-west-1"):
        aws.write_disk(amis[region], here / "volume")
        assert (here / "volume").read_bytes() == (dist / image.file).read_bytes().ljust(
            1 << 20, b"\0"
        )
        attribute = {"ImageId": amis[region], "Attribute": "launchPermission"}
        grants = aws.client("ec2", region).describe_image_attribute(**attribute)
        assert grants["LaunchPermissions"] == [{"UserId": "011122223333"}]
        assert aws.deprecations[amis[region]].startswith(NEXT_YEAR)

    aws.calls.clear()
    run("publish", *flags)
    assert gpubake("sweep", "--all", "--bucket", "staging").code == 0
    assert writes(aws) == []
    run("verify", "--from", BUCKET)

    aws.client("ec2", "eu-west-1").deregister_image(ImageId=amis["eu-west-1"])
    assert (
        f"{amis['eu-west-1']} of {image.id} is missing"
        in run("verify", "--from", BUCKET, expect=1).out
    )
    run("publish", *flags)
    run("verify", "--from", BUCKET)
    aws.faults["DescribeImages"] += [("AuthFailure", 401)]
    assert "unreachable" in run("verify", "--from", BUCKET, expect=3).out


@pytest.mark.parametrize(
    ("change", "problem"),
    [({"State": "pending"}, "is pending"), ({"Name": "other"}, "was made from another disk")],
)
def test_verify_refuses_an_ami_that_is_not_the_published_one(
    run, dist, aws, monkeypatch, change, problem
):
    built(dist)
    run("publish", "--to", BUCKET, *REGIONS[:2])
    describe = released_amis.describe
    monkeypatch.setattr(released_amis, "describe", lambda *asked: describe(*asked) | change)
    assert problem in run("verify", "--from", BUCKET, expect=1).out


def test_an_ami_that_is_gone_is_not_copied(run, dist, store, aws):
    built(dist)
    run("publish", *REGIONS[:2])
    aws.client("ec2").deregister_image(ImageId=published(store)["images"][0]["amis"]["us-east-1"])
    run("publish", *REGIONS[2:])
    assert aws.calls.count("ebs:StartSnapshot") == 2
    assert aws.calls.count("ec2:CopyImage") == 0


def test_only_an_aws_flavor_gets_an_ami(run, dist, aws):
    built(dist)
    text = (dist / "manifest.json").read_text()
    (dist / "manifest.json").write_text(text.replace('"flavor": "aws"', '"flavor": "kvm"'))
    assert "gets no AMI" in run("publish", *REGIONS).err
    assert aws.remaining() == []


def test_a_reader_need_not_list_the_bucket(run, dist, aws):
    def deny_what_is_missing(_, work):
        if (answer := work()).status_code == 404:
            raise RefusedError("AccessDenied", 403, is_our_fault=False)
        return answer

    built(dist)
    run("publish", "--to", BUCKET)
    aws.gate = deny_what_is_missing
    run("verify", "--from", BUCKET)


def test_a_changed_disk_becomes_no_ami(run, dist, store, aws):
    (image,) = built(dist).images
    run("publish")
    (dist / image.file).write_bytes(bytes(image.size))
    assert "changed" in run("publish", *REGIONS, expect=1).err
    assert aws.remaining() == []
    assert "amis" not in published(store)["images"][0]


def test_prune_spares_an_ami_in_use_and_that_of_another_store(run, dist, store, aws):
    built(dist)
    run("publish", "--to", "other", *REGIONS[:2])
    others = aws.remaining()
    run("publish", *REGIONS)
    run("withdraw", "--os", "13.1.0", "--reason", "old", "--expires", NEXT_YEAR)
    amis, ec2 = published(store)["images"][0]["amis"], aws.client("ec2")
    assert set(aws.deprecations) == set(amis.values())
    launched = ec2.run_instances(ImageId=amis["us-east-1"], MinCount=1, MaxCount=1)
    assert "1 instance in us-east-1" in run("prune", "--older-than", "0", "--apply").out

    ec2.terminate_instances(InstanceIds=[launched["Instances"][0]["InstanceId"]])
    aws.faults["DeregisterImage"] += [("UnauthorizedOperation", 403)]
    run("prune", "--older-than", "0", "--apply", expect=3)
    run("prune", "--apply")
    assert aws.remaining() == others
    assert aws.client("ec2", "eu-west-1").describe_images(Owners=["self"])["Images"] == []


def test_the_documented_policy_has_just_the_calls_that_are_made(run, dist, aws, monkeypatch):
    monkeypatch.setattr("pipeline.clouds.aws.ami_users.LAG", timedelta(0))
    built(dist)
    for region in REGIONS[1::2]:
        aws.default_keys[region] = aws.client("kms", region).create_key()["KeyMetadata"]["Arn"]
    aws.calls.clear()
    aws.faults["CompleteSnapshot"] += [("AccessDeniedException", 403)]
    run("publish", *REGIONS, expect=3)
    run("publish", *REGIONS, "--ami-share", "111122223333", "--expires", NEXT_YEAR)
    run("verify")
    run("withdraw", "--driver", "550", "--reason", "old")
    run("prune", "--older-than", "0", "--apply")
    policy = policy_on("docs/how-to/release/aws-images.md")
    # EC2 makes some calls in the role's name.
    policy["Statement"] = [s for s in policy["Statement"] if "aws:CalledVia" not in str(s)]
    allowed = {action for action in actions_of(policy) if not action.startswith("s3:")}
    assert {*aws.calls, "ec2:CreateTags"} - {"sts:GetCallerIdentity"} == allowed


def test_a_service_that_ignores_conditions_is_refused(run, dist, aws):
    built(dist)
    aws.honours_conditions = False
    assert "ignores conditional writes" in run("publish", "--to", BUCKET, expect=3).err
    assert on_s3(aws) is None


def test_a_large_file_goes_in_parts(run, dist, aws, monkeypatch):
    monkeypatch.setattr("pipeline.stores.s3._PARTS.multipart_threshold", 1000)
    built(dist)
    aws.faults["PostObject"] += [("AccessDenied", 403)]
    assert "AccessDenied" in run("publish", "--to", BUCKET, expect=3).err
    run("publish", "--to", BUCKET)
    run("verify", "--from", BUCKET)
    assert "NoSuchBucket" in run("publish", "--to", "s3://absent", expect=3).err


@pytest.mark.parametrize("place", [BUCKET, "store"])
def test_publishers_at_the_same_moment(run, here, aws, registry, place):
    """They share an image and its AMI, and all reach their first write together."""
    drivers, together = ("470.1", "535.1", "550.1"), threading.Barrier(3)

    def wait_for_all(action, work):
        if action == "StartSnapshot":
            together.wait(120)
        return work()

    aws.gate = wait_for_all
    flags = ("--to", place, "--key", "keys/signing.key", "--registry", registry.host, *REGIONS[:2])
    publishers = []
    for driver in drivers:
        built(here / driver, drivers=(driver,))
        command = [sys.executable, "-c", WITH_SMALL_VOLUMES, "publish", "--out", driver, *flags]
        publishers.append(
            subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(REPOSITORY)})
        )
    assert [publisher.wait() for publisher in publishers] == [0, 0, 0]
    manifest = on_s3(aws) or published(here / place)
    assert manifest["serial"] == 3
    assert tuple(p["driver"] for p in manifest["pairs"]) == drivers
    assert len(aws.backend.amis) == len(aws.backend.snapshots) == 1
    run("verify", "--from", place)


class Outage:
    """Every write from the `nth` on fails. That one may take effect and lose only its answer."""

    def __init__(self, aws, registry):
        self.nth, self.count, self.takes_effect = None, 0, False
        self._lock = threading.Lock()
        aws.gate = self._for_aws
        registry.gate = lambda request, work: (
            work()
            if request.method in ("GET", "HEAD")
            else self._write(work) or Response(status=400)
        )

    def _for_aws(self, action, work):
        if (answer := work() if action.startswith(READS) else self._write(work)) is None:
            is_ebs = action in ("StartSnapshot", "PutSnapshotBlock", "CompleteSnapshot")
            code = "AccessDeniedException" if is_ebs else "AccessDenied"
            raise RefusedError(code, 403, is_our_fault=False)
        return answer

    def _write(self, work):
        with self._lock:
            self.count += 1
            if self.nth is None or self.count < self.nth:
                return work()
            if self.count == self.nth and self.takes_effect:
                work()
            return None


@pytest.mark.full
@pytest.mark.parametrize("takes_effect", [False, True], ids=["refused", "answer-lost"])
def test_a_failure_at_every_write_in_turn(run, here, aws, registry, takes_effect):
    assert _fail_in_turn(run, here, aws, registry, takes_effect, step=1) > 35


def test_a_failure_at_some_writes(run, here, aws, registry):
    assert _fail_in_turn(run, here, aws, registry, takes_effect=True, step=9) > 35


def _fail_in_turn(run, here, aws, registry, takes_effect, step):
    built(here / "first", (("13.1.0", KERNEL),))
    built(here / "dist", (("13.2.0", NEXT_KERNEL),))
    outage = Outage(aws, registry)
    for nth in range(1, 200, step):
        place = f"s3://staging/{nth}"
        common = ("--to", place, "--registry", f"{registry.host}/r{nth}")
        flags = (*common, *REGIONS, "--ami-share", "111122223333", "--expires", NEXT_YEAR)
        run("publish", "--out", "first", *common)
        outage.nth, outage.count, outage.takes_effect = nth, 0, takes_effect
        code = run("publish", *flags, expect=None).code
        outage.nth = None
        if outage.count < nth:
            assert code == 0
            return nth
        assert code == 3

        # Only what derives from the manifest may lag: its copies, and the branch tags.
        checks = json.loads(run("verify", "--from", place, "--json", expect=None).out)["checks"]
        faulty = [check["subject"] for check in checks if check["status"] != "ok"]
        assert [s for s in faulty if s != "derived.dsse.json" and ":550-" not in s] == []
        run("publish", *flags)
        run("verify", "--from", place)
        assert on_s3(aws, nth)["serial"] == 2
        assert len(on_s3(aws, nth)["pairs"]) == 2
        assert len(aws.backend.amis) == len(range(1, nth + 1, step))
    raise AssertionError("a release has no end")


def test_each_architecture_gets_an_ami_of_its_own_in_each_region(run, dist, store, aws):
    built(dist, [("13.1.0", KERNEL), ("13.1.0", ARM_KERNEL)])
    run("publish", *REGIONS)
    amd64, arm64 = published(store)["images"]
    assert len({*amd64["amis"].values(), *arm64["amis"].values()}) == 4
    registered = aws.amis[arm64["amis"]["us-east-1"]]
    assert (registered["Architecture"], registered["BootMode"]) == ("arm64", "uefi")
    assert registered["Name"].startswith("node-aws-arm64-13.1.0-")
    run("verify")
