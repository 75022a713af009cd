"""The one place that starts programs."""

import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pipeline.errors import BuildError, GpubakeError, HostError
from pipeline.host import interrupt
from pipeline.host.files import DISK_FULL_HINT

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file")

_ERROR = re.compile(r"(?<![\w=-])error[: ]|^E: |^ERROR: |^bwrap: |undefined reference to")
_NOT_AN_ERROR = re.compile(r"\bwarning: |^\s|^(Unpacking|Setting up|Selecting|Preparing|Get:)")
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded")


class CommandError(BuildError):
    """A program failed. The message is the line of its output that best says why."""


def network_environment() -> dict[str, str]:
    """Return our proxy and certificate variables, for a program that uses the network."""
    return {key: value for key, value in os.environ.items() if key.lower() in _NETWORK_VARIABLES}


def run(
    argv: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    log: Path | None = None,
    timeout: float = 600,
    pass_fds: Sequence[int] = (),
    started: Callable[[], None] | None = None,
    until: Callable[[], bool] | None = None,
    cwd: Path | None = None,
) -> str:
    """Run a program to its end. With `log`, all output is appended there; else stdout is returned.

    The program gets no stdin and none of our environment, and is killed if we are. It is also
    killed, and that is no failure, once `until` returns true. `started` is called as soon as the
    program runs.
    """
    words = [str(word) for word in argv]
    with (
        tempfile.TemporaryFile() as stdout,
        log.open("a+b") if log else tempfile.TemporaryFile() as stderr,
    ):
        log_start = stderr.tell()
        process = _start(words, env, stderr if log else stdout, stderr, pass_fds, cwd)
        try:
            if started:
                started()
            status = _wait(process, words[0], timeout, until)
        finally:
            _kill(process)
        if status:
            stderr.seek(log_start)
            raise _error_from_output(stderr, words, status)
        stdout.seek(0)
        return stdout.read().decode(errors="replace")


class Background:
    """A program that `background` has started."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process = process
        self.pid = process.pid
        self.log = log

    def why_ended(self) -> str | None:
        """Return None while it runs, and afterwards its exit status and last line of output."""
        status = self._process.poll()
        if status is None:
            return None
        ending = f"signal {-status}" if status < 0 else f"status {status}"
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return f"{ending}, after: {lines[-1][:500]}" if lines else ending


@contextmanager
def background(argv: Sequence[str | Path], *, log: Path, cwd: Path) -> Iterator[Background]:
    """Keep a server running for the length of the block, with its output appended to `log`.

    It is also killed when the calling thread ends, however that happens.
    """
    with log.open("ab") as output:
        process = _start([str(word) for word in argv], None, output, output, (), cwd)
    try:
        yield Background(process, log)
    finally:
        _kill(process)


def first_error(lines: Iterable[str]) -> str:
    """Return the line that best says why a program failed.

    That is a line about a full disk, else the first that reports an error, else the last that is
    not blank. Warnings do not count: objtool prints tens of thousands about NVIDIA's object.
    """
    first = ""
    last = ""
    for line in lines:
        if _DISK_FULL.search(line):
            return line.strip()
        if not first and _ERROR.search(line) and not _NOT_AN_ERROR.search(line):
            first = line.strip()
        last = line.strip() or last
    return first or last


def _start(
    words: list[str],
    env: Mapping[str, str] | None,
    stdout: IO[bytes],
    stderr: IO[bytes],
    pass_fds: Sequence[int],
    cwd: Path | None,
) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", "--", *words],
        env={"PATH": SYSTEM_PATH, "LC_ALL": "C", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=pass_fds,
        cwd=cwd,
        start_new_session=True,
        umask=0o022,
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait(
    process: subprocess.Popen[bytes], name: str, timeout: float, until: Callable[[], bool] | None
) -> int:
    """Return the exit status, or 0 as soon as `until` returns true. Raises after the timeout."""
    deadline = time.monotonic() + timeout
    while process.poll() is None:
        interrupt.check()
        if until and until():
            return 0
        if time.monotonic() > deadline:
            raise CommandError(f"{name} was stopped after {timeout:.0f} s")
        with suppress(subprocess.TimeoutExpired):
            process.wait(interrupt.POLL_SECONDS)
    return process.returncode


def _error_from_output(output: IO[bytes], words: list[str], status: int) -> GpubakeError:
    line = first_error(raw.decode(errors="replace") for raw in output)[:500]
    if _DISK_FULL.search(line):
        return HostError(f"the disk is full: {line}", DISK_FULL_HINT)
    if line.startswith("setpriv: failed to execute"):
        return HostError(f"{words[0]} is not installed", "Run `gpubake doctor`.")
    return CommandError(line or f"{shlex.join(words[:3])} ended with status {status}")
