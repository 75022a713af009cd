"""Builds an installer: an OCI image of a base, the driver's user space, and the modules."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from pipeline.build import oci
from pipeline.build.step import Job, Step
from pipeline.host.cache import Blob
from pipeline.host.files import sha256_of_file
from pipeline.host.process import SYSTEM_PATH
from pipeline.model import naming
from pipeline.model.digests import canonical_json
from pipeline.model.lock import DriverSection, KernelSection, Pins
from pipeline.node.gpus import Gpu, ModuleType, supported_gpus

LAYER = "layer.tar.gz"


@dataclass(frozen=True)
class InstallerSpec:
    driver: str
    revision: int
    kernel: str
    os_tag: str
    arch: str
    module_types: tuple[ModuleType, ...]

    @property
    def tag(self) -> str:
        return naming.installer_tag(self.driver, self.revision, self.kernel, self.os_tag)


def base_layer_step(driver: DriverSection, tools: Pins) -> Step:
    def run(job: Job) -> None:
        read = job.debs("/in/packages", driver.base + driver.helpers)
        job.recipe("installer-base.sh", read)

    return Step(
        "base-layer",
        f"base layer for {driver.version}",
        run,
        root=tools,
        pins=driver.base + driver.helpers,
        recipes=("installer-base.sh",),
    )


def userspace_layer_step(driver: DriverSection, tools: Pins) -> Step:
    def run(job: Job) -> None:
        read = job.debs("/in/packages", driver.userspace)
        read["/in/documentation.deb"] = job.download(driver.documentation)
        job.recipe("installer-userspace.sh", read)

    return Step(
        "userspace-layer",
        f"user space {driver.version}",
        run,
        root=tools,
        pins=(*driver.userspace, driver.documentation),
        recipes=("installer-userspace.sh",),
    )


def installer_step(
    spec: InstallerSpec,
    kernel: KernelSection,
    overrides: tuple[Gpu, ...],
    needs: Mapping[str, Step],
    tools: Pins,
) -> Step:
    """`needs` has `base`, `userspace`, and the compile of each module type."""

    def run(job: Job) -> None:
        chips = json.loads(job.file("userspace", "supported-gpus.json").read_bytes())["chips"]
        gpus = supported_gpus(chips, overrides, spec.module_types)
        description = job.out / "installer.json"
        description.write_bytes(canonical_json(asdict(spec) | {"gpus": list(map(asdict, gpus))}))
        read = {"/in/installer.json": description, **job.debs("/in/kernel", kernel.image)}
        for kind in spec.module_types:
            read |= {f"/in/modules/{kind}/{ko}": job.file(kind, ko) for ko in job.outputs(kind)}
        job.recipe("installer-modules.sh", read, {"KERNEL": spec.kernel})
        _write_documents(job, spec)

    return Step(
        "installer",
        f"installer {spec.tag}",
        run,
        inputs=[asdict(spec), list(map(asdict, overrides))],
        needs=needs,
        root=tools,
        pins=kernel.image,
        recipes=("installer-modules.sh",),
        uses=(oci.image_config, supported_gpus, naming.installer_tag),
    )


def _write_documents(job: Job, spec: InstallerSpec) -> None:
    def layer(blob: Blob, diff_id: Path, purpose: str) -> oci.Layer:
        return oci.Layer(blob, diff_id.read_text().strip(), purpose)

    own = Blob(sha256=sha256_of_file(job.out / LAYER), size=(job.out / LAYER).stat().st_size)
    layers = [
        layer(job.outputs("base")[LAYER], job.file("base", "diff-id"), "base"),
        layer(job.outputs("userspace")[LAYER], job.file("userspace", "diff-id"), "user space"),
        layer(own, job.out / "diff-id", "kernel modules"),
    ]
    env = {"PATH": SYSTEM_PATH, "DRIVER_VERSION": spec.driver, "NVIDIA_VISIBLE_DEVICES": "void"}
    labels = {
        "org.opencontainers.image.title": "NVIDIA driver installer",
        "org.opencontainers.image.version": spec.tag,
    }
    config = oci.image_config(spec.arch, layers, env, labels)
    (job.out / "config.json").write_bytes(config)
    (job.out / "manifest.json").write_bytes(oci.image_manifest(config, layers))
