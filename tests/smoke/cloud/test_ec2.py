"""What `smoke --on ec2` launches and records. A stand-in reports in the guest's place."""

import json
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from pipeline.clouds.aws.client import AwsError
from pipeline.node.smoke.bootstrap import CALLING, REACHED
from pipeline.smoke.cloud.watch import InstanceWatcher
from tests.support.aws_launches import report
from tests.support.aws_policies import actions_of, policy_on
from tests.support.aws_requests import tags_of
from tests.support.dists import GPUS, made_up
from tests.support.ec2_smoke import BLOCKS, SMOKE, checks, dist, runs
from tests.support.releases import KERNEL, for_stock_nodes, new_certificate, rewritten, signed

__all__ = ["dist"]

pytestmark = pytest.mark.slow
SOLD_OUT = ("InsufficientInstanceCapacity", 500)


def test_a_pass_is_gpu_evidence_and_leaves_nothing(dist, cloud, gpubake, tmp_path):
    assert gpubake(*SMOKE, "--spot").code == 0
    (evidence,) = runs(dist)
    (launch,) = cloud.launches
    assert evidence.level == "gpu"
    assert evidence.result == "passed"
    assert evidence.gpu_model == "T4"
    assert evidence.instance_type == "g4dn.xlarge"
    assert evidence.boot_to_ready_seconds == 21.5

    assert cloud.amis[launch["ImageId"]]["BootMode"] == "uefi-preferred"
    assert launch["InstanceInitiatedShutdownBehavior"] == "terminate"
    assert launch["InstanceMarketOptions.MarketType"] == "spot"
    assert launch["request"]["minutes"] == 30
    assert launch["request"]["gpu_count"] == 1
    assert set(tags_of(launch)) == {"gpubake:owner", "gpubake:run", "gpubake:expires"}
    assert not [key for key in launch if re.match("KeyName|IamInstanceProfile|SecurityGroup", key)]
    cloud.write_disk(launch["ImageId"], tmp_path / "volume")
    disk = (dist.folder / "images/node.raw").read_bytes()
    assert (tmp_path / "volume").read_bytes() == disk.ljust(BLOCKS << 19, b"\0")

    allowed = actions_of(policy_on("docs/how-to/test/on-aws.md"))
    implied = {"ec2:CreateTags", "s3:PutObjectTagging"}
    # test_capacity.py and test_preflight.py make these calls.
    implied |= {"ec2:DescribeCapacityReservations", "ec2:DescribeVpcEndpoints"}
    implied |= {"ec2:GetEbsDefaultKmsKeyId", "kms:DescribeKey"}
    assert (set(cloud.calls) | implied) - {"sts:GetCallerIdentity"} == allowed
    assert cloud.remaining() == []


def test_only_an_identical_run_is_skipped(dist, cloud, gpubake):
    for arguments in (
        [],
        [],
        ["--instance-type", "g4dn.xlarge"],
        ["--instance-type", "g5.xlarge"],
        ["--again"],
    ):
        assert gpubake(*SMOKE, *arguments).code == 0
    assert [launch["InstanceType"] for launch in cloud.launches] == [
        "g4dn.xlarge",
        "g5.xlarge",
        "g4dn.xlarge",
    ]
    assert sorted(evidence.gpu_model for evidence in runs(dist)) == ["A10G", "T4"]


def test_a_pass_on_a_fallback_type_does_not_skip_the_first_choice(dist, cloud, gpubake):
    assert gpubake(*SMOKE, "--instance-type", "g6.xlarge").code == gpubake(*SMOKE).code == 0
    assert [launch["InstanceType"] for launch in cloud.launches] == ["g6.xlarge", "g4dn.xlarge"]


def test_a_failure_keeps_its_cause_and_its_logs(dist, cloud, gpubake):
    cloud.on_launch = lambda launch: report(launch, checks(failing="cuda"))
    assert gpubake(*SMOKE).code == 1
    (evidence,) = runs(dist)
    assert evidence.result == "failed"
    assert evidence.reason == "cuda: seen"
    assert re.search(r"(?s)== console\n.+kernel: the log", (dist.folder / evidence.log).read_text())
    assert (
        ElementTree.parse(dist.folder / "junit.xml").find("*/*[@name='cuda']/failure") is not None
    )
    assert cloud.remaining() == []


@pytest.mark.parametrize("flag", ["--dry-run", "--dry"])
def test_a_dry_run_lists_launches_and_only_reads(dist, cloud, gpubake, flag):
    made_up(dist.folder, kinds=("open", "proprietary"))
    asked = ("--instance-type", "p3dn.24xlarge", "--instance-type", "g6.xlarge")
    run = gpubake(*SMOKE, *asked, flag, "--json")
    assert [(x["module_type"], x["instance_types"]) for x in json.loads(run.out)["launches"]] == [
        ("open", ["g6.xlarge", "g6.2xlarge", "g6.4xlarge"]),
        ("proprietary", ["p3dn.24xlarge"]),
        ("proprietary", ["g6.xlarge", "g6.2xlarge", "g6.4xlarge"]),
    ]
    assert "do not support the V100" in run.err
    assert all(re.match(r"\w+:(Describe|Get|List)", call) for call in cloud.calls)


