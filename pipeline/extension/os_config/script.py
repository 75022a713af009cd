"""The script that a new node runs once, as its user data."""

import base64
import gzip
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipeline.extension.runtime.client import Object

_UNITS = "/etc/systemd/system"
# Some providers run the user data at every boot. Gardener's own OS extensions use this path too.
_MARKER = "/var/lib/osc/provision-osc-applied"
DEFAULT_MODE = 0o644


@dataclass(frozen=True)
class NodeFile:
    path: str
    content: bytes
    mode: int = DEFAULT_MODE
    # Whether it must stand in the script as it is, because Gardener replaces a part of it later.
    is_literal: bool = False


def provisioning_script(
    files: Sequence[NodeFile], units: Sequence[Object], restarts: Sequence[str] = ()
) -> str:
    """Return a script that writes the files and units, and starts them.

    `restarts` names units of the image that must see the new files before the others start.
    """
    lines = [
        "#!/bin/bash",
        "set -euo pipefail",
        f"[ ! -e {_MARKER} ] || exit 0",
        # The mode is set before the content, which may be a secret.
        'put() { install -D -m "$1" /dev/null "$2"; cat >"$2"; }',
        'unpack() { base64 -d <<<"$3" | gunzip | put "$1" "$2"; }',
        *map(_command_that_writes, (*files, *_files_of(units))),
        "systemctl daemon-reload",
        "systemctl restart containerd.service",
        *(f"systemctl restart --no-block {shlex.quote(name)}" for name in restarts),
    ]
    for unit in units:
        name = shlex.quote(unit["name"])
        if unit.get("enable", True):
            lines.append(f"systemctl enable -- {name}")
        verb = "stop" if unit.get("command") == "stop" else "restart"
        # A unit may wait for cloud-init, which runs this script.
        lines.append(f"systemctl {verb} --no-block -- {name}")
    lines.append(f"put 644 {_MARKER} </dev/null")
    return "\n".join(lines) + "\n"


def _files_of(units: Sequence[Object]) -> Iterator[NodeFile]:
    for unit in units:
        path = f"{_UNITS}/{unit['name']}"
        if "content" in unit:
            yield NodeFile(path, unit["content"].encode())
        for drop_in in unit.get("dropIns", ()):
            yield NodeFile(f"{path}.d/{drop_in['name']}", drop_in["content"].encode())


def _command_that_writes(file: NodeFile) -> str:
    target = f"{file.mode:o} {shlex.quote(file.path)}"
    if file.is_literal:
        return f"printf %s {shlex.quote(file.content.decode())} | put {target}"
    packed = base64.b64encode(gzip.compress(file.content, mtime=0)).decode()
    return f"unpack {target} {packed}"
