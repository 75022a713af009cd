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
SOCKET = "/run/containerd/containerd.sock"


def sh(command, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    return (done.stdout + done.stderr).strip()


def tar_of(files):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name.lstrip("/"))
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def import_busybox_image(*names):
    paths = ["/usr/bin/busybox", *re.findall(r"/\S+", sh("ldd /usr/bin/busybox"))]
    layer = tar_of({path: Path(path).read_bytes() for path in paths})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": ["/usr/bin/busybox", "sleep", "600"]},
        "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer).hexdigest()]},
    }
    manifest = [{"Config": "config.json", "RepoTags": names, "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(value).encode() for name, value in documents.items()}
    archive = tar_of({**files, "layer.tar": layer})
    subprocess.run(["ctr", "-n", "k8s.io", "images", "import", "-"], input=archive, check=True)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    """One protobuf field: a number, or the text and messages that it is made of."""
    if isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def cri(method, *fields):
    """Call containerd as kubelet does. Only the CRI knows runtime handlers."""
    message = b"".join(fields)
    command = ["curl", "-sS", "--http2-prior-knowledge", "--unix-socket", SOCKET]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers", "-D", "/dev/stderr"]
    command += ["--data-binary", "@-", f"http://localhost/runtime.v1.RuntimeService/{method}"]
    framed = b"\0" + len(message).to_bytes(4, "big") + message
    done = subprocess.run(command, input=framed, capture_output=True)
    if b"grpc-status: 0" not in done.stderr:
        raise RuntimeError(f"{method}: {done.stderr.decode()}")
    return done.stdout[7:].decode()


def run_container(handler):
    pause = re.search(r'sandbox_image = "(.+)"', sh("containerd config dump"))[1]
    import_busybox_image(IMAGE, pause)
    time.sleep(1)  # the CRI learns of images through an event
    host_network = field(1, field(1, 2))
    pod = b"".join(
        (
            field(1, field(1, "probe"), field(2, "uid"), field(3, "default")),
            field(3, "/var/log"),
            field(8, field(1, "system.slice"), field(2, host_network)),
        )
    )
    pod_id = cri("RunPodSandbox", field(1, pod), field(2, handler))
    script = "echo hello from pid $$; /usr/bin/busybox sleep 600"
    container = b"".join(
        (
            field(1, field(1, "probe")),
            field(2, field(1, IMAGE)),
            *(field(3, word) for word in ("/usr/bin/busybox", "sh", "-c", script)),
            field(11, "probe.log"),
            field(15, field(2, field(3, field(1, 2), field(2, 1)))),
        )
    )
    container_id = cri("CreateContainer", field(1, pod_id), field(2, container), field(3, pod))
    cri("StartContainer", field(1, container_id))
    log = Path("/var/log/probe.log")
    for _ in range(100):
        if log.exists() and log.read_text():
            break
        time.sleep(0.2)
    bundle = Path("/run/containerd/io.containerd.runtime.v2.task/k8s.io", container_id)
    return {"output": log.read_text(), "runtime": (bundle / "runtime").read_text()}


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
        "containerd_config": sh("containerd config dump"),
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
        port.write(json.dumps(report) + "\n")
    sh("systemctl poweroff --force --force")
