"""Compiles the NVIDIA kernel modules: once for each driver, kernel and module type."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.build.step import Job, Step
from pipeline.model.digests import sha256_of_bytes
from pipeline.model.lock import DriverSection, KernelSection
from pipeline.model.patches import Patch
from pipeline.node.gpus import ModuleType


def modules_step(
    driver: DriverSection, kernel: KernelSection, module_type: ModuleType, patches: Sequence[Patch]
) -> Step:
    source = driver.modules[module_type]

    def run(job: Job) -> None:
        read = {"/in/source.deb": job.download(source)}
        for index, patch in enumerate(patches):
            name = f"patches/{index:03}-{Path(patch.rule.file).name}"
            read[f"/in/{name}"] = job.write(name, patch.content)
        env = {"KERNEL": kernel.release, "MODULE_TYPE": module_type}
        job.recipe("modules.sh", read, env, write={"/jobserver": job.workspace.slots.fifo})

    return Step(
        "modules",
        f"modules {driver.version} {module_type} for {kernel.release}",
        run,
        inputs=[kernel.release, module_type, [sha256_of_bytes(patch.content) for patch in patches]],
        root=kernel.image + kernel.build,
        pins=(source,),
        recipes=("modules.sh",),
    )
