"""Times the first boot of the quick start's image against that of the first release."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import Row, measure_in_turns
from pipeline.errors import BuildError, HostError
from pipeline.host import process, shipped
from pipeline.smoke.vm.qemu import VirtualMachine

_FIRST_RELEASE = "de5283b"
# containerd tells systemd when it serves, and `ctr version` shows that it does.
_USER_DATA = """#!/bin/sh
systemctl start containerd
up=$(systemctl show --value --property ActiveEnterTimestampMonotonic containerd)
ctr version && echo "containerd was up after $up microseconds" >/dev/ttyS1
systemctl poweroff --force --force
"""


def boot(bench: Bench) -> list[Row]:
    """Time both images from the kernel's start until containerd answers."""
    first_disk = _build_quick_start(bench, _unpack_first_release(bench), "first")
    own_disk = _build_quick_start(bench, shipped.ROOT, "own")
    row = measure_in_turns(
        "boot",
        0.5,
        lambda: _seconds_to_boot(bench, own_disk),
        lambda: _seconds_to_boot(bench, first_disk),
        bench.runs,
    )
    return [row]


def _unpack_first_release(bench: Bench) -> Path:
    """Take the first release's code out of this checkout's history, and return its folder."""
    code = bench.folder / "first-release"
    code.mkdir()
    archive = bench.folder / "first-release.tar"
    try:
        process.run(["git", "archive", "--output", archive, _FIRST_RELEASE], cwd=shipped.ROOT)
    except process.CommandError as error:
        raise HostError(
            f"the row `boot` needs commit {_FIRST_RELEASE}: {error.message}",
            "Run `git fetch --unshallow`.",
        ) from None
    process.run(["tar", "--extract", "--file", archive, "-C", code])
    return code


def _build_quick_start(bench: Bench, code: Path, name: str) -> Path:
    """Have the gpubake in `code` build its own quick start, and return the disk."""
    folder = bench.folder / f"boot-{name}"
    folder.mkdir()
    matrix = shutil.copy(code / "matrices/quickstart.yaml", folder)
    command: list[str | Path] = [sys.executable, "-m", "pipeline.cli", "build", "--matrix", matrix]
    command += ["--out", folder / "dist", "--cache", bench.workspace.cache.folder]
    process.run(command, cwd=code, env=dict(os.environ), timeout=3 * 3600)
    (image,) = json.loads((folder / "dist/manifest.json").read_text())["images"]
    return folder / "dist" / str(image["file"])


def _seconds_to_boot(bench: Bench, disk: Path) -> float:
    """Boot a fresh copy of the disk. It is always emulated, so that hosts can be compared."""
    with bench.workspace.folder() as folder:
        guest = VirtualMachine(folder, "tcg", "nvme", has_real_clock=True)
        guest.prepare(disk, _USER_DATA)
        trouble = guest.run("bios")
        reported = re.search(r"up after (\d+) microseconds", guest.reported())
        if not reported:
            raise BuildError(f"containerd did not answer: {trouble or guest.console()[-2000:]}")
    return int(reported[1]) / 1e6
