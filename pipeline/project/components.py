"""Which components a flavor gets, and where the version of each comes from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from pipeline.formats.components import KUBERNETES
from pipeline.formats.matrix import Matrix, OsRow
from pipeline.host.component_table import shipped_components
from pipeline.project.features.model import Feature


@dataclass(frozen=True)
class WantedVersion:
    """What an image asks of a build's version, before the lock has chosen one."""

    # `within`: this version, or the newest of this series. `near`: this series, or the nearest.
    # `named by`: near the version that the leader names, whose own version this is.
    rule: Literal["within", "near", "named by"]
    version: str
    # The minor version of Kubernetes, if the build's version depends on it.
    kubernetes: str | None = None


def named_versions(matrix: Matrix, row: OsRow) -> dict[str, str]:
    """Return the versions that `components` names for a row, by the name of their build."""
    table = shipped_components()
    named = matrix.components | row.components
    return {
        table.components[name].build: version
        for name, version in named.items()
        if name in table.components
    }


def components_of(features: Iterable[Feature]) -> list[str]:
    return sorted({name for feature in features for name in feature.components})


def origin_of(build: str, named: Mapping[str, str]) -> str:
    """Return the build whose version decides that of `build`. That may be `build` itself."""
    follows = shipped_components().builds[build].follows
    return origin_of(follows.build, named) if follows and build not in named else build


def needs_kubernetes(matrix: Matrix, features: Iterable[Feature]) -> bool:
    """Whether a flavor with these features is built once for each entry of `kubernetes`."""
    builds = shipped_components().builds_of(components_of(features))
    return any(
        origin_of(build, named_versions(matrix, row)) == KUBERNETES
        for row in matrix.os
        for build in builds
    )
