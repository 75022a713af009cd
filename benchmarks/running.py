"""Runs the chosen benchmarks, and prints their rows."""

import sys
from collections.abc import Callable, Sequence

from benchmarks import compiling, extension, imaging, installing, planning, pooling, whole_matrix
from benchmarks.bench import Bench
from benchmarks.measuring import Row
from pipeline.cli.output import show, show_json
from pipeline.errors import InputError, suggest
from pipeline.host.workspace import Workspace
from pipeline.text.printout import TextTable

# Rows that come from one measurement run together.
ROWS: dict[str, Callable[[Bench], list[Row]]] = {
    "modules": compiling.modules,
    "image-cold": imaging.image_cold,
    "image-toolkit-bump": imaging.image_toolkit_bump,
    "matrix": whole_matrix.matrix_and_noop,
    "noop": whole_matrix.matrix_and_noop,
    "pull-bytes": installing.pull_bytes,
    "pull-bytes-new-kernel": installing.pull_bytes,
    "driver-start": installing.driver_start,
    "plan-scale": planning.plan_scale,
    "pools-scale": pooling.pools_scale,
    "extension-time": extension.many_shoots,
    "extension-memory": extension.many_shoots,
}


def run(workspace: Workspace, only: Sequence[str], runs: int, as_json: bool) -> None:
    """Measure the rows named in `only`, or all of them if it is empty."""
    for name in only:
        if name not in ROWS:
            raise InputError(f"there is no row {name!r}", suggest(name, ROWS))
    rows = []
    with workspace.folder() as folder:
        bench = Bench(workspace, folder, runs)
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
