"""Which images and installers hold a version of a package, by their SBOMs."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pipeline.audit.package_query import PackageQuery, names_of_entry
from pipeline.formats.attestations.sbom_entries import ListedContents, SbomEntry, parse_sbom
from pipeline.formats.manifest import Image, Installer
from pipeline.stores.base import AbsentError, ChangedError, Store
from pipeline.vulnerabilities.contents import opaque_features
from pipeline.vulnerabilities.names import GO_PROGRAMS
from pipeline.vulnerabilities.readers.nvidia import DRIVER

# From the best to the worst.
Exposure = Literal["not-installed", "not-affected", "unknown", "affected"]


# What people may call the kernel. Debian's advisories call it linux.
_NAMES_OF_THE_KERNEL = r"(linux-)?kernel(-.*)?|linux-(image|headers|modules).*|vmlinuz"


def worst_exposure(exposures: Iterable[Exposure]) -> Exposure:
    """Return the worst of the exposures. Without any, nothing is known."""
    return max(exposures, key=get_args(Exposure).index, default="unknown")


@dataclass(frozen=True)
class PackageMatch:
    """Whether an artifact or a node has a version that a query asks for, and why."""

    status: Exposure
    reasons: tuple[str, ...] = ()


class Sboms:
    """The SBOMs in a store. Each is read once, and only when it is needed."""

    def __init__(self, store: Store, elsewhere: Mapping[str, Store] | None = None) -> None:
        """`elsewhere` gives the store of each other vendor's artifact, by its digest."""
        self._store = store
        self._elsewhere = elsewhere or {}
        self._sboms: dict[tuple[str, str], ListedContents | str] = {}

    def look_for(self, query: PackageQuery, artifact: Image | Installer) -> PackageMatch:
        """Match a query against an artifact's SBOM and its entry in the manifest.

        The status is `not-installed` only if the SBOM lacks the name and has no known blind spot.
        """
        stated = match_components(query, artifact.id, _stated_by_manifest(artifact))
        sbom = self._sbom_of(artifact)
        if isinstance(sbom, str):
            # The manifest can show that a version is there, but only an SBOM that none is.
            if stated.status == "affected":
                return stated
            return PackageMatch("unknown", (sbom, *stated.reasons))
        entries = [*sbom.entries, *_pinned_components(artifact)]
        listed = match_components(query, artifact.id, entries)
        if listed.status != "affected" and (holders := _unlisted_holders(query, sbom.entries)):
            reason = f"{artifact.id} has {holders}, whose Go modules no SBOM lists"
            return PackageMatch("unknown", (reason, *listed.reasons))
        match = stated if listed.status == "not-installed" else listed
        if match.status == "not-installed" and (doubt := _blind_spot(query, artifact, sbom)):
            return PackageMatch("unknown", (doubt,))
        return match

    def names_in(self, artifacts: Iterable[Image | Installer]) -> set[str]:
        """Return the names of all packages in the artifacts' SBOMs.

        An entry with no version, such as a copied file, is left out: its name does not show that
        another artifact lacks a package of that name.
        """
        entries = {entry for artifact in artifacts for entry in self._components_of(artifact)}
        return {name for entry in entries if entry.version for name in names_of_entry(entry)}

    def has_name(self, name: str, artifact: Image | Installer) -> bool:
        """Whether the artifact's SBOM or its entry in the manifest has this name."""
        entries = (*self._components_of(artifact), *_stated_by_manifest(artifact))
        return any(name in names_of_entry(entry) for entry in entries)

    def _components_of(self, artifact: Image | Installer) -> Sequence[SbomEntry]:
        sbom = self._sbom_of(artifact)
        return () if isinstance(sbom, str) else sbom.entries

    def _sbom_of(self, artifact: Image | Installer) -> ListedContents | str:
        """Return the artifact's SBOM, or a text that says why it cannot be read."""
        key = (artifact.id, artifact.digest)
        if key not in self._sboms:
            self._sboms[key] = self._fetch(artifact)
        return self._sboms[key]

    def _fetch(self, artifact: Image | Installer) -> ListedContents | str:
        if not artifact.sbom:
            return f"{artifact.id} has no SBOM"
        store = self._elsewhere.get(artifact.digest, self._store)
        try:
            sbom = parse_sbom(store.document(artifact.sbom))
        except (AbsentError, ChangedError) as error:
            return error.message
        return sbom or f"{store.name_of(artifact.sbom.file)} lists no CycloneDX components"


def similar_names(name: str, known: set[str]) -> list[str]:
    """Return up to three known names that the user may have meant."""
    if re.fullmatch(_NAMES_OF_THE_KERNEL, name) and "linux" in known:
        return ["linux"]
    # Go modules go by their whole path, and people often know just a part of it.
    paths = [path for path in sorted(known) if "/" in path and f"/{name}/" in f"/{path}/"]
    return paths[:3] or difflib.get_close_matches(name, sorted(known), n=3, cutoff=0.7)


def _blind_spot(
    query: PackageQuery, artifact: Image | Installer, sbom: ListedContents
) -> str | None:
    """Say how the artifact may hold the package although its SBOM does not name it."""
    if isinstance(artifact, Installer):
        if query.is_repackaged_driver_part:
            return f"{artifact.id} may have {query.name} under another name; ask for {DRIVER}"
        return None
    if query.is_driver_package or query.is_repackaged_driver_part:
        return None
    if query.comes_with_a_kubelet and not artifact.has_kubelet:
        return f"{artifact.id} has no kubelet, and whoever installs one may bring {query.name}"
    if features := opaque_features(artifact, sbom):
        return f"{artifact.id} has the feature {features[0]}, which may install what no SBOM lists"
    return None


def _unlisted_holders(query: PackageQuery, components: Sequence[SbomEntry]) -> str:
    """Name the programs that may have an unlisted copy of a Go module, or return ""."""
    if not query.is_go_library:
        return ""
    packages = {entry.name for entry in components if entry.is_debian}
    return " and ".join(sorted(GO_PROGRAMS & packages))


def match_components(
    query: PackageQuery, holder: str, components: Iterable[SbomEntry]
) -> PackageMatch:
    """Match a query against the components of `holder`. The worst component counts."""
    exposures = {
        component: _exposure_of(query, component)
        for component in components
        if query.name in names_of_entry(component)
    }
    if not exposures:
        return PackageMatch("not-installed")
    status = worst_exposure(exposures.values())
    held = [
        f"{component.name} {component.version or '(of no known version)'}"
        for component, exposure in exposures.items()
        if exposure == status
    ]
    return PackageMatch(status, (f"{holder} has {', '.join(dict.fromkeys(held))}",))


def _exposure_of(query: PackageQuery, component: SbomEntry) -> Exposure:
    is_affected = query.matches(component)
    if is_affected is None:
        return "unknown"
    return "affected" if is_affected else "not-affected"


def _stated_by_manifest(artifact: Image | Installer) -> list[SbomEntry]:
    if isinstance(artifact, Installer):
        return [SbomEntry(name=DRIVER, version=artifact.driver)]
    if not artifact.toolkit:
        return _pinned_components(artifact)
    toolkit = SbomEntry(name="nvidia-container-toolkit", version=artifact.toolkit)
    return [toolkit, *_pinned_components(artifact)]


def _pinned_components(artifact: Image | Installer) -> list[SbomEntry]:
    """Return the programs that came from outside apt, such as containerd and the kubelet."""
    versions = artifact.components if isinstance(artifact, Image) else {}
    return [SbomEntry(name=name, version=version) for name, version in versions.items()]
