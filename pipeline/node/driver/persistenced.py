"""The daemon that keeps the GPUs initialised between jobs."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from pipeline.node.driver.errors import DriverError

_PROGRAM = "nvidia-persistenced"
_PID_FILE = Path("/var/run/nvidia-persistenced/nvidia-persistenced.pid")
# It lets go of each GPU in turn, and the pod has 30 seconds in all.
_GRACE_SECONDS = {signal.SIGTERM: 12, signal.SIGKILL: 8}


def start() -> None:
    """Returns when the daemon has set every GPU up."""
    if status := subprocess.run([_PROGRAM, "--persistence-mode"]).returncode:
        raise DriverError(f"nvidia-persistenced ended with {status}; see the node's journal")


def stop() -> None:
    if not _PID_FILE.exists():
        return
    pid = int(_PID_FILE.read_text())
    for request, seconds in _GRACE_SECONDS.items():
        deadline = time.monotonic() + seconds
        with suppress(ProcessLookupError):
            if _is_running(pid):
                os.kill(pid, request)
        while _is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
    _PID_FILE.unlink(missing_ok=True)


def _is_running(pid: int) -> bool:
    """Until it is a zombie it may hold a GPU. Its id is the host's, and may have been reused."""
    with suppress(OSError):
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
        return name == _PROGRAM[:15] and not rest.startswith("Z")
    return False