@pytest.mark.parametrize(
    "asked", [[], ["--instance-type", "p4d.24xlarge"], ["--instance-type", "g6.xlarge"]]
)
def test_with_no_type_that_can_pass_nothing_is_launched(dist, cloud, gpubake, asked):
    made_up(dist.folder, gpus={"10de:20b0": GPUS["10de:20b0"]})
    assert gpubake(*SMOKE, *asked).code == 3
    assert runs(dist)[0].reason == "no instance type fits"
    assert cloud.launches == []


def planned(gpubake, *types):
    run = gpubake(*SMOKE, "--dry", "--json", *(f"--instance-type={name}" for name in types))
    return [x["instance_types"] for x in json.loads(run.out)["launches"]], run.err


@pytest.mark.parametrize(
    ("fabric", "launched", "note"),
    [
        ((), [], "has no fabric manager"),
        (("fabricmanager",), ["p4d.24xlarge"], "has no nvlsm"),
        (("fabricmanager", "nvlsm"), ["p4d.24xlarge", "p6-b200.48xlarge"], ""),
    ],
)
def test_nvswitch_types_are_launched_by_what_the_installer_has(
    dist, gpubake, fabric, launched, note
):
    manifest = made_up(dist.folder, gpus=GPUS | {"10de:2901": ("open",)}).built_manifest()
    installer = manifest.installers[0].model_copy(update={"fabric": fabric})
    rewritten(dist.folder, manifest, installers=(installer,))
    launches, notes = planned(gpubake, "p4d.24xlarge", "p6-b200.48xlarge")
    assert [name for names in launches for name in names] == launched
    assert note in notes


def test_a_signed_image_boots_with_its_certificate_and_never_on_a_bios(dist, cloud, gpubake, here):
    certificate = new_certificate(here / "keys")
    assert planned(gpubake, "g4dn.metal")[0] == [["g4dn.metal"]]
    signed(dist.folder, dist.built_manifest(), certificate)
    launches, notes = planned(gpubake, "g4dn.metal")
    assert launches == [[]]
    assert "has only a BIOS" in notes

    assert gpubake(*SMOKE).code == 1
    assert runs(dist)[0].reason == "the guest did not report on secure-boot"
    ami = cloud.launches[0]["ImageId"]
    assert cloud.amis[ami]["BootMode"] == "uefi"
    assert cloud.enrolled(ami) == dict.fromkeys(("PK", "KEK", "db"), certificate.der)


def test_stock_os_versions_on_one_kernel_share_one_instance(dist, cloud, gpubake):
    made = for_stock_nodes(dist.folder, [("1877.1", KERNEL), ("1877.2", KERNEL)], runs=())
    assert gpubake(*SMOKE, "--max-instances", "1").code == gpubake(*SMOKE).code == 0
    assert len(cloud.launches) == 1
    seen = [(run.result, run.image_digest) for run in runs(dist)]
    assert seen == [("passed", made.pairs[0].kernel_digest)] * 2
    assert cloud.remaining() == []


def test_the_cap_on_instances_holds_before_any_launch(dist, cloud, gpubake):
    made_up(dist.folder, drivers=("535", "550"))
    run = gpubake(*SMOKE, "--max-instances", "1")
    assert run.code == 2
    assert "would launch 2 instances" in run.err
    assert cloud.remaining() == []


def test_with_no_capacity_other_zones_and_then_other_types_are_tried(dist, cloud, gpubake):
    cloud.faults["RunInstances"] = [SOLD_OUT]
    assert gpubake(*SMOKE).code == 0
    cloud.faults["RunInstances"] = [SOLD_OUT] * 6
    assert gpubake(*SMOKE, "--again").code == 0
    assert [launch["InstanceType"] for launch in cloud.launches] == ["g4dn.xlarge", "g6.xlarge"]


@pytest.mark.parametrize(
    ("action", "faults"),
    [
        ("RunInstances", [SOLD_OUT] * 99),
        ("RegisterImage", [("UnauthorizedOperation", 403)]),
        ("DescribeInstanceTypes", [("AuthFailure", 401)]),
        ("GetCallerIdentity", [("ExpiredToken", 403)] * 9),
        ("PutSnapshotBlock", [("AccessDeniedException", 403)]),
    ],
)
def test_trouble_with_aws_is_not_run_and_never_failed(dist, cloud, gpubake, action, faults):
    cloud.faults[action] = list(faults)
    assert gpubake(*SMOKE).code == 3
    (evidence,) = runs(dist)
    assert evidence.result == "not-run"
    assert faults[0][0] in evidence.reason
    assert cloud.remaining() == []


