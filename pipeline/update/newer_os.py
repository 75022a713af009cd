"""Gives each line of OS versions a new row, when a change is worth a new image.

A new kernel, toolkit, component or suite, a security fix and a changed input are worth one. Other
package updates wait for the next row.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from pydantic import TypeAdapter, ValidationError

from pipeline.build.unshipped.changes import changes_of
from pipeline.errors import InputError
from pipeline.formats.lock import KernelSection, Lock
from pipeline.formats.matrix import OsRow, is_exact_os_version
from pipeline.formats.settings.toolkit import ToolkitVersion
from pipeline.formats.versions import numbers_of, starts_with, suite_of
from pipeline.host.progress import activity
from pipeline.lock import kernels
from pipeline.project import lock_requests, next_versions
from pipeline.project.model import Project
from pipeline.update import fixes, newer_components
from pipeline.update.changes import NewOs, VersionChange
from pipeline.update.search import Search
from pipeline.update.suites import later_suites
from pipeline.vendors.nvidia.pins import toolkit


class OsSearch:
    """Adds OS rows to a search.

    A "head" is a row that `update` follows: see `next_versions.os_heads`.
    """

    def __init__(self, search: Search, used_versions: set[str]) -> None:
        # These numbers stay taken, even after their rows have left the matrix.
        self._search = search
        self._used_versions = used_versions
        # The toolkit's releases, by whether they come as packages or as Go modules.
        self._toolkits: dict[bool, list[str]] = {}

    def run(self) -> list[NewOs]:
        """Return the new rows, which the search now includes."""
        added: list[NewOs] = []
        for head in next_versions.os_heads(self._search.project):
            with self._search.collect_errors(f"OS version {head.version}"):
                # Stop this line at the first suite that fails. If a later suite were added, no
                # update would ever come back to the one that failed.
                for suite in self._suites_to_add(head):
                    if new := self._add_successor(head, suite):
                        added.append(new)
                        head = new.row
        if self._search.lock.versions:
            newer_components.note_releases_not_taken(self._search)
        return added

    def _suites_to_add(self, head: OsRow) -> list[str]:
        """Return the suites to make a new row in: the later ones, or else the head's own."""
        search = self._search
        own = suite_of(head.version)
        base = search.project.bases[head.base]
        if not base.has_suite_per_version:
            return [own]
        with activity(search.workspace.progress, f"look for suites after {own}"):
            later = later_suites(search.workspace, base, own, search.now) or [own]
        # Stock nodes may run any release, but of our own images only the newest is worth making.
        return later[-1:] if search.project.matrix.images else later

    def _add_successor(self, head: OsRow, suite: str) -> NewOs | None:
        """Add a row after `head` in this suite, if it would differ enough to be worth an image."""
        search = self._search
        rows = search.project.matrix.os
        row = head.model_copy(update={"version": self._next_version(head, suite)})
        if next_versions.has_exact_kernel(head) and not self._still_has_kernel(head, row):
            return None
        held = newer_components.with_components_of(search.lock, head, row)
        project, lock = search.try_rows(held, os=(*rows, row))
        new = self._compare(project, lock, head, row)
        if lock.versions:
            # Components that cannot be locked must not hold back the kernel and the fixes.
            with search.collect_errors(f"the components of OS version {head.version}"):
                unchosen = newer_components.without_components_of(lock, row)
                _, newer = search.try_rows(unchosen, os=(*rows, row))
                changes = newer_components.component_changes(project, newer, head, row)
                new, lock = replace(new, components=changes), newer
        if version := self._newer_toolkit(head):
            # Nor must a toolkit.
            with search.collect_errors(f"toolkit {version}"):
                row = row.model_copy(update={"toolkit": version})
                project, lock = search.try_rows(lock, os=(*rows, row))
                new = replace(
                    new, row=row, toolkit=VersionChange("toolkit", project.toolkit(head), version)
                )
        is_new_suite = suite != suite_of(head.version)
        if (
            new.kernels
            or new.security
            or new.toolkit
            or new.components
            or new.inputs
            or is_new_suite
        ):
            search.project = project
            search.lock = lock
            return new
        if new.other_packages:
            names = ", ".join(change.name for change in new.other_packages)
            search.notes.append(
                f"OS version {head.version}: these updates are no security fixes, "
                f"and wait for its successor: {names}"
            )
        return None

    def _next_version(self, head: OsRow, suite: str) -> str:
        project = self._search.project
        taken = self._used_versions | {row.version for row in project.matrix.os}
        if project.bases[head.base].has_suite_per_version:
            version = next_versions.version_in_suite(head.version, suite, taken)
        else:
            version = next_versions.next_version(head.version, taken)
        if not is_exact_os_version(version):
            raise InputError(f"{version} is too long for an OS version", "Add a row by hand.")
        return version

    def _still_has_kernel(self, head: OsRow, row: OsRow) -> bool:
        """Say whether the archive still has the exact kernel that `head` names.

        It adds a note if the kernel is gone, or is no longer the newest.
        """
        search = self._search
        project = search.project
        for flavor, arch in product(project.image_flavors, project.matrix.architectures):
            names = search.apt.index(project.repositories(row), arch).names("linux-")
            offered = kernels.releases(names, project.kernel_flavor(row, flavor), arch)
            held = f"OS version {head.version} is held at kernel {head.kernel}"
            if not any(starts_with(release, head.kernel) for release in offered):
                search.notes.append(
                    f"{held}, which the archive no longer has. It gets no more fixes until you "
                    "add a row with another kernel"
                )
                return False
            if not starts_with(offered[0], head.kernel):
                search.notes.append(f"{held}, and the newest is {offered[0]}")
        return True

    def _compare(self, project: Project, lock: Lock, head: OsRow, row: OsRow) -> NewOs:
        """Compare the kernels and packages of a new row with those of `head`."""
        base = project.bases[row.base]
        is_new_suite = project.repositories(row) != project.repositories(head)
        repositories = project.repositories(row)
        if base.borrowed:
            repositories += project.bases[project.toolsets.base].repositories
        kernel_changes: set[VersionChange] = set()
        packages: set[VersionChange] = set()
        security: set[VersionChange] = set()
        for flavor, arch in product(project.image_flavors, project.matrix.architectures):
            old = _kernel(project, lock, head, flavor, arch)
            new = _kernel(project, lock, row, flavor, arch)
            if old.release != new.release or old.version != new.version:
                if not is_new_suite:
                    fixes.refuse_downgrades([VersionChange("kernel", old.version, new.version)])
                kernel_changes.add(_kernel_change(old, new))
            old_image = lock.images[lock_requests.image_request(project, head, flavor, arch).name]
            new_image = lock.images[lock_requests.image_request(project, row, flavor, arch).name]
            changes = fixes.version_changes(old_image.pins(), new_image.pins())
            packages |= changes
            if not is_new_suite:
                fixes.refuse_downgrades(changes)
                security |= fixes.security_fixes(self._search.apt, repositories, arch, changes)
        return NewOs(
            row,
            head,
            kernels=tuple(sorted(kernel_changes)),
            toolkit=None,
            security=tuple(sorted(security)),
            other_packages=tuple(sorted(packages - security)),
            inputs=changes_of(self._search.history.unshipped, "image", head.version),
        )

    def _newer_toolkit(self, head: OsRow) -> str | None:
        """Return the newest toolkit in the row's series, or None if the row has it already."""
        project = self._search.project
        if not project.matrix.images:
            return None
        is_packaged = project.has_packaged_toolkit(head)
        if is_packaged not in self._toolkits:
            # If the listing fails, this stays empty, and the next row does not try again.
            self._toolkits[is_packaged] = []
            with self._search.collect_errors("the toolkit"):
                releases = self._toolkit_releases(head)
                self._toolkits[is_packaged] = list(_valid_toolkit_versions(releases))
        own = project.toolkit(head)
        series = next_versions.toolkit_series(project, head)
        within = (v for v in self._toolkits[is_packaged] if numbers_of(v)[: len(series)] == series)
        newest = max([own, *within], key=numbers_of)
        return None if newest == own else newest

    def _toolkit_releases(self, head: OsRow) -> list[str]:
        search = self._search
        project = search.project
        arch = project.matrix.architectures[0]
        packaged = project.toolsets.toolkit_packages
        with activity(search.workspace.progress, "list the toolkit's releases"):
            if project.has_packaged_toolkit(head):
                index = search.apt.index([packaged.repository], arch)
                return toolkit.packaged_versions(index, packaged.names)
            return toolkit.module_versions(search.workspace, search.resolver.go(head, arch)[1])


def _valid_toolkit_versions(versions: list[str]) -> Iterator[str]:
    """Yield the versions that a matrix may name."""
    adapter: TypeAdapter[str] = TypeAdapter(ToolkitVersion)
    for version in versions:
        try:
            yield adapter.validate_python(version)
        except ValidationError:
            continue


def _kernel(project: Project, lock: Lock, row: OsRow, flavor: str, arch: str) -> KernelSection:
    return lock.kernels[lock.os[lock_requests.os_request(project, row, flavor, arch).name].kernel]


def _kernel_change(old: KernelSection, new: KernelSection) -> VersionChange:
    """Name two kernels by release, and also by package version if the release is the same."""
    if old.release != new.release:
        return VersionChange("kernel", old.release, new.release)
    return VersionChange(
        "kernel", f"{old.release} ({old.version})", f"{new.release} ({new.version})"
    )
