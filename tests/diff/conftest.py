import json

import pytest

from pipeline.formats.attestations import sbom
from pipeline.formats.attestations.provenance import render_provenance
from pipeline.formats.attestations.sbom import Inventory, Package
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import File
from tests.support.files import write
from tests.support.fleets import NEW, Release, kernel_of


class Build:
    """An output folder whose artifacts have real SBOMs of made-up packages."""

    def __init__(self, folder):
        self.folder = folder
        self.release = Release(serial=None)

    def image(self, version, flavor="aws", packages=None, go=(), inputs=None, **fields):
        """Add an image with its kernel, bash, and `packages`."""
        kernel = kernel_of(version, self.release.arch)
        kernel_package = {f"linux-image-{kernel}": f"{kernel.partition('+')[0]}-1"}
        wanted = kernel_package | {"bash": "5.2-1"} | (packages or {})
        suffix = "-arm64" if self.release.arch == "arm64" else ""
        documents = self._documents(f"{version}-{flavor}{suffix}", wanted, go, inputs)
        self.release.built(version, NEW, flavor=flavor).image(version, flavor, **documents | fields)
        return self

    def installer(self, driver, revision=1, os_version="13.1.0", packages=None, inputs=None):
        documents = self._documents(f"{driver}-{revision}", packages or {"bash": "1"}, (), inputs)
        self.release.built(os_version, driver, revision=revision)
        self.release.installer(os_version, driver, revision, **documents)
        return self

    def fallback(self, driver, revision=1, packages=None, inputs=None, **fields):
        name = f"{driver}-{revision}-fallback"
        documents = self._documents(name, packages or {"bash": "1"}, (), inputs)
        self.release.fallback(driver, revision=revision, **documents | fields)
        return self

    def _documents(self, name, versions, go, inputs):
        packages = [
            Package(
                name=package,
                version=version,
                arch="amd64",
                source="linux" if package.startswith("linux-") else "",
            )
            for package, version in versions.items()
        ]
        components = sbom.components_of(
            Inventory(packages=packages, go_modules=list(go)), "debian", "13", ()
        )
        inputs = {"features/base": "1"} | (inputs or {})
        texts = {
            "sbom": sbom.render_sbom("container", name, "0", components),
            "provenance": render_provenance(name, "0", {}, (), inputs, {"os_id": "debian"}),
        }
        write(self.folder, {f"{kind}/{name}.json": text for kind, text in texts.items()})
        return {
            kind: File.of(f"{kind}/{name}.json", Blob.of(text.encode()))
            for kind, text in texts.items()
        }


@pytest.fixture
def build(here):
    return Build(here / "dist")


@pytest.fixture
def diff(gpubake, build):
    """Runs `diff` on the build. With --json it returns the document."""

    def run(*flags, old="13.1.0", new="13.2.0", expect=0):
        build.release.save(build.folder)
        done = gpubake("diff", "--old", old, "--new", new, *flags)
        assert done.code == expect, done.out + done.err
        return json.loads(done.out) if "--json" in flags and done.out else done

    return run
