"""Measures how the processor time of `pools` grows with the number of pools."""

import json
import os
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import Row, measure_in_turns
from benchmarks.releases import write_release
from pipeline.host import process, shipped

_OS_VERSIONS = 200
_DRIVERS = 10
_POOLS = 200


def pools_scale(bench: Bench) -> list[Row]:
    """Run `pools` on 2,000 pairs, for 200 pools of one machine type and for one pool."""
    out = bench.folder / "pools-dist"
    write_release(out, range(_OS_VERSIONS), _DRIVERS, disk_bytes=1)
    row = measure_in_turns(
        "pools-scale",
        target=2,
        ours=lambda: _processor_seconds(out, _POOLS),
        baseline=lambda: _processor_seconds(out, 1),
        runs=bench.runs,
    )
    return [row]


def _processor_seconds(out: Path, count: int) -> float:
    pools = [{"name": f"pool-{n}", "machine": "g4dn.xlarge", "max": 9} for n in range(count)]
    file = out / "pools.yaml"
    file.write_text(json.dumps({"schema": 1, "pools": pools}))
    command: list[str | Path] = [sys.executable, "-m", "pipeline.cli", "pools"]
    command += ["--pools", file, "--out", out, "--registry", "registry.example.com/driver"]
    command += ["--for", "gpu-operator", "--for", "cluster-autoscaler"]
    before = os.times()
    process.run(command, cwd=shipped.ROOT)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system
