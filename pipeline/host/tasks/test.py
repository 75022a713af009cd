"""The task `test`: hands the process over to pytest."""

import os
import re
import sys

from pipeline.errors import InputError
from pipeline.host import shipped

# A guest has 2 GiB, and QEMU and the test's own process take some more.
_MEMORY_PER_WORKER = 3 << 30


def run_tests(*, fast: bool, full: bool, only: str, shard: str) -> None:
    if fast and full:
        raise InputError("pass --fast or --full, not both")
    if full:
        markers = ""
    elif fast:
        markers = "not full and not real and not slow"
    else:
        markers = "not full"
    arguments = ["-m", markers, "-k", only]
    if shard:
        _check_shard(shard)
        arguments.append(f"--shard={shard}")
    if not only:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        workers = worker_count(len(os.sched_getaffinity(0)), memory)
        arguments += [f"--numprocesses={workers}", "--dist=loadgroup"]
    os.chdir(shipped.ROOT)
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *arguments])


def worker_count(processors: int, memory_bytes: int) -> int:
    """One test process for each processor, as long as each has the memory to boot a guest."""
    return max(1, min(processors, memory_bytes // _MEMORY_PER_WORKER))


def _check_shard(text: str) -> None:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise InputError(f"--shard takes K/N with K from 1 to N, such as 2/6, not {text!r:.40}")
