"""The programs that the Job runs, on folders in place of a node."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from pipeline.node.driver.machine import LoadedDriver, Machine
from pipeline.node.smoke import in_pod
from pipeline.node.smoke.image_files import list_node
from pipeline.node.smoke.on_node import has_own_modules
from pipeline.smoke.on_node.choice import ChosenNode
from pipeline.smoke.on_node.disks import content_of
from pipeline.smoke.on_node.identity import ObservedNode, image_difference
from pipeline.smoke.on_node.job import JobSettings, job_for
from tests.support.files import write

IMAGE = {
    "efi/vmlinuz": "kernel",
    "etc/containerd/config.toml": "version = 3",
    "etc/hostname": "localhost",
    "var/lib/kubelet/config": "a",
    "var/lib/other/state": "b",
    **{f"opt/bin/{number}": "program" for number in range(20)},
}
NODE = ObservedNode(
    kernel="6.12",
    command_line="",
    is_usr_verified=False,
    product="",
    gpus=(),
    has_fabric=False,
    hardware_problem=None,
)


def difference(tmp_path, rebuild=lambda root: None, use=lambda root: None):
    """Compare a node that has been in `use` with the disk of a `rebuild`."""
    node, disk = tmp_path / "node", tmp_path / "disk"
    for root in (node, disk):
        write(root, IMAGE)
        (root / "bin").symlink_to("opt/bin")
    rebuild(disk)
    # File times move in steps of the kernel's tick.
    time.sleep(0.02)
    built_at = time.time()
    time.sleep(0.02)
    use(node)
    return image_difference(content_of(disk), NODE, list_node(node, built_at))


def ordinary_use(root):
    write(root, {"etc/hostname": "gpu-1", "etc/new/file": "", "efi/NvVars": ""})
    # As `cp -a` would, which keeps the time of modification.
    shutil.copy2(root / "etc/containerd/config.toml", root / "etc/containerd/config.old")
    shutil.rmtree(root / "var/lib/kubelet")
    (root / "var/lib/kubelet").symlink_to("/mnt/raid")


def test_a_node_in_use_is_still_its_image(tmp_path):
    assert difference(tmp_path, use=ordinary_use) is None


def relink(root):
    (root / "bin").unlink()
    (root / "bin").symlink_to("usr/bin")


@pytest.mark.parametrize(
    ("rebuild", "told"),
    [
        (lambda root: write(root, {"opt/bin/1": "pr0gram"}), "differ: /opt/bin/1"),
        (lambda root: write(root, {"efi/vmlinuz": "signed"}), "differ: /efi/vmlinuz"),
        (lambda root: (root / "opt/bin/1").chmod(0o700), "differ: /opt/bin/1"),
        (relink, "differ: /bin"),
        (lambda root: write(root, {"etc/added": ""}), "are missing: /etc/added"),
        (lambda root: write(root, {"var/lib/other/new": ""}), "are missing: /var/lib/other/new"),
        (lambda root: (root / "opt/bin/1").unlink(), "are not in the built image: /opt/bin/1"),
    ],
)
def test_any_rebuild_shows(tmp_path, rebuild, told):
    assert difference(tmp_path, rebuild, ordinary_use) == f"these files {told}"


def test_a_node_with_nothing_left_to_compare_is_not_confirmed(tmp_path):
    def touch_all(root):
        for path in root.glob("opt/bin/*"):
            path.touch()

    assert "most of its files" in difference(tmp_path, use=touch_all)


def test_the_hash_of_usr_is_found_inside_a_signed_boot_program(tmp_path):
    write(tmp_path, {"efi/EFI/BOOT/BOOTX64.EFI": b"MZ\0gpubake_usr_hash=" + b"a" * 64 + b" ro\0"})
    assert content_of(tmp_path).usr_hash == "a" * 64


@pytest.mark.parametrize(("loaded", "is_own"), [(b"id-1", True), (b"id-2", False), (None, False)])
def test_modules_that_another_revision_has_loaded_are_not_the_installers(tmp_path, loaded, is_own):
    folder = "run/nvidia/driver/opt/nvidia/modules/open/lib/modules/6.12/nvidia"
    files = {"proc/sys/kernel/osrelease": "6.12"}
    files |= {f"{folder}/{name}.ko": b"ELF id-1 code" for name in ("nvidia", "nvidia-uvm")}
    files["sys/module/nvidia_uvm/notes/.note.gnu.build-id"] = b"id-1"
    if loaded:
        files["sys/module/nvidia/notes/.note.gnu.build-id"] = loaded
    write(tmp_path, files)
    assert has_own_modules(Machine(tmp_path), LoadedDriver("550.1", "open")) == is_own


@pytest.mark.parametrize(
    ("said", "status", "verdict"),
    [
        ({"devices": [{"name": "Tesla T4"}]}, 0, True),
        ({"error": "GPU 0, Tesla T4, computed wrong numbers"}, 1, False),
        ({"error": "cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY (2)"}, 1, "not-run"),
        ("Killed", 137, "not-run"),
    ],
)
def test_only_the_probes_own_verdict_counts(capsys, said, status, verdict):
    in_pod.computes(f"print({json.dumps(said)!r}); raise SystemExit({status})")
    event = json.loads(capsys.readouterr().out)
    assert event.get("passed", event["event"]) == verdict


def test_the_job_carries_every_module_that_its_program_imports(tmp_path):
    job = job_for(ChosenNode("a", "nvidia.com/gpu", ""), JobSettings("default", "python", None, 1))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    variables = {entry["name"]: entry["value"] for entry in container["env"]}
    # Linux takes no longer variable.
    assert len(variables["GPUBAKE_TEST"]) < 128 * 1024
    imports, _, _ = container["command"][-2].rpartition("sys.exit(")
    script = f"{imports}print(main.__module__)"
    done = subprocess.run(
        [os.path.realpath(sys.executable), "-ISBc", script],
        env=variables,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "pipeline.node.smoke.on_node\n", done.stderr
