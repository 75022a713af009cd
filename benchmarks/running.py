"""Runs the chosen benchmarks, and prints their rows."""

import re
import sys
from collections.abc import Callable, Sequence

from benchmarks import (
    booting,
    compiling,
    extension,
    imaging,
    installing,
    planning,
    pooling,
    whole_matrix,
)
from benchmarks.bench import Bench
from benchmarks.measuring import Row
from pipeline.cli.output import TERMINAL, show, show_json
from pipeline.errors import InputError, suggest
from pipeline.host import shipped
from pipeline.project.opened import open_project
from pipeline.text.printout import TextTable

# Rows that come from one measurement run together.
ROWS: dict[str, Callable[[Bench], list[Row]]] = {
    "modules": compiling.modules,
    "modules-cross": compiling.modules_cross,
    "image-cold": imaging.image_cold,
    "image-toolkit-bump": imaging.image_toolkit_bump,
    "matrix": whole_matrix.matrix_and_noop,
    "noop": whole_matrix.matrix_and_noop,
    "pull-bytes": installing.pull_bytes,
    "pull-bytes-new-kernel": installing.pull_bytes,
    "driver-start": installing.driver_start,
    "fallback-start": installing.fallback_start,
    "boot": booting.boot,
    "plan-scale": planning.plan_scale,
    "pools-scale": pooling.pools_scale,
    "extension-time": extension.many_shoots,
    "extension-memory": extension.many_shoots,
}


def run_bench(only: Sequence[str], runs: str, cache: str, jobs: str, *, as_json: bool) -> None:
    """Measure the rows named in `only`, or all of them if it is empty."""
    if not re.fullmatch(r"[1-9][0-9]?", runs):
        raise InputError(f"--runs takes a number from 1 to 99, not {runs!r}")
    for name in only:
        if name not in ROWS:
            raise InputError(f"there is no row {name!r}", suggest(name, ROWS))
    rows = []
    opened = open_project(str(shipped.QUICKSTART), cache=cache)
    with opened.workspace(jobs, TERMINAL) as workspace, workspace.folder() as folder:
        bench = Bench(workspace, folder, int(runs))
        for measure in dict.fromkeys(ROWS[name] for name in only or ROWS):
            for row in measure(bench):
                # Show each row at once, since all of them together take hours.
                print(f"{row.name}: {row.ratio:.3f}, from {row}", file=sys.stderr)
                rows.append(row)
    if as_json:
        show_json({"rows": [vars(row) | {"ratio": row.ratio} for row in rows]})
        return
    cells = [
        (
            row.name,
            f"{row.ours:,.1f} {row.unit}",
            f"{row.baseline:,.1f} {row.unit}",
            f"{row.ratio:.3f}",
            str(row.target),
        )
        for row in rows
    ]
    show([TextTable(("NAME", "OURS", "BASELINE", "RATIO", "AT MOST"), cells)])
