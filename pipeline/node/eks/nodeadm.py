"""Runs Amazon's nodeadm, and knows what an old one lacks."""

import os
import re
import subprocess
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
    if subprocess.run(command, env=environment, stdin=subprocess.DEVNULL).returncode:
        raise JoinError("nodeadm failed, and says why above; check the user data's NodeConfig")