def test_throttling_and_eventual_consistency_are_ridden_out(dist, cloud, gpubake):
    cloud.faults |= {
        "PutSnapshotBlock": [
            ("ResourceNotFoundException", 404),
            ("RequestThrottledException", 400),
        ],
        "DescribeSnapshots": [("InvalidSnapshot.NotFound", 400)],
        "DescribeImages": [("InvalidAMIID.NotFound", 400)],
        "RunInstances": [("RequestLimitExceeded", 503), ("InvalidAMIID.NotFound", 400)],
        "DescribeInstances": [("InvalidInstanceID.NotFound", 400)] * 2,
        "TerminateInstances": [("InvalidInstanceID.NotFound", 400)] * 2,
        "DeleteSnapshot": [("InvalidSnapshot.InUse", 400)],
    }
    assert gpubake(*SMOKE).code == 0
    assert len(cloud.launches) == 1
    assert cloud.remaining() == []


@pytest.mark.parametrize(
    ("code", "result"),
    [("Server.SpotInstanceTermination", "not-run"), ("Client.InstanceInitiatedShutdown", "failed")],
)
def test_an_instance_that_ends_without_a_result(dist, cloud, gpubake, code, result):
    def end(launch):
        instance = cloud.backend.get_instance(launch["id"])
        with cloud.one_at_a_time:
            instance.terminate()
            instance.state_reason.code = code

    cloud.on_launch = end
    gpubake(*SMOKE)
    assert runs(dist)[0].result == result


BOOTED = f"?X-Amz-Signature=secret {CALLING} {REACHED}"
ENDED = "Client.InstanceInitiatedShutdown"


@pytest.mark.parametrize(
    ("states", "consoles", "minutes", "result", "reason"),
    [
        (["running"], [BOOTED], 30, "failed", "nothing on the console in the last 10"),
        (["running"], [BOOTED], 5, "not-run", "raise --max-minutes"),
        (["running"], [BOOTED + "." * n for n in range(25)], 30, "not-run", "may only be slow"),
        (["running"], [f"{BOOTED} Kernel panic - not syncing"], 5, "failed", "Kernel panic"),
        (["running"], [f"{BOOTED} smoke: cuda FAILED: 999"], 5, "failed", "cuda FAILED: 999"),
        (["running"], [""], 30, "not-run", "no console"),
        (["running"], [BOOTED, AwsError("denied")], 30, "not-run", "no console"),
        (["running"], [CALLING], 30, "not-run", "cannot reach the bucket"),
        (["running", ENDED], [CALLING, AwsError("gone")], 30, "not-run", "cannot reach the bucket"),
        ([ENDED], [f"{BOOTED} Started gpubake-smoke-off.service"], 30, "not-run", "only be slow"),
        (["pending"], [""], 5, "not-run", "did not start"),
    ],
)
def test_with_no_result_only_the_console_can_fail_a_pair(
    monkeypatch, states, consoles, minutes, result, reason
):
    def in_turn(answers):
        """A minute apart, and the last one for ever."""

        def answer(*_):
            found = answers[min(clock.minutes, len(answers) - 1)]
            if isinstance(found, Exception):
                raise found
            return found

        return answer

    def sleep(_):
        clock.minutes += 1

    clock = SimpleNamespace(minutes=-1, monotonic=lambda: clock.minutes * 60)
    monkeypatch.setattr("pipeline.smoke.cloud.watch.time", clock)
    monkeypatch.setattr("pipeline.host.interrupt.sleep", sleep)
    monkeypatch.setattr("pipeline.clouds.aws.instances.state", in_turn(states))
    monkeypatch.setattr("pipeline.clouds.aws.instances.console", in_turn(consoles))
    watch = InstanceWatcher(None, SimpleNamespace(read=lambda _: None), "i-1", "stem")
    clock.minutes = 0
    (event,) = watch.wait_for_events(minutes)
    assert event["event"] == {"failed": "check", "not-run": "not-run"}[result]
    assert reason in (event.get("reason") or event["detail"])
    assert clock.minutes <= minutes + 1
    assert "secret" not in watch.logs()


def test_a_slow_instance_is_ended_at_the_cap_and_is_not_run(dist, cloud, gpubake, monkeypatch):
    clock = SimpleNamespace(monotonic=iter(range(0, 10**6, 25)).__next__)
    monkeypatch.setattr("pipeline.smoke.cloud.watch.time", clock)
    cloud.on_launch = lambda launch: None
    assert gpubake(*SMOKE, "--max-minutes", "1").code == 3
    (evidence,) = runs(dist)
    assert evidence.result == "not-run"
    assert cloud.remaining() == []
    assert (dist.folder / evidence.log).read_text().startswith("== console")
