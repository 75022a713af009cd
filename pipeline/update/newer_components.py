"""Follows the components of an OS row: containerd, Kubernetes and the programs that go with them.

The lock chooses their versions for each row, within the series that the matrix names. So a
successor gets the newest patches by being locked, and the matrix need not say so.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from pipeline.components import releases
from pipeline.errors import HostError
from pipeline.formats.components import CONTAINERD, CONTROL_PLANE, KUBERNETES, is_series, series_of
from pipeline.formats.lock import Lock
from pipeline.formats.matrix import OsRow
from pipeline.formats.versions import numbers_of, starts_with
from pipeline.project import lock_requests, next_versions
from pipeline.project.components import WantedVersion, named_versions
from pipeline.project.model import Project
from pipeline.update.changes import VersionChange
from pipeline.update.parts import Part, part_of
from pipeline.update.search import Search


@dataclass(frozen=True)
class _Choice:
    """What a row asks of one build, and the version that the lock gave it."""

    build: str
    arch: str
    wanted: WantedVersion
    version: str


def without_taken_components(search: Search, lock: Lock, row: OsRow) -> Lock:
    """Return the lock without the versions of `row` that are to be chosen anew."""
    kept = {}
    for name, section in lock.versions.items():
        version, build, *_ = name.split("/")
        if version != row.version or not search.takes(part_of(build)):
            kept[name] = section
    return lock.model_copy(update={"versions": kept})


def listed_patches(search: Search, row: OsRow, part: Part) -> tuple[VersionChange, ...]:
    """Return the later patches that the Go proxy lists for the row's builds of one part."""
    resolver = search.resolver.components
    changes = set()
    for choice in _choices(search.project, search.lock, row):
        is_named = choice.wanted.rule == "within"
        series = choice.wanted.version if is_named else series_of(choice.version)
        if part_of(choice.build) != part or not is_series(series):
            continue
        listed = resolver.releases(row, choice.build, choice.arch)
        newest = max([choice.version, *releases.within(series, listed)], key=numbers_of)
        if newest != choice.version:
            changes.add(VersionChange(choice.build, choice.version, newest))
    return tuple(sorted(changes))


def component_changes(
    project: Project, lock: Lock, head: OsRow, row: OsRow
) -> tuple[VersionChange, ...]:
    """Return the builds whose versions differ in two rows. Raise if a series would go back."""
    changes = set()
    for old, new in zip(_choices(project, lock, head), _choices(project, lock, row), strict=True):
        if old.version == new.version:
            continue
        if _is_step_back(old, new):
            raise HostError(
                f"the Go proxy offers {new.build} {new.version}, older than the locked "
                f"{old.version}",
                "Wait for the proxy to catch up, or name another. If the release was retracted, "
                "add a row by hand.",
            )
        changes.add(VersionChange(new.build, old.version, new.version))
    return tuple(sorted(changes))


def note_releases_not_taken(search: Search) -> None:
    """Add a note for each release that is newer than what the matrix lets its lines have."""
    project = search.project
    resolver = search.resolver.components
    named = [
        (head, choice)
        for head in next_versions.os_heads(project)
        for choice in _choices(project, search.lock, head)
        if choice.build in (CONTAINERD, KUBERNETES, *named_versions(project.matrix, head))
        and search.takes(part_of(choice.build))
    ]
    # If the proxy is down, one failed listing is enough.
    with search.collect_errors("the components' later releases"):
        for head, choice in named:
            listed = resolver.releases(head, choice.build, choice.arch)
            in_matrix = [other.version for _, other in named if other.build == choice.build]
            search.notes += _notes_on(choice, listed, max(in_matrix, key=numbers_of))


def _notes_on(choice: _Choice, listed: list[str], highest: str) -> Iterator[str]:
    """Yield the notes for one build. `highest` is its highest version in any line."""
    name = choice.build
    wanted = choice.wanted.version
    series = wanted if is_series(wanted) else series_of(wanted)
    newest_patch = max([choice.version, *releases.within(series, listed)], key=numbers_of)
    if newest_patch != choice.version and is_series(wanted):
        yield f"{name} {newest_patch} is out, but could not be locked, so {choice.version} stays"
    elif newest_patch != choice.version:
        yield (
            f"{name} is held at {wanted}, and {newest_patch} is out. Name the series {series} in "
            "the matrix to follow its patches"
        )
    newest = max([highest, *listed], key=numbers_of)
    if series_of(newest) != series_of(highest) and not starts_with(newest, series):
        yield f"{name} {newest} is out. To take it, name {series_of(newest)} in the matrix"


def _choices(project: Project, lock: Lock, row: OsRow) -> Iterator[_Choice]:
    """Yield the builds that go into each of the row's images."""
    for flavor, arch in product(project.image_flavors, project.matrix.architectures):
        builds = lock_requests.locked_builds(project, lock, row, flavor, arch)
        versions = {name: build.version for name, build in builds.items()}
        for name, version in versions.items():
            if name != CONTROL_PLANE:
                wanted = project.wanted_version(row, flavor, name, versions)
                yield _Choice(name, arch, wanted, version)


def _is_step_back(old: _Choice, new: _Choice) -> bool:
    """Whether a build would lose fixes, as it does if the proxy lags.

    One that follows another build may rightly move to an earlier series, which suits that better.
    """
    is_same_series = series_of(new.version) == series_of(old.version)
    is_older = numbers_of(new.version) < numbers_of(old.version)
    return is_older and (is_same_series or new.wanted.rule == "within")
