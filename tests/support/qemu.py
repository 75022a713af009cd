"""Boots a disk under software emulation. The guest can reach nothing outside QEMU."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

PROBE = Path(__file__).parents[1] / "guest" / "probe.py"
VOLUME_GIB = 8
DISKS = {
    "virtio": ["-device", "virtio-blk-pci,drive=system,bootindex=0"],
    "nvme": ["-device", "nvme,drive=system,serial=system,bootindex=0"],
}


@dataclass
class Boot:
    console: str
    report: dict | None


def boot(disk, folder, *, firmware, bus, change=None, timeout=600):
    """`change` is a qemu-io command, applied to the overlay before the boot."""
    overlay, seed = folder / "overlay.qcow2", folder / "seed"
    create = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", disk.absolute()]
    subprocess.run([*create, overlay, f"{VOLUME_GIB}G"], check=True)
    if change:
        subprocess.run(["qemu-io", "-c", change, overlay], check=True, capture_output=True)
    seed.mkdir()
    (seed / "meta-data").write_text("instance-id: test\nlocal-hostname: node\n")
    shutil.copy(PROBE, seed / "user-data")

    command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "2048"]
    command += ["-machine", "q35", "-display", "none", "-no-reboot"]
    command += ["-nic", "user,model=virtio-net-pci,restrict=on"]
    command += ["-serial", "file:console.log", "-serial", "file:report.json"]
    command += ["-drive", "if=none,id=system,format=qcow2,file=overlay.qcow2", *DISKS[bus]]
    command += ["-drive", "if=virtio,driver=vvfat,dir=seed,label=CIDATA,read-only=on"]
    if firmware == "uefi":
        shutil.copy("/usr/share/OVMF/OVMF_VARS_4M.fd", folder / "vars.fd")
        command += [
            "-drive",
            "if=pflash,format=raw,read-only=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd",
        ]
        command += ["-drive", "if=pflash,format=raw,file=vars.fd"]
    try:
        subprocess.run(command, cwd=folder, check=True, timeout=timeout, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        tail = (folder / "console.log").read_text(errors="replace")[-4000:]
        raise AssertionError(f"the guest did not finish; its console ends:\n{tail}") from None
    reports = [
        line
        for line in (folder / "report.json").read_text(errors="replace").splitlines()
        if line.startswith("{")
    ]
    console = (folder / "console.log").read_text(errors="replace")
    return Boot(console, json.loads(reports[-1]) if reports else None)
