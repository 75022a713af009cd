"""A daemon of the fabric: its process, its pid file and its log."""

import os
import select
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from pipeline.node.driver.errors import DriverError

# Two daemons and nvidia-persistenced's 20 seconds must fit into the pod's 30.
_GRACE_SECONDS = {signal.SIGTERM: 3.0, signal.SIGKILL: 0.5}
_LAST_LINES = 5


class Daemon:
    def __init__(self, program: Path, pid_file: Path, log: Path) -> None:
        self.name, self.pid_file, self.log = program.name, pid_file, log
        self._program = program
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        # Ids are the host's and may be reused, so the process is held by a descriptor.
        self._process: int | None = None

    def running_pid(self) -> int | None:
        """The pid file is on the host, and outlives a daemon that was killed."""
        with suppress(OSError, ValueError):
            pid = int(self.pid_file.read_text())
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
            if name == self.name[:15] and not rest.startswith("Z"):
                return pid
        return None

    def start(self, *arguments: str | Path) -> None:
        self.pid_file.unlink(missing_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [self._program, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._process = os.pidfd_open(self._child.pid)

    def is_in_background(self) -> bool:
        """For a program that forks, and whose first process ends once the second is at work."""
        assert self._child
        if (status := self._child.poll()) is None:
            return False
        if status or not self._follow_pid_file():
            raise self.failure("did not start")
        return True

    def fileno(self) -> int:
        """Readable once the daemon has ended."""
        assert self._process is not None
        return self._process

    def require_running(self) -> None:
        if self._has_ended(0):
            raise self.failure("has ended")

    def failure(self, what: str) -> DriverError:
        """On one line, which is what a self-picking node repeats."""
        lines: list[str] = []
        with suppress(OSError), self.log.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            # A shorter file was rotated.
            log.seek(max(self._log_start if self._log_start <= size else 0, size - 4096))
            lines = [line.strip() for line in log.read().decode(errors="replace").splitlines()]
        said = " | ".join([line for line in lines if line][-_LAST_LINES:]) or "nothing"
        status = self._child and self._child.poll()
        if status:
            what += f" (status {status})" if status > 0 else f" (signal {-status})"
        return DriverError(f"{self.name} {what}; see {self.log} on the node, where it said: {said}")

    def stop(self) -> None:
        if self._child is None:
            return
        # Halfway through its start, the daemon is the one in the pid file, and has a parent.
        self._follow_pid_file()
        for request, seconds in _GRACE_SECONDS.items():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self.fileno(), request)
            if self._has_ended(seconds):
                break
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(0.1)
        os.close(self.fileno())
        self._child = self._process = None
        self.pid_file.unlink(missing_ok=True)

    def _follow_pid_file(self) -> bool:
        with suppress(ProcessLookupError):
            if pid := self.running_pid():
                before, self._process = self.fileno(), os.pidfd_open(pid)
                os.close(before)
                return True
        return False

    def _has_ended(self, seconds: float) -> bool:
        return bool(select.select([self], [], [], seconds)[0])
