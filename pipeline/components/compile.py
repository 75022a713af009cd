"""The step that compiles a Go module.

This file's code is in the key of compiles that take many minutes, so it holds nothing else.
"""

import json
import shutil
from collections.abc import Mapping

from pipeline.formats.lock import Pins
from pipeline.steps.step import Step, StepRun


def compile_step(name: str, settings: Mapping[str, str], root: Pins, modules: Pins) -> Step:
    """Return the step whose outputs are the programs and licences.txt.

    `settings` are the variables that go-build.sh reads.
    """

    def run(job: StepRun) -> None:
        for pin in modules:
            # Go asks for .info files. They are not pinned, as each proxy writes its own.
            stem = pin.path.rpartition(".")[0]
            job.write(f"proxy/{stem}.info", json.dumps({"Version": pin.version}))
            shutil.copyfile(job.download(pin), job.folder / "proxy" / pin.path)
        slots = job.workspace.slots
        with slots.spare(slots.count // 2) as spare:
            env = {**settings, "GOMAXPROCS": str(1 + spare)}
            job.recipe("go-build.sh", {"/in/proxy": job.folder / "proxy"}, env)

    return Step(
        "go-build", name, run, inputs=settings, root=root, pins=modules, recipes=("go-build.sh",)
    )
