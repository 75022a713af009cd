"""The daemon that keeps the GPUs initialised between jobs."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pipeline.node.driver.errors import DriverError

_PID_FILE = Path("/var/run/nvidia-persistenced/nvidia-persistenced.pid")
_GRACE_SECONDS = 5


def start() -> None:
    """Returns when the daemon has set every GPU up."""
    if status := subprocess.run(["nvidia-persistenced", "--persistence-mode"]).returncode:
        raise DriverError(f"nvidia-persistenced ended with {status}; see the node's journal")


def stop() -> None:
    if not _PID_FILE.exists():
        return
    pid = int(_PID_FILE.read_text())
    for request in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(ProcessLookupError):
            if _is_running(pid):
                os.kill(pid, request)
        while _is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
    _PID_FILE.unlink(missing_ok=True)


def _is_running(pid: int) -> bool:
    """Process ids are the host's, and by now this one may be someone else's."""
    with suppress(OSError):
        return b"nvidia-persistenced" in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False
