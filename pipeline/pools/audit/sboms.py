"""Which images and installers hold a version of a package, by their SBOMs."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import BaseModel, Field, ValidationError

from pipeline.model.manifest import Image, Installer
from pipeline.pools.audit.query import Component, PackageQuery
from pipeline.remote.stores.base import AbsentError, ChangedError, Store

# From the best to the worst.
Exposure = Literal["not-installed", "not-affected", "unknown", "affected"]


def worst_exposure(exposures: Iterable[Exposure]) -> Exposure:
    return max(exposures, key=get_args(Exposure).index, default="not-installed")


@dataclass(frozen=True)
class Sighting:
    status: Exposure
    reasons: tuple[str, ...] = ()


class _Sbom(BaseModel):
    components: list[Component] = Field(min_length=1)


class Sboms:
    """Reads each once, and only when it is asked about."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[str, Sequence[Component] | str] = {}

    def look_for(self, query: PackageQuery, artifact: Image | Installer) -> Sighting:
        if artifact.id not in self._read:
            self._read[artifact.id] = self._components(artifact)
        stated = _sighting(query, artifact.id, _stated_by_manifest(artifact))
        if not isinstance(components := self._read[artifact.id], str):
            listed = _sighting(query, artifact.id, components)
            return stated if listed.status == "not-installed" else listed
        # The manifest can show that a version is there, but only an SBOM that none is.
        if stated.status == "affected":
            return stated
        return Sighting("unknown", (components, *stated.reasons))

    def all_lack(self, name: str) -> bool:
        """Whether some were read, and none of those has this name in any version."""
        known = self._names()
        return bool(known) and name not in known

    def near_names(self, name: str) -> list[str]:
        """Go modules go by their whole path, and people often know just a part of it."""
        known = sorted(self._names())
        paths = [path for path in known if "/" in path and f"/{name}/" in f"/{path}/"]
        return paths[:3] or difflib.get_close_matches(name, known, n=3, cutoff=0.7)

    def _names(self) -> set[str]:
        lists = (entry for entry in self._read.values() if not isinstance(entry, str))
        return {name for components in lists for entry in components for name in entry.names}

    def _components(self, artifact: Image | Installer) -> Sequence[Component] | str:
        """Or why they cannot be had."""
        if not artifact.sbom:
            return f"{artifact.id} has no SBOM"
        try:
            return _Sbom.model_validate_json(self._store.document(artifact.sbom)).components
        except (AbsentError, ChangedError) as error:
            return error.message
        except ValidationError:
            return f"{self._store.name_of(artifact.sbom.file)} lists no CycloneDX components"


def loaded_driver(query: PackageQuery, version: str | None) -> Sighting:
    """A driver from elsewhere has no SBOM, but its node tells the version."""
    stated = [Component(name="nvidia-driver", version=version)] if version else []
    return _sighting(query, "the node", stated)


def _sighting(query: PackageQuery, holder: str, components: Iterable[Component]) -> Sighting:
    exposures: dict[bool | None, Exposure] = {
        True: "affected",
        False: "not-affected",
        None: "unknown",
    }
    found = {c: exposures[query.takes_in(c)] for c in components if query.name in c.names}
    status = worst_exposure(found.values())
    held = ", ".join(f"{c.name} {c.version}".strip() for c in found if found[c] == status)
    return Sighting(status, (f"{holder} has {held}",) if held else ())


def _stated_by_manifest(artifact: Image | Installer) -> list[Component]:
    if isinstance(artifact, Installer):
        return [Component(name="nvidia-driver", version=artifact.driver)]
    return [Component(name="nvidia-container-toolkit", version=artifact.toolkit)]
