"""Runs Amazon's nodeadm, and knows what an old one lacks."""

import os
import re
import subprocess
import time
from pathlib import Path

from pipeline.node.eks.errors import JoinError

DROP_INS = Path("/etc/eks/nodeadm.d")
_CREDENTIAL_PROVIDER = "/usr/lib/kubernetes/credential-providers/ecr-credential-provider"
# Fields of a NodeConfig that the nodeadm of February 2024 passes over in silence.
_NEWER_FIELDS = (
    "baseRuntimeSpec",
    "FastImagePull",
    "maxPodsExpression",
    "nameservers",
)
# An old nodeadm gives up on the metadata service after three waits of half a second. Its error then
# names this part of AWS's SDK.
_METADATA_CLIENT = "ec2imds"
PATIENCE_SECONDS = 300
PAUSE_SECONDS = 2


def is_current() -> bool:
    """Return whether nodeadm reads several sources. It has no version number to go by."""
    shown = subprocess.run(["nodeadm", "init", "--help"], capture_output=True, text=True)
    return "--config-cache" in shown.stdout + shown.stderr


def newer_fields_in(user_data: str) -> list[str]:
    return [name for name in _NEWER_FIELDS if re.search(rf"""\b{name}["']?\s*:""", user_data)]


def write_settings() -> None:
    _init("--skip", "run")


def prepare_machine() -> None:
    """Run nodeadm's second phase, but for the start of containerd and the kubelet.

    An old nodeadm would pull its own sandbox image, and fails on containerd 2 as it looks for the
    name. A current one would wait for the kubelet, which may wait for the driver.
    """
    _init("--skip", "config", "--daemon", "none")


def _init(*options: str) -> None:
    command = ["nodeadm", "init", *options]
    if is_current():
        command += ["--config-source", "imds://user-data", "--config-source", f"file://{DROP_INS}/"]
        command += ["--config-cache", "/run/eks/nodeadm/config.json"]
    environment = {"ECR_CREDENTIAL_PROVIDER_BIN_PATH": _CREDENTIAL_PROVIDER, **os.environ}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (last_words := _run(command, environment)) is not None:
        if _METADATA_CLIENT not in last_words:
            raise JoinError("nodeadm failed, and says why above; check the user data's NodeConfig")
        if time.monotonic() > deadline:
            raise JoinError("nodeadm failed to read the instance metadata service; see above")
        print("warning: nodeadm could not read the instance's metadata. Trying again", flush=True)
        time.sleep(PAUSE_SECONDS)


def _run(command: list[str], environment: dict[str, str]) -> str | None:
    """Pass the command's output on as it comes. If it fails, return its last line."""
    line = ""
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            print(line, end="", flush=True)
    return line if process.returncode else None
