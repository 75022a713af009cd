"""The GPU tests of a pair whose driver is in the kernel. No real GPU has ever answered them."""

import json
import sys

import pytest
from moto.ec2.models.instance_types import INSTANCE_TYPES

from pipeline.errors import BuildError
from pipeline.formats.built_pairs import built_pairs
from pipeline.node.driver.machine import Machine
from pipeline.node.smoke import in_pod, in_tree
from pipeline.node.smoke.report import CheckError
from pipeline.project.output_dir import OutputDir
from pipeline.smoke.evidence import evidence_of, required_checks
from pipeline.smoke.on_node.choice import ChosenNode
from pipeline.smoke.on_node.job import JobSettings, job_for
from pipeline.smoke.on_node.judge import NodeJudge
from pipeline.smoke.on_node.watch import JobOutput
from pipeline.smoke.payload import driver_settings
from tests.support import node_smoke, releases
from tests.support.aws_launches import report
from tests.support.dists import request_in
from tests.support.ec2_smoke import SMOKE, dist
from tests.support.files import write
from tests.support.other_vendors import for_vendor

__all__ = ["dist"]

DEVICE = "sys/bus/pci/devices/0000:03:00.0"


def output_for(vendor, folder):
    manifest = node_smoke.build(folder).built_manifest()
    releases.rewritten(folder, for_vendor(vendor, manifest))
    return OutputDir(folder)


@pytest.fixture
def amd(here):
    return output_for("amd", here / "amd")


@pytest.fixture
def pair(amd):
    return built_pairs(amd.built_manifest())[0]


def passed(*names):
    return [{"event": "check", "name": name, "passed": True, "detail": "seen"} for name in names]


class Events(list):
    def event(self, event, **fields):
        self.append({"event": event, **fields})


def test_without_a_gpu_the_gpu_test_is_not_run(pair, tmp_path, monkeypatch):
    monkeypatch.setattr(in_tree, "Machine", lambda: Machine(tmp_path))
    events = Events()
    in_tree.check_driver(events, driver_settings(pair), gpu_count=1)
    run = evidence_of("gpu", pair, "open", [*passed("system"), *events])
    assert run.result == "not-run"
    assert "no AMD GPU" in run.reason


def test_a_gpu_must_be_bound_to_the_kernels_own_module(pair, tmp_path):
    def check():
        return in_tree.gpus_are_bound(Machine(tmp_path), driver_settings(pair))

    write(
        tmp_path, {f"{DEVICE}/vendor": "0x1002\n", f"{DEVICE}/device": "0x74a1\n", "amdgpu/x": ""}
    )
    with pytest.raises(CheckError, match="bound to no driver"):
        check()
    (tmp_path / DEVICE / "driver").symlink_to(tmp_path / "amdgpu")
    with pytest.raises(CheckError, match="no render node"):
        check()
    write(tmp_path, {f"{DEVICE}/drm/renderD128/dev": ""})
    assert check() == "amdgpu drives 1 x 1002:74a1"
    write(tmp_path, {"sys/module/amdgpu/taint": "OE"})
    with pytest.raises(CheckError, match="not the kernel's own"):
        check()


@pytest.mark.parametrize(
    ("tool", "verdict"),
    [
        ((sys.executable, "-c", "print('Device Type:   GPU')"), True),
        ((sys.executable, "-c", "print('Device Type:   CPU')"), False),
        ((sys.executable, "-c", "print('Device Type:   GPU'); exit(1)"), False),
        (("/no/such/rocminfo",), "not-run"),
    ],
)
def test_the_vendors_tool_must_list_a_gpu(pair, capsys, tool, verdict):
    in_pod.main("tool", driver_settings(pair).gpu_pattern, *tool)
    event = json.loads(capsys.readouterr().out)
    assert event.get("passed", event["event"]) == verdict


def test_the_job_asks_for_the_vendors_resource_and_for_no_runtime_class(pair):
    node = ChosenNode("a", "amd.com/gpu", "")
    job = job_for(node, JobSettings("default", "rocm", None, 1), in_tree=driver_settings(pair))
    pod = job["spec"]["template"]["spec"]
    assert "runtimeClassName" not in pod
    tool = pod["initContainers"][1]
    assert (tool["command"][-1], tool["resources"]) == (
        "rocminfo",
        {"limits": {"amd.com/gpu": "1"}},
    )


def judged(amd, pair, checks, files=node_smoke.FILES, **changes):
    node = {
        "event": "node",
        "kernel": pair.pair.kernel,
        "kernel_build_id": None,
        "os_release": {},
        "command_line": f"root=PARTUUID={node_smoke.ROOT} gpubake_usr_hash={node_smoke.USR_HASH}",
        "is_usr_verified": True,
        "product": "rack",
        "gpus": ["1002:74a1"],
        "has_fabric": False,
        "hardware_problem": None,
    }
    events = [node | changes, {"event": "files", "files": files}, *passed(*checks)]
    chosen = ChosenNode("a", "amd.com/gpu", "")
    judge = NodeJudge(chosen, [pair], amd, lambda _: node_smoke.DISK, lambda _: ())
    return judge.record(JobOutput("\n".join(map(json.dumps, events)), None))


def test_a_node_passes_only_with_this_image_a_gpu_and_every_check(amd, pair):
    checks = ("driver-bound", "gpu-tool", "isolation")
    with pytest.raises(BuildError, match="runs another image"):
        judged(amd, pair, checks, files=node_smoke.FILES | {"etc/a": "644 other"})
    assert judged(amd, pair, checks[:1]).result == "not-run"
    assert judged(amd, pair, (), gpus=[], hardware_problem="no AMD GPU").result == "not-run"
    run = judged(amd, pair, checks)
    assert (run.result, run.gpu_model) == ("passed", "AMD Instinct MI300X")
    assert run in amd.built_manifest().pairs[0].evidence


@pytest.mark.slow
def test_on_ec2_each_vendor_gets_only_its_own_types(dist, cloud, gpubake, here, pair, monkeypatch):
    # moto's record of EC2 has no type with AMD's GPUs, so one of NVIDIA's plays that part.
    monkeypatch.setitem(INSTANCE_TYPES["g6.xlarge"]["GpuInfo"]["Gpus"][0], "Manufacturer", "AMD")
    cloud.on_launch = lambda launch: report(launch, passed(*required_checks("gpu", pair)))
    run = gpubake(*SMOKE, "--out", "amd", "--instance-type", "g4dn.xlarge")
    assert "no AMD type g4dn.xlarge" in run.err
    run = gpubake(*SMOKE, "--out", "amd", "--instance-type", "g6.xlarge")
    assert run.code == 0, run.out + run.err
    (launch,) = cloud.launches
    assert request_in(launch["script"])["in_tree"]["tool"] == ["rocminfo"]

    output_for("intel", here / "intel")
    run = gpubake(*SMOKE, "--out", "intel")
    assert run.code == 3
    assert "not-run: no instance type fits" in run.out
