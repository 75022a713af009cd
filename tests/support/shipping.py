"""Publishes the matrix of a folder, with its real provenance and made-up bytes."""

import json
from dataclasses import asdict

from pipeline.build.graph import Graph
from pipeline.build.output.attestations import image_attestations, installer_attestations
from pipeline.formats.attestations.sbom import Inventory
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import Driver, File, Image, Installer, Manifest, Pair
from pipeline.project.load import load_project
from pipeline.project.lockfile import read_lock
from pipeline.project.plan import make_plan
from tests.support.dists import layer_of, store_image
from tests.support.files import write
from tests.support.releases import evidence

STORE = ("--manifest", "store", "--public-key", "keys/signing.pub")
WRITER = ("--to", "store", "--key", "keys/signing.key")
_NOTHING = Inventory(packages=[], go_modules=[])


def as_first_release(statement):
    """Make a provenance statement look like one of the first release.

    That release recorded downloads, features and patches, and no settings.
    """
    del statement["predicate"]["buildDefinition"]["internalParameters"]


def build(here, out="dist", rewrite=None):
    """`rewrite` changes each provenance statement in place."""
    project = load_project(here / "matrix.yaml")
    lock = read_lock(here / "matrix.lock")
    plan = make_plan(project, lock)
    graph = Graph(project, lock, plan)
    folder = here / out
    images = {}
    installers = {}
    pairs = []
    for cell in (pair.cell for pair in plan.pairs if not pair.excluded_because):
        steps = graph.steps_of(cell)
        image = _image(folder, steps.image, rewrite)
        installer = _installer(folder, steps.installer, rewrite)
        images[image.id] = image
        installers[installer.id] = installer
        pairs.append(
            Pair(
                **image.model_dump(include={"os_version", "flavor", "arch", "kernel"}),
                image=image.id,
                driver=installer.driver,
                installer=installer.id,
                status="built",
                evidence=[evidence(image, installer, k, "vm") for k in installer.module_types],
            )
        )
    drivers = [
        Driver(version=version, branch=version[:3], max_cuda=None, end_of_life=None, gpus=())
        for version in sorted({pair.driver for pair in pairs})
    ]
    manifest = Manifest(
        schema=1,
        name=project.matrix.name,
        images=tuple(images.values()),
        installers=tuple(installers.values()),
        drivers=drivers,
        pairs=pairs,
    )
    write(folder, {"manifest.json": manifest.render()})


def publish(gpubake, here, *flags, rewrite=None):
    if not (here / "keys").exists():
        assert gpubake("keygen", "--to", "keys").code == 0
    build(here, "shipped", rewrite)
    done = gpubake("publish", "--out", "shipped", "--private", *WRITER, *flags)
    assert done.code == 0, done.err


def _image(folder, steps, rewrite):
    spec = steps.spec
    disk = steps.spec.id.encode()
    write(folder, {f"images/{spec.id}.raw": disk})
    records = image_attestations(steps, Blob.of(disk).sha256, _NOTHING)
    return Image(
        id=spec.id,
        os_version=spec.os_version,
        flavor=spec.flavor,
        arch=spec.arch,
        kernel=steps.kernel.release,
        components=spec.components,
        toolkit=spec.toolkit,
        containerd="1.7.24",
        file=f"images/{spec.id}.raw",
        **Blob.of(disk).model_dump(),
        **_files(folder, spec.id, records, rewrite),
    )


def _installer(folder, steps, rewrite):
    tag = steps.spec.tag
    layers = [layer_of(folder, {name: tag.encode()}) for name in ("base", "user", "modules")]
    digest = store_image(folder, layers, {})
    files = _files(folder, tag, installer_attestations(steps, digest, _NOTHING), rewrite)
    return Installer(id=tag, tag=tag, digest=digest, **asdict(steps.spec), **files)


def _files(folder, name, records, rewrite):
    statement = json.loads(records.provenance)
    fields = {}
    if rewrite:
        rewrite(statement)
    else:
        fields["inputs_sha256"] = records.inputs_sha256
    for kind, text in {"sbom": records.sbom, "provenance": json.dumps(statement)}.items():
        write(folder, {f"{kind}/{name}.json": text.encode()})
        fields[kind] = File.of(f"{kind}/{name}.json", Blob.of(text.encode()))
    return fields
