"""CycloneDX bills of materials. They hold no time or serial number, so they are reproducible."""

import json
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import BaseModel

from pipeline.formats.lock import Pin

Component = dict[str, Any]

# A property of an image's SBOM: the user's features that have scripts, downloaded files or
# container images, with spaces between them. Nothing records what a script installs, or what such
# a file holds.
SCRIPTED_FEATURES = "gpubake:scripted-features"


class Package(BaseModel):
    """An installed Debian package. `source` is the source package that it was built from."""

    name: str
    version: str
    arch: str
    source: str = ""
    source_version: str = ""


class Inventory(BaseModel):
    """The packages and Go modules that were found in an artifact."""

    packages: list[Package]
    go_modules: list[tuple[str, str]]


def download_component(pin: Pin) -> Component:
    return generic_component(pin.name, pin.version, pin.sha256)


def generic_component(name: str, version: str, sha256: str | None) -> Component:
    """Describe a downloaded file that belongs to no package system."""
    return make_component(
        "application", name, version, f"pkg:generic/{name}@{quote(version)}", sha256
    )


def container_component(repository: str, digest: str, tag: str | None) -> Component:
    """Describe a container image that a node image holds. What is inside it is not listed."""
    qualifiers = urlencode({"repository_url": repository, **({"tag": tag} if tag else {})})
    purl = f"pkg:oci/{repository.rpartition('/')[2]}@{quote(digest)}?{qualifiers}"
    sha256 = digest.removeprefix("sha256:")
    return make_component("container", repository, tag or digest, purl, sha256)


def compiled_component(name: str, module: str, version: str) -> Component:
    """Describe a component of images/components.yaml. Several may come from one Go module."""
    purl = f"pkg:golang/{module}@v{quote(version)}"
    return make_component("application", name, version, purl) | {"bom-ref": f"component:{name}"}


def program_component(path: str, sha256: str) -> Component:
    """Describe a program that a feature copies into the image. Its version is unknown."""
    name = path.rpartition("/")[2]
    return {
        "type": "file",
        "bom-ref": f"file:{path}",
        "name": name,
        "version": "",
        "hashes": [{"alg": "SHA-256", "content": sha256}],
        "evidence": {"occurrences": [{"location": path}]},
    }


def kernel_module_component(name: str, version: str) -> Component:
    """Describe a kernel module that a feature compiles. An unknown version is empty."""
    return {
        "type": "device-driver",
        "bom-ref": f"kernel-module:{name}",
        "name": f"{name}.ko",
        "version": version,
    }


def components_of(
    inventory: Inventory, os_id: str, os_version: str, pins: Iterable[Pin]
) -> list[Component]:
    """Describe the OS, and each package and Go module of an inventory, with its pin's hash."""
    hashes = {(pin.name, pin.version): pin.sha256 for pin in pins if not pin.path.endswith(".mod")}
    distro = f"{os_id}-{os_version}"
    components = [
        {
            "type": "operating-system",
            "bom-ref": distro,
            "name": os_id,
            "version": os_version,
        }
    ]
    for package in inventory.packages:
        name, version = package.name, package.version
        # Security advisories name source packages, so the purl names the source too.
        source = {}
        if package.source not in ("", name):
            source["upstream"] = package.source
        if source or package.source_version:
            # The version has its own key, because the first release would read all of
            # `upstream=NAME@VERSION` as a name.
            source["upstream_version"] = package.source_version or version
        qualifiers = urlencode({"arch": package.arch, "distro": distro, **source})
        purl = f"pkg:deb/{os_id}/{quote(name)}@{quote(version, safe=':')}?{qualifiers}"
        components.append(
            make_component("library", name, version, purl, hashes.get((name, version)))
        )
    for path, version in inventory.go_modules:
        purl = f"pkg:golang/{path}@{quote(version)}"
        components.append(
            make_component("library", path, version, purl, hashes.get((path, version)))
        )
    return components


def render_sbom(
    kind: str,
    name: str,
    digest: str,
    components: Iterable[Component],
    properties: Mapping[str, str] | None = None,
) -> str:
    """Return the SBOM of one artifact. `kind` is its CycloneDX component type."""
    hashes = [{"alg": "SHA-256", "content": digest.removeprefix("sha256:")}]
    by_reference = {component["bom-ref"]: component for component in components}
    metadata: dict[str, object] = {
        "component": {"type": kind, "bom-ref": name, "name": name, "hashes": hashes}
    }
    if properties:
        metadata["properties"] = [{"name": k, "value": v} for k, v in properties.items()]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": metadata,
        "components": [by_reference[reference] for reference in sorted(by_reference)],
    }
    return json.dumps(document, indent=2) + "\n"


def differences(old: bytes, new: bytes) -> list[str]:
    """Return a line `NAME OLD -> NEW` for each component whose version differs in two SBOMs."""
    before, after = _versions(old), _versions(new)
    return [
        f"{name} {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in sorted(before | after)
        if before.get(name) != after.get(name)
    ]


def _versions(sbom: bytes) -> dict[str, str]:
    entries = json.loads(sbom)["components"]
    return {entry["name"]: entry["version"] for entry in entries if entry["version"]}


def make_component(
    kind: str, name: str, version: str, purl: str, sha256: str | None = None
) -> Component:
    hashes = {"hashes": [{"alg": "SHA-256", "content": sha256}]} if sha256 else {}
    return {"type": kind, "bom-ref": purl, "name": name, "version": version, "purl": purl, **hashes}
