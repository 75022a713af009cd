"""Starts containers as the kubelet does. Only the CRI knows runtime handlers and CDI devices."""

import json
import re
import subprocess
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pipeline.node.smoke.protobuf import field, parse
from pipeline.node.smoke.report import PATIENCE_SECONDS, require

_SOCKET = "/run/containerd/containerd.sock"
_LOGS = Path("/var/log")
_CONTAINER, _NODE = 1, 2
_EXITED = 2


class Propagation(IntEnum):
    NONE = 0
    FROM_HOST = 1
    BOTH_WAYS = 2


@dataclass(frozen=True)
class Mount:
    inside: str
    outside: str
    read_only: bool = False
    propagation: Propagation = Propagation.NONE


def call(method: str, *fields: bytes) -> defaultdict[int, list[Any]]:
    message = b"".join(fields)
    command = ["curl", "-sS", "--http2-prior-knowledge", "--unix-socket", _SOCKET]
    command += ["-H", "content-type: application/grpc", "-H", "te: trailers", "-D", "/dev/stderr"]
    command += ["--data-binary", "@-", f"http://localhost/runtime.v1.RuntimeService/{method}"]
    framed = b"\0" + len(message).to_bytes(4, "big") + message
    done = subprocess.run(command, input=framed, capture_output=True)
    headers = done.stderr.decode(errors="replace")
    cause = unquote("".join(re.findall(r"grpc-message: (.*)", headers))) or headers
    require("grpc-status: 0" in headers, f"{method}: {cause}")
    return parse(done.stdout[5:])


def effective_config() -> dict[str, Any]:
    """The CRI's configuration as the running daemon has it, with imports merged."""
    entries = map(parse, call("Status", field(1, True))[2])
    config: dict[str, Any] = next(json.loads(e[2][0]) for e in entries if e[1] == [b"config"])
    return config


class Container:
    """One container in a pod of its own, on the node's network."""

    def __init__(
        self,
        image: str,
        command: Sequence[str] = ("sleep", "infinity"),
        *,
        handler: str = "",
        env: Mapping[str, str] | None = None,
        mounts: Sequence[Mount] = (),
        capabilities: Sequence[str] = (),
        cdi_devices: Sequence[str] = (),
        privileged: bool = False,
    ) -> None:
        """A privileged one also shares the host's process ids, as the driver's pod does."""
        name = f"smoke-{uuid.uuid4().hex[:8]}"
        self._log = _LOGS / f"{name}.log"
        namespaces = field(1, _NODE) + field(2, _NODE if privileged else _CONTAINER)
        pod = (
            field(1, field(1, name), field(2, name), field(3, "default")),
            field(3, str(_LOGS)),
            field(
                8, field(1, "system.slice"), field(2, field(1, namespaces), field(6, privileged))
            ),
        )
        security = (
            field(1, *(field(1, capability) for capability in capabilities)),
            field(2, privileged),
            field(3, namespaces),
        )
        container = (
            field(1, field(1, name)),
            field(2, field(1, image)),
            *(field(3, word) for word in command),
            *(field(6, field(1, key), field(2, value)) for key, value in (env or {}).items()),
            *(field(7, _mount(mount)) for mount in mounts),
            field(11, self._log.name),
            field(15, field(2, *security)),
            *(field(17, field(1, device)) for device in cdi_devices),
        )
        self._pod = call("RunPodSandbox", field(1, *pod), field(2, handler))[1][0]
        request = field(1, self._pod), field(2, *container), field(3, *pod)
        self.id: str = call("CreateContainer", *request)[1][0].decode()
        call("StartContainer", field(1, self.id))

    def __enter__(self) -> "Container":
        return self

    def __exit__(self, *_: object) -> None:
        call("RemovePodSandbox", field(1, self._pod))

    def attempt(self, *command: str) -> tuple[int, str]:
        words = (field(2, word) for word in command)
        reply = call("ExecSync", field(1, self.id), *words, field(3, PATIENCE_SECONDS))
        return sum(reply[3]), b"".join(reply[1] + reply[2]).decode(errors="replace").strip()

    def run(self, *command: str) -> str:
        status, output = self.attempt(*command)
        require(status == 0, output or f"{command[0]} ended with {status}")
        return output

    def stop(self, grace_seconds: int) -> None:
        call("StopContainer", field(1, self.id), field(2, grace_seconds))

    def exit_code(self) -> int | None:
        status = parse(call("ContainerStatus", field(1, self.id))[1][0])
        return sum(status[7]) if status[3] == [_EXITED] else None

    def output(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()
        return "\n".join(line.split(" ", 3)[-1] for line in lines)

    def runtime(self) -> str:
        """The program that containerd ran it with."""
        return Path(
            "/run/containerd/io.containerd.runtime.v2.task/k8s.io", self.id, "runtime"
        ).read_text()


def _mount(mount: Mount) -> bytes:
    paths = field(1, mount.inside) + field(2, mount.outside)
    return paths + field(3, mount.read_only) + field(5, mount.propagation)
