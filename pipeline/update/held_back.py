"""Finds what `update --only` has left out: all that is newer than the rows that it ends with.

It only reads lists and indexes, so an urgent update does not wait for downloads that it holds back.
"""

from collections.abc import Iterator

from pipeline.formats.matrix import DriverRow, OsRow
from pipeline.formats.versions import suite_of
from pipeline.project import next_versions
from pipeline.project.lock_requests import driver_request
from pipeline.update import fixes, newer_components, newer_drivers
from pipeline.update.changes import HeldBack, VersionChange
from pipeline.update.compare_rows import compare_rows
from pipeline.update.newer_kernel import with_newest_kernel
from pipeline.update.newer_toolkit import ToolkitReleases
from pipeline.update.parts import Part
from pipeline.update.search import Search
from pipeline.update.suites import later_suites, parts_of_a_suite


def find_held_back(search: Search) -> list[HeldBack]:
    """Return what is held back from the newest row of each line and of each driver branch."""
    found: list[HeldBack] = []
    toolkits = ToolkitReleases(search)
    # Each lookup is a generator. So it runs inside `collect_errors`, and fails alone.
    for head in next_versions.os_heads(search.project):
        subject = f"OS version {head.version}"
        for lookup in (
            _suite(search, head, subject),
            _kernel_and_packages(search, head, subject),
            _toolkit(search, head, subject, toolkits),
            _components(search, head, subject),
        ):
            with search.collect_errors(f"what is held back from {subject}"):
                found += lookup
    for driver in next_versions.driver_heads(search.project, search.lock):
        version = next_versions.locked_version(search.project, search.lock, driver)
        subject = f"driver {version}"
        for lookup in (
            _driver(search, driver, subject, version),
            _installer_base(search, driver, subject),
        ):
            with search.collect_errors(f"what is held back from {subject}"):
                found += lookup
    return [each for each in found if each.changes or each.security]


def _suite(search: Search, head: OsRow, subject: str) -> Iterator[HeldBack]:
    base = search.project.bases[head.base]
    parts = parts_of_a_suite(search.project)
    if not base.has_suite_per_version or all(map(search.takes, parts)):
        return
    own = suite_of(head.version)
    if later := later_suites(search.workspace, base, own, search.now):
        yield HeldBack(subject, parts, (VersionChange("suite", own, later[-1]),))


def _kernel_and_packages(search: Search, head: OsRow, subject: str) -> Iterator[HeldBack]:
    """Lock the row once more without its kernel and its images, and compare."""
    lock = search.lock
    row = head
    if not search.takes("kernel"):
        lock = lock.without_row(head.version, "os")
        row = with_newest_kernel(search, head)
    if not search.takes("packages"):
        lock = lock.without_row(head.version, "images")
    rows = tuple(row if each == head else each for each in search.project.matrix.os)
    _, lock = search.try_rows(lock, os=rows)
    newer = compare_rows(search, head, lock, row)
    yield HeldBack(subject, ("kernel",), newer.kernels)
    yield HeldBack(subject, ("packages",), newer.other_packages, newer.security)


def _toolkit(
    search: Search, head: OsRow, subject: str, toolkits: ToolkitReleases
) -> Iterator[HeldBack]:
    if not search.takes("toolkit") and (version := toolkits.newer_than(head)):
        change = VersionChange("toolkit", search.project.toolkit(head), version)
        yield HeldBack(subject, ("toolkit",), (change,))


def _components(search: Search, head: OsRow, subject: str) -> Iterator[HeldBack]:
    parts: tuple[Part, ...] = ("containerd", "kubernetes")
    for part in parts:
        if not search.takes(part):
            yield HeldBack(subject, (part,), newer_components.listed_patches(search, head, part))


def _driver(search: Search, head: DriverRow, subject: str, version: str) -> Iterator[HeldBack]:
    if search.takes("driver"):
        return
    if newest := newer_drivers.newer_release(search, head, version):
        yield HeldBack(subject, ("driver",), (VersionChange("driver", version, newest),))
    elif not search.project.runfiles(head):
        changes: set[VersionChange] = set()
        for arch in search.project.matrix.architectures:
            old = search.lock.drivers[driver_request(search.project, head, arch).name]
            row = head.model_copy(update={"version": old.version})
            new = old.model_copy(update=search.resolver.packaged_driver(row, arch))
            changes |= fixes.version_changes(old.pins(), new.pins())
        yield HeldBack(subject, ("driver",), tuple(sorted(changes)))


def _installer_base(search: Search, head: DriverRow, subject: str) -> Iterator[HeldBack]:
    if search.takes("packages"):
        return
    project = search.project
    packages: set[VersionChange] = set()
    security: set[VersionChange] = set()
    for arch in project.matrix.architectures:
        old = search.lock.drivers[driver_request(project, head, arch).name]
        changes = fixes.version_changes(old.base, search.resolver.installer_base(head, arch))
        changes |= newer_drivers.fallback_changes(search, head, arch)
        packages |= changes
        repositories = project.installer_base(head).repositories
        security |= fixes.security_fixes(search.apt, repositories, arch, changes)
    yield HeldBack(
        subject, ("packages",), tuple(sorted(packages - security)), tuple(sorted(security))
    )
