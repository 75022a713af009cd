"""The steps that compile a feature's kernel modules, and give them their places in an image."""

import io
from dataclasses import replace

from pipeline.build.checks.image_modules import FEATURE_FOLDER, MODULES
from pipeline.formats.feature_inputs import ModuleBuild
from pipeline.formats.lock import KernelSection, Pin, Pins
from pipeline.node.smoke.features import CHECKS
from pipeline.project.features.model import Feature
from pipeline.project.features.read import stage
from pipeline.steps.step import Step, StepRun
from pipeline.steps.tars import tar_entry, write_tar

KERNEL_SOURCE = "kernel-source"

# `smoke` runs one of these for each module. Under Secure Boot they also test its signature.
_LOADS = """\
#!/bin/sh
modprobe {name} || {{ dmesg | tail -n 5; exit 1; }}
# A rule in modprobe.d can make modprobe succeed and load nothing.
grep -q '^{loaded_name} ' /proc/modules || {{ echo "modprobe did not load {name}"; exit 1; }}
echo "{name} is loaded"
"""
_LOADS_BUT_FOR_THE_DRIVER = """\
#!/bin/sh
said=$(modprobe {name} 2>&1) && echo "{name} is loaded" && exit
# The kernel looks up symbols only after it has accepted the signature and the vermagic.
case $said in
*"Unknown symbol"*) echo "{name} is not loaded: the kernel accepts it, and lacks symbols" ;;
*) echo "$said" && exit 1 ;;
esac
"""


def kernel_source_step(package: Pin, folder: str, tools: Pins) -> Step:
    """Return the step that takes one folder of the kernel's source, as source/FOLDER in files.tar.

    It is a step of its own because it unpacks over a gigabyte, and serves all flavors of a kernel.
    """

    def run(job: StepRun) -> None:
        job.recipe("kernel-source.sh", {"/in/source.deb": job.download(package)})

    return Step(
        KERNEL_SOURCE,
        f"source {folder} of {package.name} {package.version}",
        run,
        root=tools,
        pins=(package,),
        recipes=("kernel-source.sh",),
        variables={"FOLDER": folder},
    )


def compile_step(
    build: ModuleBuild, feature: Feature, source: Step | None, kernel: KernelSection
) -> Step:
    """Return the step that makes a .ko file of each module. `source` makes a files.tar."""
    own_folder = build.files
    # Only these files of the feature reach the compile, so no other is in its key.
    own_files = {
        name: entry
        for name, entry in feature.files.items()
        if own_folder and f"{name}/".startswith(f"{own_folder}/")
    }
    arguments = list(build.make)

    def run(job: StepRun) -> None:
        read = {"/in/source.tar": job.file("source", "files.tar")} if source else {}
        if own_folder:
            stage(replace(feature, files=own_files), job.folder / "features")
            read["/in/files"] = job.folder / "features" / feature.name / own_folder
        slots = {"/jobserver": job.workspace.slots.fifo}
        job.recipe("kernel-module.sh", read, arguments=arguments, write=slots)

    return Step(
        "kernel-module",
        f"module {build.name} for {kernel.release}",
        run,
        inputs=[arguments, own_folder, {k: (v.kind, v.content) for k, v in own_files.items()}],
        needs={"source": source} if source else {},
        root=kernel.image + kernel.build,
        recipes=("kernel-module.sh",),
        variables={
            "KERNEL": kernel.release,
            "FOLDER": build.kernel_source or build.folder or ".",
            "MODULES": " ".join(build.module_names),
        },
        uses=(stage,),
    )


def placing_step(build: ModuleBuild, compiled: Step, kernel: str) -> Step:
    """Return the step that packs the modules into files.tar, each with a check that loads it."""
    folder = f"{MODULES}/{kernel}/{FEATURE_FOLDER}".lstrip("/")
    template = _LOADS_BUT_FOR_THE_DRIVER if build.needs_driver else _LOADS
    # No feature has a dash in its name, so none has a check of the same name.
    checks = {
        f"{CHECKS}/module-{name}".lstrip("/"): template.format(
            name=name, loaded_name=name.replace("-", "_")
        )
        for name in build.module_names
    }

    def run(job: StepRun) -> None:
        files = {path: script.encode() for path, script in checks.items()}
        for name in sorted(job.outputs("modules")):
            files[f"{folder}/{name}"] = job.file("modules", name).read_bytes()
        members = [
            (tar_entry(path, len(content), executable=path in checks), io.BytesIO(content))
            for path, content in files.items()
        ]
        write_tar(job.out / "files.tar", members)

    return Step(
        "place-module",
        f"place {build.name} for {kernel}",
        run,
        inputs=[folder, checks],
        needs={"modules": compiled},
        uses=(write_tar,),
    )
