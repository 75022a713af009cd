#!/usr/bin/python3
"""The user data of a smoke test: arms the power-off timer, fetches the test and starts it.

It stands alone, and EC2 allows it 16 KB. The host appends a call of `start`.
"""

import hashlib
import json
import shutil
import subprocess
import tarfile
import time
import urllib.request
from pathlib import Path
from typing import Any

HOME = Path("/var/lib/gpubake-smoke")
UNREACHABLE = "gpubake-smoke cannot reach the bucket"
_UNIT = f"""\
[Service]
ExecStart=/usr/bin/python3 -m pipeline.node.smoke.run
Environment=PYTHONPATH={HOME}/test.zip
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target
"""


def start(request_text: str) -> None:
    request = json.loads(request_text)
    if minutes := request.get("minutes"):
        _run("systemd-run", f"--on-active={minutes}min", "systemctl", "poweroff", "--force")
    try:
        _install(request)
    except Exception as error:
        try:
            send(request, [{"event": "not-run", "reason": f"the test could not start: {error}"}])
        finally:
            _run("systemctl", "poweroff")


def send(request: dict[str, Any], events: list[dict[str, Any]]) -> None:
    lines = "".join(f"\n{json.dumps(event)}\n" for event in events)
    if "result_url" in request:
        put(request, "result_url", lines.encode())
    else:
        Path("/dev/ttyS1").write_text(lines)


def put(request: dict[str, Any], key: str, content: bytes) -> None:
    headers = {"Content-Type": "application/octet-stream", **request["put_headers"]}
    _open(urllib.request.Request(request[key], content, headers, method="PUT")).close()


def _install(request: dict[str, Any]) -> None:
    HOME.mkdir(mode=0o700)
    if "payload_url" in request:
        with _open(request["payload_url"]) as source, (HOME / "payload").open("w+b") as file:
            shutil.copyfileobj(source, file)
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != request["payload_sha256"]:
                raise ValueError("its download has the wrong SHA-256")
    else:
        (HOME / "payload").symlink_to("/dev/disk/by-id/virtio-payload")
    with tarfile.open(HOME / "payload", "r:") as payload:
        payload.extract("test.zip", HOME, filter="data")
    (HOME / "request.json").write_text(json.dumps(request))
    # A unit, so that the boot can finish first and the test goes on after a reboot.
    Path("/etc/systemd/system/gpubake-smoke.service").write_text(_UNIT)
    _run("systemctl", "enable", "--now", "--no-block", "gpubake-smoke.service")


def _open(target: str | urllib.request.Request) -> Any:
    for pause in (0, 1, 2, 4, 8):
        time.sleep(pause)
        try:
            return urllib.request.urlopen(target, timeout=60)
        except OSError as error:
            cause = error
    # With no way to report, the console tells the host that the pair is not at fault.
    Path("/dev/console").write_text(f"{UNREACHABLE}: {cause}\n")
    raise cause


def _run(*command: str) -> None:
    subprocess.run(command, check=True)
