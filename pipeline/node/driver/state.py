"""The files in /run/nvidia that tell the GPU Operator, and the next installer, how things are."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.node.driver.driver_root import RUN
from pipeline.node.driver.errors import DriverError
from pipeline.node.driver.machine import Machine

_PID = RUN / "nvidia-driver.pid"
_DAEMONS = RUN / "validations/.driver-daemons-status"
_CONTAINER_READY = RUN / "validations/.driver-ctr-ready"
_CONFIG_DIGEST = RUN / "nvidia-driver.state"
_RECORD = RUN / "gpubake-driver.json"


@contextmanager
def sole_installer() -> Iterator[None]:
    with _PID.open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DriverError(
                f"another installer is running on this node and holds {_PID}"
            ) from None
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        try:
            yield
        finally:
            _PID.unlink(missing_ok=True)


def read_record(machine: Machine) -> dict[str, Any]:
    """How the loaded modules were loaded. It outlives the installer for as long as they do."""
    record: dict[str, Any] = json.loads(machine.read(_RECORD.relative_to("/")) or "{}")
    return record


def write_record(record: dict[str, Any]) -> None:
    _write(_RECORD, json.dumps(record))


def is_ready(machine: Machine) -> bool:
    return machine.read(_DAEMONS.relative_to("/")) == "Ready"


def mark_starting() -> None:
    _write(_DAEMONS, "NotReady\n")


def mark_ready() -> None:
    # With this, k8s-driver-manager leaves the modules loaded when the pod restarts.
    if digest := os.environ.get("DRIVER_CONFIG_DIGEST"):
        _write(_CONFIG_DIGEST, digest)
    _write(_DAEMONS, "Ready\n")


def mark_stopped() -> None:
    _CONTAINER_READY.unlink(missing_ok=True)
    _DAEMONS.unlink(missing_ok=True)


def mark_unloaded() -> None:
    _CONFIG_DIGEST.unlink(missing_ok=True)
    _RECORD.unlink(missing_ok=True)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text)
    partial.replace(path)
