"""The smoke test in real guests."""

import pytest

from pipeline.formats.built_pairs import built_pairs_of
from pipeline.smoke.evidence import REQUIRED_CHECKS, evidence_of, parse_events
from pipeline.smoke.payload import user_data, write_payload
from pipeline.smoke.vm.qemu import VirtualMachine
from tests.support.builds import build
from tests.support.dists import with_changed_installers
from tests.support.guests import accelerator_for, before_the_test, forward, simulated_gpu


def copy_of(quickstart, folder, files=None):
    (pair,) = quickstart.manifest["pairs"]
    return with_changed_installers(quickstart.dist, pair, folder / "dist", {"copy": files or {}})


def test_the_quick_start_gets_vm_evidence(quickstart, smoked, shared_cache):
    runs = [e for e in smoked.manifest["pairs"][0]["evidence"] if e["level"] != "static"]
    assert [(e["level"], e["result"], e["module_type"]) for e in runs] == [
        ("vm", "passed", "open"),
        ("vm", "passed", "proprietary"),
    ]
    details = {check["name"]: check["detail"] for check in runs[0]["checks"]}
    assert "No NVIDIA GPU found" in details["module"]
    assert "under BIOS" in details["system"]
    assert "under UEFI" in details["system-after-reboot"]
    assert smoked.peak_mb < 300

    before = smoked.manifest
    assert build(quickstart.folder, shared_cache).manifest == before
    assert build(quickstart.folder, shared_cache, task="smoke").steps == []


@pytest.mark.full
@pytest.mark.vm
def test_a_broken_containerd_configuration_fails(quickstart, shared_cache, tmp_path):
    files = quickstart.inputs() | {
        "features/site/info.yaml": "type: element",
        "features/site/file.include/etc/containerd/conf.d/99.toml": (
            'version = 3\n[plugins."io.containerd.cri.v1.runtime"]\nenable_cdi = false'
        ),
    }
    files["matrix.yaml"] = files["matrix.yaml"].replace("aws-gardener", "aws-gardener-site")
    assert build(tmp_path, shared_cache, files, task="lock").code == 0
    assert build(tmp_path, shared_cache).code == 0
    smoked = build(tmp_path, shared_cache, task="smoke")
    reason = smoked.manifest["pairs"][0]["evidence"][-1]["reason"]
    assert smoked.code == 1
    assert reason == "containerd: CDI is off"


@pytest.mark.full
@pytest.mark.vm
def test_a_simulated_gpu_reaches_containers_and_is_never_gpu_evidence(
    quickstart, shared_cache, tmp_path
):
    gpu = simulated_gpu(quickstart, shared_cache, tmp_path)
    dist = copy_of(quickstart, tmp_path, gpu.files)
    (built_pair,) = built_pairs_of(dist.built_manifest(), (), ())
    write_payload(dist, [built_pair.installer], tmp_path / "payload")

    (tmp_path / "guest").mkdir()
    guest = VirtualMachine(tmp_path / "guest", accelerator_for(dist.folder / built_pair.image.file))
    script = user_data(
        built_pair.image, [(built_pair.installer, ["open"])], reboot=False, gpu_count=1
    )
    guest.prepare(dist.folder / built_pair.image.file, script, tmp_path / "payload")
    before_the_test(guest, gpu.plug_in)
    assert guest.run("bios") is None

    evidence = evidence_of("gpu", built_pair, "open", parse_events(guest.reported()))
    failed = {check.name: check.detail for check in evidence.checks if check.result == "failed"}
    assert list(failed) == ["cuda"], failed
    assert "cuInit failed" in failed["cuda"]
    assert {check.name for check in evidence.checks} == set(REQUIRED_CHECKS["gpu"])
    assert evidence.result == "not-run"
    assert "not a real one" in evidence.reason


@pytest.mark.full
@pytest.mark.vm
def test_the_uploaded_blocks_boot_and_report_that_there_is_no_gpu(
    quickstart, cloud, gpubake, here, monkeypatch
):
    dist = copy_of(quickstart, here)
    manifest = dist.built_manifest()
    only_open = manifest.installers[0].model_copy(update={"module_types": ("open",)})
    dist.manifest_path.write_text(manifest.model_copy(update={"installers": (only_open,)}).render())
    port = cloud.url.rpartition(":")[2]
    accelerator = accelerator_for(dist.folder / manifest.images[0].file)
    guest = VirtualMachine(here / "guest", accelerator, "nvme", forward("10.0.2.100:80", port))

    def boot(launch):
        guest.folder.mkdir()
        cloud.write_disk(launch["ImageId"], here / "volume.raw")
        guest.prepare(here / "volume.raw", launch["script"])
        # The signed links name the host's loopback, so the guest's own must lead there.
        before_the_test(
            guest,
            f"systemd-run --no-block -p DefaultDependencies=no "
            f"socat TCP-LISTEN:{port},bind=127.0.0.1,fork TCP:10.0.2.100:80",
        )
        guest.run("uefi")

    cloud.on_launch = boot
    monkeypatch.setattr("pipeline.clouds.aws.client.POLL_SECONDS", 2)
    run = gpubake("smoke", "--on", "ec2", "--bucket", "staging", "--max-minutes", "12")

    (evidence,) = dist.built_manifest().pairs[0].evidence
    assert run.code == 3, guest.console()[-3000:]
    assert evidence.result == "not-run", guest.console()[-3000:]
    assert evidence.reason == "the machine has no NVIDIA GPU"
    assert [check.result for check in evidence.checks] == ["passed"] * 3
    assert "Started gpubake-smoke-off.timer" in (dist.folder / evidence.log).read_text()
    assert cloud.remaining() == []
