"""Gives each driver branch a row for its newest release, or else a new revision if one is due."""

from itertools import product

from pipeline.build.unshipped.changes import changes_of
from pipeline.diff.inputs import Change
from pipeline.errors import InputError
from pipeline.formats.lock import DriverSection, Lock, Pin
from pipeline.formats.matrix import DriverRow
from pipeline.formats.versions import branch_of, numbers_of
from pipeline.host.progress import activity
from pipeline.lock.components import Fields
from pipeline.lock.fallback import resolve_fallback
from pipeline.node.gpus import Gpu
from pipeline.project import next_versions
from pipeline.project.lock_requests import driver_request, fallback_request
from pipeline.update import fixes
from pipeline.update.changes import NewDriver, NewRevision, VersionChange
from pipeline.update.search import Search
from pipeline.vendors.nvidia import gpu_lists
from pipeline.vendors.nvidia.pins import packages
from pipeline.vendors.nvidia.pins.runfiles import NvidiaDownloads


class DriverSearch:
    """Adds driver rows and revisions to a search.

    A "head" is a row that `update` follows: see `next_versions.driver_heads`.
    """

    def __init__(self, search: Search) -> None:
        self._search = search
        self._architectures = search.project.matrix.architectures

    def run(self) -> tuple[list[NewDriver], list[NewRevision]]:
        """Return the new releases and the new revisions, which the search now includes."""
        search = self._search
        if not (search.takes("driver") or search.takes("packages")):
            return [], []
        releases = []
        revisions = self._revise_for_changed_inputs() if search.takes("driver") else []
        revised = {revision.version for revision in revisions}
        for head in next_versions.driver_heads(search.project, search.lock):
            version = next_versions.locked_version(search.project, search.lock, head)
            with search.collect_errors(f"driver {version}"):
                if search.takes("driver") and (release := self._add_release(head, version)):
                    # The old row is now what a rollback goes to, and stays as it was tested.
                    releases.append(release)
                    continue
            if version in revised:
                continue
            with search.collect_errors(f"driver {version}"):
                if revision := self._add_revision(head, version):
                    revisions.append(revision)
        return releases, revisions

    def _revise_for_changed_inputs(self) -> list[NewRevision]:
        """Give a new revision to each row whose installer's inputs have changed since its release.

        This covers every row, not only the heads, since a pool may stay on an old release and still
        need the change.
        """
        search = self._search
        revisions = []
        for row in search.project.matrix.drivers:
            version = next_versions.locked_version(search.project, search.lock, row)
            changes = changes_of(search.history.unshipped, "installer", version)
            if not changes:
                continue
            with search.collect_errors(f"driver {version}"):
                if revision := self._add_revision(row, version, changes):
                    revisions.append(revision)
        return revisions

    def _add_release(self, head: DriverRow, version: str) -> NewDriver | None:
        """Add a row for the branch's newest release, if that is newer than `version`."""
        search = self._search
        newest = newer_release(search, head, version)
        if not newest:
            return None
        # Pin the old row to its exact version. If it named only the branch, it would resolve to
        # the new release when it is next locked.
        pinned = _copy_row(head, version=version)
        row = _copy_row(head, version=newest, revision=1, sha256=None)
        sections: dict[str, DriverSection] = {
            arch: self._section(head, arch) for arch in self._architectures
        }
        lock = self._with_fallbacks_of(head, pinned, self._lock_with(pinned, sections))
        new_rows = (*self._rows_with(head, pinned), row)
        search.project, search.lock = search.try_rows(lock, drivers=new_rows)
        if not search.takes("packages"):
            held = {
                arch: self._section(row, arch).model_copy(
                    update={"base": old.base, "keeps_pins_from": old.pinned_at}
                )
                for arch, old in sections.items()
            }
            search.lock = self._with_fallbacks_of(pinned, row, self._lock_with(row, held))
        if head.sha256:
            hashes = (self._section(row, arch).documentation.sha256 for arch in self._architectures)
            search.notes.append(
                f"driver {newest} has no `sha256`, as {version} has. The lock pins what was "
                f"downloaded: {' and '.join(hashes)}"
            )
        gained = None
        lost = None
        with search.collect_errors(f"the GPUs of driver {newest}"):
            gained, lost = self._gpu_changes(pinned, row)
        return NewDriver(row, follows=pinned, gained=gained, lost=lost)

    def _gpu_changes(
        self, old: DriverRow, new: DriverRow
    ) -> tuple[tuple[Gpu, ...], tuple[Gpu, ...]]:
        """Return the GPUs that any architecture gains, and those that any loses."""
        gained: list[Gpu] = []
        lost: list[Gpu] = []
        for arch in self._architectures:
            old_gpus, new_gpus = self._read_gpus(old, arch), self._read_gpus(new, arch)
            gained += gpu_lists.gpus_not_in(new_gpus, old_gpus)
            lost += gpu_lists.gpus_not_in(old_gpus, new_gpus)
        return tuple(dict.fromkeys(gained)), tuple(dict.fromkeys(lost))

    def _read_gpus(self, row: DriverRow, arch: str) -> list[Gpu]:
        project = self._search.project
        driver = self._section(row, arch)
        overrides = project.gpu_overrides(driver.version, arch)
        return gpu_lists.read_gpus(
            self._search.workspace, driver, overrides, project.module_types(row)
        )

    def _add_revision(
        self, head: DriverRow, version: str, inputs: tuple[Change, ...] = ()
    ) -> NewRevision | None:
        """Raise a row's revision, if it has new packages, security fixes or changed `inputs`.

        Under `--only packages`, any update in its base layer is enough.
        """
        search = self._search
        project = search.project
        sections: dict[str, DriverSection] = {}
        packaging: set[VersionChange] = set()
        security: set[VersionChange] = set()
        in_base: set[VersionChange] = set()
        for arch in self._architectures:
            old = self._section(head, arch)
            fields: Fields = {"locked_at": search.now}
            if search.takes("packages"):
                fields["base"] = search.resolver.installer_base(head, arch)
            # A runfile never changes, so it keeps the pin that was first trusted.
            if search.takes("driver") and not project.runfiles(head):
                pins = self._pin_packages(head, old.version, arch, may_be_gone=bool(inputs))
                if not pins and not inputs:
                    return None
                fields |= pins
            is_all_new = "base" in fields and ("modules" in fields or project.runfiles(head))
            fields["keeps_pins_from"] = () if is_all_new else old.pinned_at
            new = old.model_copy(update=fields)
            sections[arch] = new
            packaging |= fixes.version_changes(_own_pins(old), _own_pins(new))
            changes = fixes.version_changes((*old.base, *old.helpers), (*new.base, *new.helpers))
            if search.takes("packages"):
                changes |= fallback_changes(search, head, arch)
            fixes.refuse_downgrades(packaging | changes)
            repositories = project.installer_base(head).repositories
            security |= fixes.security_fixes(search.apt, repositories, arch, changes)
            in_base |= changes
        if not (packaging or security or inputs or (in_base and "packages" in search.only)):
            return None
        last_revision = max(head.revision, search.history.last_revision(version))
        row = _copy_row(head, revision=last_revision + 1)
        lock = self._lock_with(row, sections)
        if not search.takes("packages"):
            lock = self._with_fallbacks_of(head, row, lock)
        search.project, search.lock = search.try_rows(lock, drivers=self._rows_with(head, row))
        return NewRevision(
            row,
            version,
            tuple(sorted(packaging)),
            tuple(sorted(security)),
            inputs,
            other_packages=tuple(sorted(in_base - security)),
        )

    def _pin_packages(
        self, row: DriverRow, version: str, arch: str, *, may_be_gone: bool
    ) -> Fields:
        """Pin the packages of exactly this release. Return {} if the archive has moved on."""
        try:
            fields = self._search.resolver.packaged_driver(_copy_row(row, version=version), arch)
        except InputError:
            if may_be_gone:
                return {}
            raise
        return fields if fields["version"] == version else {}

    def _section(self, row: DriverRow, arch: str) -> DriverSection:
        return self._search.lock.drivers[driver_request(self._search.project, row, arch).name]

    def _lock_with(self, row: DriverRow, sections: dict[str, DriverSection]) -> Lock:
        """Return the lock with these sections, by architecture, under the names of `row`."""
        project = self._search.project
        lock = self._search.lock
        named = {driver_request(project, row, arch).name: each for arch, each in sections.items()}
        return lock.model_copy(update={"drivers": lock.drivers | named})

    def _with_fallbacks_of(self, old: DriverRow, new: DriverRow, lock: Lock) -> Lock:
        """Return the lock in which the fallback installers of `new` have the pins of `old`."""
        project = self._search.project
        sections = dict(lock.fallbacks)
        for os_tag, arch in product(project.fallback_families(old), self._architectures):
            source, target = (fallback_request(project, row, os_tag, arch) for row in (old, new))
            sections[target.name] = lock.fallbacks[source.name]
        return lock.model_copy(update={"fallbacks": sections})

    def _rows_with(self, old: DriverRow, new: DriverRow) -> tuple[DriverRow, ...]:
        """Return the driver rows with `new` in the place of `old`."""
        return tuple(new if row == old else row for row in self._search.project.matrix.drivers)


