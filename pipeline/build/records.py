"""The SBOM and the provenance of each artifact."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from pipeline.build.graph import ImageSteps, InstallerSteps
from pipeline.build.scheduler import with_needs
from pipeline.build.step import Step
from pipeline.model import sbom
from pipeline.model.digests import digest_of, sha256_of_bytes
from pipeline.model.lock import RUNFILE, Pin
from pipeline.model.provenance import render_provenance
from pipeline.model.sbom import Inventory, Package


@dataclass(frozen=True)
class Records:
    sbom: str
    provenance: str


def image_records(steps: ImageSteps, digest: str, inventory: Inventory) -> Records:
    spec, base, pins = steps.spec, steps.base, list(_pins(steps.disk))
    components = [
        *sbom.components_of(inventory, base.os_id, base.version_id or spec.os_version, pins),
        sbom.toolkit_component(spec.toolkit),
    ]
    parameters = {
        "name": spec.name,
        "os_version": spec.os_version,
        "flavor": spec.flavor,
        "arch": spec.arch,
        "kernel": steps.kernel.release,
        "toolkit": spec.toolkit,
    }
    features = {
        f"features/{feature.name}": digest_of(
            {name: (entry.kind, entry.content) for name, entry in feature.files.items()}
        )
        for feature in spec.features
    }
    return Records(
        sbom.render_sbom("operating-system", spec.id, digest, components),
        render_provenance(spec.id, digest, parameters, pins, features),
    )


def installer_records(steps: InstallerSteps, digest: str, inventory: Inventory) -> Records:
    spec, driver, pins = steps.spec, steps.driver, list(_pins(steps.assembly))
    # These are unpacked or compiled, and leave no record in the image.
    unrecorded = (*driver.userspace, *(driver.modules[kind] for kind in spec.module_types))
    debs = [pin for pin in unrecorded if pin.name != RUNFILE]
    packages = [Package(name=p.name, version=p.version, arch=spec.arch) for p in debs]
    whole = inventory.model_copy(update={"packages": [*inventory.packages, *packages]})
    components = [
        *sbom.components_of(whole, steps.base.os_id, steps.base.version_id or "0", pins),
        *(sbom.download_component(p) for p in (*unrecorded, *driver.fabric) if p not in debs),
        sbom.driver_component(spec.driver),
    ]
    patches = {f"patches/{p.rule.file}": sha256_of_bytes(p.content) for p in steps.patches}
    return Records(
        sbom.render_sbom("container", spec.tag, digest, components),
        render_provenance(spec.tag, digest, asdict(spec), pins, patches),
    )


def _pins(goal: Step) -> Iterator[Pin]:
    for step in with_needs([goal]):
        yield from (*step.root, *step.pins)
