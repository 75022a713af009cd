import re
import tomllib

import pytest

from tests.support.qemu import VOLUME_GIB, boot


@pytest.fixture(scope="module")
def image(quickstart):
    (entry,) = quickstart.manifest["images"]
    return entry | {"path": quickstart.dist / entry["file"]}


@pytest.mark.parametrize(
    ("firmware", "bus", "device"), [("bios", "virtio", "/dev/vd"), ("uefi", "nvme", "/dev/nvme")]
)
def test_the_disk_boots_into_a_working_node(image, tmp_path, firmware, bus, device):
    booted = boot(image["path"], tmp_path, firmware=firmware, bus=bus)
    seen = booted.report
    assert seen, booted.console[-4000:]
    assert "error" not in seen, seen["error"]

    assert (seen["state"], seen["failed_units"]) == ("running", ""), seen["journal_errors"]
    assert (seen["uefi"], seen["kernel"]) == (firmware == "uefi", image["kernel"])
    assert "Linux version" in booted.console
    assert "Reached target" in booted.console

    assert seen["usr_mount"][:2] == ["/dev/mapper/usr", "erofs"]
    assert re.search(r"status:\s+verified", seen["verity"])
    assert "Read-only file system" in seen["usr_write"]
    assert seen["root_device"].startswith(device)
    assert seen["root_write"] == "ok"
    assert seen["root_bytes"] > (VOLUME_GIB - 1) << 30

    assert "hello from pid 1" in seen["container"]["output"]
    assert seen["container"]["runtime"] == "/usr/bin/nvidia-container-runtime"
    assert tomllib.loads(seen["containerd_config"])["plugins"]["io.containerd.grpc.v1.cri"][
        "enable_cdi"
    ]

    assert seen["cloud_init"]["errors"] == []
    assert len(seen["machine_id"]) == 32
    assert "10.0.2.15/24" in seen["addresses"]
    assert (seen["gardener_needs"], seen["ssh"]) == ("", "active")
    assert {"ID=debian", "IMAGE_ID=gpu-node", f"IMAGE_VERSION={image['os_version']}"} <= set(
        seen["os_release"].splitlines()
    )
    assert seen["labels"].splitlines() == [
        "gpubake/image=gpu-node",
        f"gpubake/os-version={image['os_version']}",
        f"gpubake/toolkit-version={image['toolkit']}",
    ]


def test_a_changed_usr_does_not_boot(image, tmp_path):
    erofs_magic = bytes.fromhex("e2e1f5e0")
    with image["path"].open("rb") as disk:
        offsets = range(0, image["size"], 1 << 20)
        start = next(o for o in offsets if disk.seek(o + 1024) and disk.read(4) == erofs_magic)
    # Bytes before the superblock, which EROFS itself never looks at.
    booted = boot(
        image["path"], tmp_path, firmware="bios", bus="virtio", change=f"write -P 1 {start} 512"
    )
    assert booted.report is None
    assert "data block 0 is corrupted" in booted.console
