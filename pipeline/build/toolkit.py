"""Builds the NVIDIA container toolkit's programs from their Go module."""

import json
from pathlib import Path

from pipeline.build.step import Job, Step
from pipeline.model.lock import ToolkitSection
from pipeline.model.toolkit import GO_MODULE, PROGRAMS


def toolkit_step(version: str, base: str, locked: ToolkitSection) -> Step:
    def run(job: Job) -> None:
        proxy: dict[str, Path] = {}
        for index, pin in enumerate(locked.modules):
            proxy[f"/in/proxy/{pin.path}"] = job.download(pin)
            # Go asks for these, and their bytes differ from one proxy to the next.
            info = job.write(f"{index}.info", json.dumps({"Version": pin.version}))
            proxy[f"/in/proxy/{pin.path.rpartition('.')[0]}.info"] = info
        slots = job.workspace.slots
        with slots.spare(slots.count // 2) as spare:
            env = {"MODULE": GO_MODULE, "VERSION": version, "GOMAXPROCS": str(1 + spare)}
            job.recipe("toolkit.sh", proxy, env, arguments=PROGRAMS)

    return Step(
        "toolkit",
        f"toolkit {version} for {base}",
        run,
        inputs=[version, PROGRAMS],
        root=locked.go,
        pins=locked.modules,
        recipes=("toolkit.sh",),
    )