def fallback_changes(search: Search, row: DriverRow, arch: str) -> set[VersionChange]:
    """Return the updates of the packages in the base layers of a row's fallback installers."""
    project = search.project
    changes: set[VersionChange] = set()
    for os_tag in project.fallback_families(row):
        old = search.lock.fallbacks[fallback_request(project, row, os_tag, arch).name]
        new = resolve_fallback(project, search.apt, row, os_tag, arch)
        changes |= fixes.version_changes(old.packages, new["packages"])
    return changes


def newer_release(search: Search, head: DriverRow, version: str) -> str | None:
    """Return the branch's newest release, if it is newer than `version` and no row has it."""
    newest = _newest_release(search, head)
    rows = search.project.matrix.drivers
    taken = {next_versions.locked_version(search.project, search.lock, row) for row in rows}
    if not newest or newest in taken or numbers_of(newest) <= numbers_of(version):
        return None
    return newest


def _newest_release(search: Search, head: DriverRow) -> str | None:
    project = search.project
    branch = branch_of(head.version)
    if runfiles := project.runfiles(head):
        with activity(search.workspace.progress, f"list the releases of driver {branch}"):
            nvidia = NvidiaDownloads(search.workspace, search.now, project.matrix.architectures)
            releases = nvidia.releases(runfiles, branch)
        return releases[0] if releases else None
    row = _copy_row(head, version=branch)
    newest: dict[str, str] = {}
    for arch in project.matrix.architectures:
        index = search.apt.index(project.driver_repositories(head), arch)
        newest[arch] = packages.pin_driver(index, row, project.driver_packages(head), arch)[0]
    return search.newest_for_all("driver", newest)


def _copy_row(row: DriverRow, **fields: object) -> DriverRow:
    """Return a copy of a row with other values.

    It is validated, since a version comes from an archive and goes into the matrix.
    """
    data = {key: value for key, value in (dict(row) | fields).items() if value is not None}
    try:
        return DriverRow.model_validate(data)
    except ValueError:
        values = ", ".join(f"{key} {value!r:.60}" for key, value in fields.items() if value)
        raise InputError(f"a matrix cannot have {values}", "Add a row by hand.") from None


def _own_pins(driver: DriverSection) -> tuple[Pin, ...]:
    """Return the driver's own packages, without the installer's base and helpers."""
    return (*driver.modules.values(), *driver.userspace, *driver.graphics, driver.documentation)
