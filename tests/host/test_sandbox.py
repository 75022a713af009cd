import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pipeline.errors import HostError
from pipeline.host import process
from pipeline.host.sandbox import Sandbox, subordinate_ids
from tests.support.files import REPOSITORY

HOST = Path("/")
SLEEPING_BUILD = """
import sys
from pathlib import Path
from invoke.exceptions import Exit
from pipeline.steps.scheduler import Scheduler
from pipeline.steps.step import Step
from pipeline.cli.errors import reporting_errors
from pipeline.cli.progress import terminal_progress
from pipeline.host.cache import Cache
from pipeline.host.mirrors import Mirrors
from pipeline.host.sandbox import Sandbox
from pipeline.host.workspace import open_workspace

def run(job):
    script = "mount -t tmpfs $0 /tmp; echo half >/out/file; setsid sleep $0 & sleep $0"
    sandbox = Sandbox(Path("/"), write={"/out": job.out}, privileged=True)
    sandbox.run(["sh", "-ec", script, sys.argv[2]])

cache = Cache(Path(sys.argv[1]))
try:
    with reporting_errors(), terminal_progress() as progress:
        with open_workspace(cache, Mirrors({}, {}), 1, progress) as workspace:
            steps = [Step("sleep", f"sleep {n}", run, n) for n in range(3)]
            Scheduler(workspace, None, cache.folder / "logs").run(steps, {})
except Exit as stop:
    sys.exit(stop.code)
"""


def sleepers(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes() == f"sleep\0{marker}\0".encode():
                found.append(path)
        except OSError:
            continue
    return found


def wait_for(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("the condition never held")


def test_the_sandbox_sees_nothing_of_the_host(monkeypatch):
    monkeypatch.setenv("SECRET", "x")
    script = (
        "echo [$SECRET]; ls /; tail -n +3 /proc/net/dev | cut -d: -f1 | grep -cx ' *e.*'; id -u"
    )
    words = Sandbox(HOST).run(["sh", "-c", script]).split()
    assert words == [
        "[]",
        "bin",
        "dev",
        "lib",
        "lib64",
        "proc",
        "sbin",
        "target",
        "tmp",
        "usr",
        "0",
        "0",
    ]


def test_only_a_privileged_sandbox_gives_files_away():
    command = ["sh", "-ec", "touch /target/f; chown 65534:42 /target/f; stat -c %u:%g /target/f"]
    assert Sandbox(HOST, privileged=True).run(command) == "65534:42\n"
    with pytest.raises(process.CommandError, match="not permitted"):
        Sandbox(HOST).run(command)


def test_a_timeout_ends_the_program():
    with pytest.raises(process.CommandError, match="stopped after"):
        process.run(["sleep", "60"], timeout=0.01)


def test_a_full_disk_is_a_fault_of_the_host():
    with pytest.raises(HostError, match="disk is full"):
        process.run(["sh", "-c", "echo 'error: first' >&2; /bin/echo x >/dev/full"])


def test_a_missing_program_is_a_fault_of_the_host():
    with pytest.raises(HostError, match="no-such-program is not installed"):
        process.run(["no-such-program"])


def test_the_first_real_error_is_found_among_warnings():
    error = "/work/source/nvidia/nv-pci.c:237:9: error: too few arguments to function 'f'"
    log = [
        "NV_CONFTEST_CFLAGS=-std=gnu11 -Wno-error -Werror -Wno-format",
        "Setting up libgpg-error0:amd64 (1.51-4) ...",
        "nvidia.o: warning: objtool: _nv0001rm+0x5: error: 'naked' return found",
        '  237 |     printk("error: %d", r);',
        "  CC [M]  /work/source/nvidia/error_handling.o",
        error,
        "/work/source/nvidia/nv.c:1:1: error: a later one",
        "make: *** [Makefile:89: modules] Error 2",
    ]
    assert process.first_error(log) == error
    assert process.first_error(["a", "the last words", ""]) == "the last words"


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_stopped_build_leaves_no_process_mount_or_result(cache, tmp_path, stop, code):
    script = tmp_path / "sleeping_build.py"
    script.write_text(SLEEPING_BUILD)
    marker = f"600.{os.getpid()}{int(stop)}"
    command = [
        "env",
        "--default-signal=INT",
        f"PYTHONPATH={REPOSITORY}",
        sys.executable,
        script,
        cache.folder,
        marker,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build:
        try:
            wait_for(lambda: len(sleepers(marker)) == 2)
        finally:
            build.send_signal(stop)
        assert "Traceback" not in build.communicate(timeout=30)[1]
    assert build.returncode == code
    wait_for(lambda: not sleepers(marker))
    assert marker not in Path("/proc/mounts").read_text()
    assert [*cache.folder.glob("steps/*"), *cache.folder.glob("blobs/*")] == []
    with cache.scratch() as scratch:
        assert list(scratch.parent.iterdir()) == [scratch]


def test_a_user_who_has_no_name_is_told_so(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1_234_567_890)
    with pytest.raises(HostError, match="user 1234567890 has no entry in /etc/passwd"):
        subordinate_ids("uid")
