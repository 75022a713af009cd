#!/usr/bin/python3
"""Runs inside a booted node image as its user data, and reports on the second serial port."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import time
import traceback
from pathlib import Path

IMAGE = "registry.invalid/probe:1"
BUSYBOX = "/usr/bin/busybox"


def sh(command, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    return (done.stdout + done.stderr).strip()


def tar_of(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size = len(content)
            entry.mode = 0o755
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def import_busybox_image(*names):
    paths = [BUSYBOX, *re.findall(r"/\S+", sh("ldd /usr/bin/busybox"))]
    layer = tar_of({path: Path(path).read_bytes() for path in paths})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": [BUSYBOX, "sleep", "600"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(value).encode() for name, value in documents.items()}
    archive = tar_of({**files, "layer.tar": layer})
    subprocess.run(["ctr", "-n", "k8s.io", "images", "import", "-"], input=archive, check=True)


def sandbox_image():
    """The key is `sandbox_image` in containerd 1.7, and `sandbox` in 2.x."""
    return re.search(r"\bsandbox(?:_image)? = .(\S+).\n", sh("containerd config dump"))[1]


def run_container(handler):
    with tarfile.open("/dev/disk/by-id/virtio-payload", "r:") as payload:
        payload.extract("test.zip", "/run", filter="data")
    sys.path.append("/run/test.zip")
    from pipeline.node.smoke import cri

    config = cri.effective_config()
    import_busybox_image(IMAGE, sandbox_image())
    time.sleep(1)  # the CRI learns of images through an event
    with cri.Container(IMAGE, [BUSYBOX, "sleep", "600"], handler=handler) as container:
        output = container.run(BUSYBOX, "cat", "/proc/1/comm")
        return {"output": output, "runtime": container.runtime(), "cdi": config["enableCDI"]}


def observe():
    state = sh("systemctl is-system-running --wait")
    return {
        "state": state,
        "failed_units": sh("systemctl --failed --no-legend --plain"),
        "uefi": Path("/sys/firmware/efi").exists(),
        "kernel": os.uname().release,
        "root_device": sh("findmnt -no SOURCE /"),
        "root_bytes": shutil.disk_usage("/").total,
        "root_write": sh("touch /etc/probe /opt/probe /var/probe && echo ok"),
        "usr_mount": sh("findmnt -no SOURCE,FSTYPE,VFS-OPTIONS /usr").split(),
        "usr_write": sh("mount -o remount,rw /usr; touch /usr/probe"),
        "verity": sh("veritysetup status usr"),
        "machine_id": Path("/etc/machine-id").read_text().strip(),
        "os_release": Path("/etc/os-release").read_text(),
        "labels": sh("cat /etc/kubernetes/node-feature-discovery/features.d/*"),
        "cloud_init": json.loads(Path("/run/cloud-init/result.json").read_text())["v1"],
        "addresses": sh("ip -brief -4 address"),
        "gardener_needs": sh(
            "modprobe nfsd && for p in nslookup curl logrotate update-ca-certificates socat; "
            "do command -v $p >/dev/null || echo no $p; done"
        ),
        "ssh": sh("systemctl start ssh && systemctl is-active ssh"),
        "container": run_container("nvidia"),
        "journal_errors": sh("journalctl -b -p err -q --no-pager"),
    }


if __name__ == "__main__":
    if sys.argv[1:] != ["observe"]:
        # From a unit of its own, so that the boot can finish while it waits.
        shutil.copy(__file__, "/run/probe.py")
        os.execvp(
            "systemd-run", ["systemd-run", "--no-block", "python3", "/run/probe.py", "observe"]
        )
    try:
        report = observe()
    except Exception:
        report = {"error": traceback.format_exc() + sh("journalctl -b -n 60 --no-pager")}
    with Path("/dev/ttyS1").open("w") as port:
        port.write("\n" + json.dumps({"event": "seen", **report}) + "\n")
    sh("systemctl poweroff --force --force")
