"""Compares two tables of names and versions, and reads such a table from an SBOM."""

from collections.abc import Mapping

from pipeline.formats.attestations.sbom_entries import parse_sbom
from pipeline.formats.changes import Difference

_HASH_SHOWN = 12


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[Difference]:
    """Return an entry for each name that has another value, or that only one side has."""
    return [
        Difference(name=name, old=old.get(name), new=new.get(name))
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]


def short_digest(sha256: str) -> str:
    return f"sha256:{sha256.removeprefix('sha256:')[:_HASH_SHOWN]}"


def packages_in(sbom: bytes) -> dict[str, str] | None:
    """Return the version of everything in an SBOM by its name, or None if that lists nothing.

    A Go module may be there in several versions. A copied program has its hash for a version.
    """
    contents = parse_sbom(sbom)
    if not contents:
        return None
    listed = contents.entries
    programs = {package.purl for package in listed if package.type == "application"}
    versions: dict[str, set[str]] = {}
    for package in listed:
        # A program is listed once more, under the path of its Go module.
        if package.type == "library" and package.purl and package.purl in programs:
            continue
        by_hash = short_digest(package.sha256) if package.sha256 else "unknown"
        versions.setdefault(package.name, set()).add(package.version or by_hash)
    return {name: ", ".join(sorted(found)) for name, found in versions.items()}
