"""The kernel's source, which the feature `efa` compiles from."""

import json

import pytest

from pipeline.build.output.attestations import image_attestations
from pipeline.formats.attestations.sbom import Inventory
from pipeline.lock.kernels import source_package
from tests.support.feature_inputs import steps_of
from tests.support.files import edit


def test_the_source_of_that_very_kernel_is_pinned_and_listed(archive, gpubake, here):
    for version in ("6.12.107-1", "6.12.117-1"):
        archive.add("linux-source-6.12", version)
    archive.publish()
    assert gpubake("lock").code == 0
    assert "kernel_sources" not in (here / "matrix.lock").read_text()
    _, before, _ = steps_of(here)

    edit(here, "[kvm]", "[kvm, kvm-efa]")
    assert gpubake("plan").code == 0
    assert gpubake("lock").code == 0
    edit(here, "[kvm, kvm-efa]", "[kvm-efa]")
    _, lock, image = steps_of(here)
    assert (lock.kernels, lock.drivers) == (before.kernels, before.drivers)
    (section,) = lock.kernel_sources.values()
    assert section.package.version == image.kernel.version == "6.12.107-1"

    made = image_attestations(image, "0" * 64, Inventory(packages=[], go_modules=[]))
    listed = {entry["name"]: entry for entry in json.loads(made.sbom)["components"]}
    assert listed["efa.ko"]["version"] == "6.12.107-1"
    assert listed["linux-source-6.12"]["hashes"][0]["content"] == section.package.sha256
    assert section.package.path in made.provenance


def test_the_source_of_another_kernel_will_not_do(archive, gpubake, here):
    archive.add("linux-source-6.12", "6.12.117-1")
    archive.publish()
    edit(here, "[kvm]", "[kvm-efa]")
    refused = gpubake("lock")
    assert refused.code == 2
    assert "the archive has no linux-source-6.12 6.12.107-1" in refused.err


@pytest.mark.parametrize(
    ("release", "version", "expected"),
    [
        ("6.12.122+deb13-cloud-amd64", "6.12.122-1", ("linux-source-6.12", "6.12.122-1")),
        ("7.3-amd64", "7.3-1~exp1+b1", ("linux-source-7.3", "7.3-1~exp1")),
    ],
)
def test_the_source_packages_name(release, version, expected):
    assert source_package(release, version) == expected
