"""Brings a lock up to date with its matrix. Sections that still hold are kept as they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from pipeline.archives import golang
from pipeline.archives.apt import PREFERRED, Apt, AptIndex, UnknownPackagesError
from pipeline.errors import HostError, InputError, raise_all
from pipeline.formats.catalog import Runfiles
from pipeline.formats.lock import KernelSection, Lock, Pins, describe_first_fault
from pipeline.formats.matrix import DriverRow, OsRow
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.host.architectures import host_architecture
from pipeline.host.files import plain_alias
from pipeline.host.progress import activity
from pipeline.host.user_files import display_path
from pipeline.host.workspace import Workspace
from pipeline.lock import cross, kernels
from pipeline.lock.components import ComponentResolver, Fields
from pipeline.lock.fallback import resolve_fallback
from pipeline.lock.feature_inputs import FeatureInputResolver
from pipeline.lock.feature_packages import FeaturePackages
from pipeline.lock.twins import Twins
from pipeline.project import lock_requests
from pipeline.project.components import components_of
from pipeline.project.feature_inputs import (
    feature_repositories,
    needs_kernel_source,
    replaced_packages,
)
from pipeline.project.features.model import Feature, packages_of
from pipeline.project.lock_requests import SectionRequest
from pipeline.project.model import Project
from pipeline.project.next_versions import locked_version
from pipeline.vendors.nvidia.pins import packages as drivers
from pipeline.vendors.nvidia.pins import toolkit
from pipeline.vendors.nvidia.pins.runfiles import NvidiaDownloads

# What Debian takes for granted, plus apt, which installs the rest.
_ESSENTIAL = ("?essential", "apt", "mawk")


def refresh_lock(project: Project, previous: Lock, workspace: Workspace) -> Lock:
    """Return a lock for the project, resolving only the sections that are missing or stale."""
    with open_apt(workspace) as (apt, now):
        return SectionResolver(project, previous, workspace, apt, now).run()


def refresh_extension_lock(project: Project, previous: Lock, workspace: Workspace) -> Lock:
    """Return a lock with only what the Gardener extension's image is made from."""
    with open_apt(workspace) as (apt, now):
        return SectionResolver(project, previous, workspace, apt, now).run_for_extension()


@contextmanager
def open_apt(workspace: Workspace) -> Iterator[tuple[Apt, datetime]]:
    """Yield apt with a scratch folder of its own, and the time at which it sees the archives."""
    now = datetime.now(UTC).replace(microsecond=0)
    with workspace.folder() as folder, plain_alias(folder) as plain:
        yield Apt(workspace, plain, now), now


class SectionResolver:
    """Asks the archives for the pins of each section that `previous` lacks or has stale."""

    def __init__(
        self, project: Project, previous: Lock, workspace: Workspace, apt: Apt, now: datetime
    ) -> None:
        self.project = project
        self.previous = previous
        self.workspace = workspace
        self.apt = apt
        self.now = now
        self.groups: dict[str, dict[str, Fields]] = {}
        self._twins = Twins(project, previous)
        self.components = ComponentResolver(
            project, workspace, self._add_section, self.go, self._add_cross_go, self._twins
        )
        self._feature_inputs = FeatureInputResolver(workspace, self._add_section)
        self._go_packages: dict[tuple[str, ...], Pins] = {}

    def run(self) -> Lock:
        project = self.project
        for request in lock_requests.toolset_requests(project):
            self._add_section(request, partial(self._resolve_tools, request))
        for request in lock_requests.emulator_requests(project):
            self._add_section(request, partial(self._resolve_emulator, request.arch))
        for arch in project.matrix.architectures:
            for row, flavor in product(project.matrix.os, project.image_flavors):
                self._add_os_row(row, flavor, arch)
            self._add_drivers(arch)
        lock = self._as_lock()
        for driver in project.matrix.drivers:
            # This refuses a branch that has come to another release for each architecture.
            locked_version(project, lock, driver)
        return lock

    def run_for_extension(self) -> Lock:
        project, arch = self.project, DEFAULT_ARCH
        request = lock_requests.tools_request(project, arch)
        self._add_section(request, partial(self._resolve_tools, request))
        request = lock_requests.extension_request(project, arch)
        self._add_section(request, partial(self._resolve_tools, request))
        return self._as_lock()

    def _as_lock(self) -> Lock:
        try:
            return Lock.model_validate(self.groups)
        except ValidationError as invalid:
            raise HostError(
                f"what the archives offer cannot be locked: {describe_first_fault(invalid)}",
                "Name another version on that row, or check the archive's mirror.",
            ) from None

    def _add_drivers(self, arch: str) -> None:
        """Add each driver's section, and refuse two rows that come to the same version."""
        project = self.project
        rows_by_version: dict[str, DriverRow] = {}
        for row in project.matrix.drivers:
            request = lock_requests.driver_request(project, row, arch)
            version = self._add_section(request, partial(self._resolve_driver, row, arch))[
                "version"
            ]
            first = rows_by_version.setdefault(version, row)
            if first.version != row.version:
                raise InputError(
                    f"{project.path}: drivers {first.version} and {row.version} are both {version}",
                    "Remove one of the two rows.",
                )
            for os_tag in project.fallback_families(row):
                request = lock_requests.fallback_request(project, row, os_tag, arch)
                resolve = partial(resolve_fallback, project, self.apt, row, os_tag, arch)
                self._add_section(request, resolve)

    def _add_os_row(self, row: OsRow, flavor: str, arch: str) -> None:
        project = self.project
        disk = project.disk_row(row)
        features = project.features(row, flavor)
        self._feature_inputs.add_features(features, arch)
        request = lock_requests.os_request(project, row, flavor, arch)
        os = self._add_section(request, partial(self._resolve_os, row, flavor, arch))
        request = lock_requests.kernel_request(project, row, os["kernel"], arch)
        kernel = self._add_section(request, partial(self._resolve_kernel, row, os["kernel"], arch))
        self._add_cross(request, partial(self._resolve_cross_kernel, row, kernel))
        if needs_kernel_source(features):
            request = lock_requests.kernel_source_request(project, row, os["kernel"], arch)
            resolve = partial(self._resolve_kernel_source, row, os["kernel"], arch)
            self._add_section(request, resolve)
        request = lock_requests.image_request(project, row, flavor, arch)
        self._add_section(request, partial(self._resolve_image, disk, features, arch))
        if not project.vendor.in_tree:
            request = lock_requests.toolkit_request(project, row, arch)
            self._add_section(request, partial(self._resolve_toolkit, disk, arch))
            if not project.has_packaged_toolkit(disk):
                self._add_cross_go(request, disk, ())
        self.components.add_flavor(row, flavor, arch)

    def _add_cross(self, native: SectionRequest, resolve: Callable[[str], Fields]) -> None:
        """Add what does the compile of a section on each other host. `resolve` takes the host."""
        for host, request in lock_requests.cross_requests(self.project, native).items():
            is_new = not request.is_met_by(self.previous)
            is_new &= request.name not in self.groups.get(request.group, {})
            lacks = self._add_section(request, partial(resolve, host)).get("lacks")
            if lacks and is_new:
                self.workspace.progress.note(
                    f"note: only an {native.arch} host can compile for {native.name}: "
                    f"the base has no {', '.join(lacks)} for {host}"
                )

    def _add_cross_go(self, native: SectionRequest, row: OsRow, more: Sequence[str]) -> None:
        def resolve(host: str) -> Fields:
            indexes = self._go_index(row, host), self._go_index(row, native.arch)
            packages = [*self.project.toolsets.toolkit_build, *more]
            return cross.go_root(*indexes, native.arch, packages)

        self._add_cross(native, resolve)

    def _add_section(self, request: SectionRequest, resolve: Callable[[], Fields]) -> Fields:
        """Add a section and return it: the previous one if it still holds, else a resolved one."""
        group = self.groups.setdefault(request.group, {})
        if request.name in group:
            return group[request.name]
        section = request.section_in(self.previous)
        if section and request.is_met_by(self.previous):
            group[request.name] = section.model_dump()
        else:
            with activity(self.workspace.progress, f"lock {request.group} {request.name}"):
                group[request.name] = resolve() | {
                    "arch": request.arch,
                    "locked_at": self.now,
                    "resolved_from": request.request,
                    "resolved_from_sha256": request.sha256,
                }
        return group[request.name]

    def _base_index(self, base: str, arch: str) -> AptIndex:
        return self.apt.index(self.project.bases[base].repositories, arch)

    def _os_index(self, row: OsRow, arch: str) -> AptIndex:
        return self.apt.index(self.project.repositories(row), arch)

    def _resolve_tools(self, request: SectionRequest) -> Fields:
        index = self._base_index(self.project.toolsets.base, request.arch)
        return {"packages": index.pin_with_dependencies(request.request["packages"])}

    def _resolve_emulator(self, host: str) -> Fields:
        toolsets = self.project.toolsets
        return {"packages": self._base_index(toolsets.base, host).pin_exactly(toolsets.emulator)}

    def _resolve_os(self, row: OsRow, image_flavor: str, arch: str) -> Fields:
        index = self._os_index(row, arch)
        flavor = self.project.kernel_flavor(row, image_flavor)
        offered = kernels.releases(index.names("linux-"), flavor, arch)
        twin = self._twins.kernel(row, image_flavor, arch)
        release = twin if twin and twin in offered else kernels.choose(row, offered)
        # A release string can outlive a rebuild of the kernel, so the package version counts too.
        (image,) = index.pin_exactly([f"linux-image-{release}"])
        return {"kernel": f"{row.base}/{release}/{image.version}"}

    def _resolve_kernel(self, row: OsRow, build: str, arch: str) -> Fields:
        _, release, version = build.split("/")
        index = self._os_index(row, arch)
        if version not in index.versions(f"linux-headers-{release}"):
            raise InputError(
                f"OS version {row.version}: the archive has no headers of {release} {version}",
                "Remove its `os` section from the lock to choose a kernel anew.",
            )
        image = f"linux-image-{release}={version}"
        headers = f"linux-headers-{release}={version}"
        backported = index.newest_versions(self.project.bases[row.base].backported)
        preferences = [(name, newest, PREFERRED) for name, newest in backported.items()]
        pin_all = partial(index.pin_with_dependencies, preferences=preferences)
        own = tuple(pin for pin in pin_all([image]) if pin.name.endswith(release))
        tools = pin_all([image, headers, *self.project.toolsets.module_build])
        return {"release": release, "version": version, "image": own, "build": _without(tools, own)}

    def _resolve_cross_kernel(self, row: OsRow, kernel: Fields, host: str) -> Fields:
        section = KernelSection.model_validate(kernel)
        tools = self.project.toolsets.module_build
        return cross.kernel_root(self._os_index(row, host), section, tools)

    def _resolve_kernel_source(self, row: OsRow, build: str, arch: str) -> Fields:
        _, release, version = build.split("/")
        name, version = kernels.source_package(release, version)
        index = self._os_index(row, arch)
        if version not in index.versions(name):
            raise InputError(
                f"OS version {row.version}: a feature compiles a module from the kernel's source, "
                f"and the archive has no {name} {version}",
                "Add an OS version with a kernel whose source it has, or take the module's source "
                "from a `download`.",
            )
        (package,) = index.pin_exactly([f"{name}={version}"])
        return {"package": package}

    def _resolve_image(self, row: OsRow, features: Sequence[Feature], arch: str) -> Fields:
        project = self.project
        index = self._os_index(row, arch)
        packages = packages_of(features, arch)
        to_borrow = [
            name
            for name in project.bases[row.base].borrowed
            if name in packages and not index.versions(name)
        ]
        backported = index.newest_versions(project.bases[row.base].backported)
        from_base = [
            f"{name}={backported[name]}" if name in backported else name
            for name in packages
            if name not in to_borrow
        ]
        try:
            everything = self._pin_packages(row, features, from_base, arch)
        except UnknownPackagesError as unknown:
            raise_all(
                _with_its_features(name, error, features, arch)
                for name, error in unknown.errors.items()
            )
            raise
        _refuse_packaged_components(row, features, everything)
        if to_borrow:
            everything += self._base_index(project.toolsets.base, arch).pin_exactly(to_borrow)
        names = {pin.name for pin in index.pin_with_dependencies(_ESSENTIAL)}
        essential = tuple(pin for pin in everything if pin.name in names)
        return {"essential": essential, "packages": _without(everything, essential)}

    def _pin_packages(
        self, row: OsRow, features: Sequence[Feature], packages: Sequence[str], arch: str
    ) -> Pins:
        """Pin an image's packages, from the base and from what its features bring."""
        own = feature_repositories(features, row.version)
        debs = self._feature_inputs.debs(features, arch)
        if not own and not debs:
            return self._os_index(row, arch).pin_with_dependencies([*_ESSENTIAL, *packages])
        of_base = self.project.repositories(row)
        resolver = FeaturePackages(self.apt, arch, of_base, own, debs, replaced_packages(features))
        return resolver.pin(_ESSENTIAL, packages)

    def _resolve_toolkit(self, row: OsRow, arch: str) -> Fields:
        if self.project.has_packaged_toolkit(row):
            packaged = self.project.toolsets.toolkit_packages
            index = self.apt.index([packaged.repositories[arch]], arch)
            pins = toolkit.pin_packages(index, packaged.names, self.project.toolkit(row))
            return {"go": (), "modules": (), "packages": pins}
        go, root = self.go(row, arch)
        modules = toolkit.pin_modules(self.workspace, root, self.project.toolkit(row), arch)
        return {"go": go, "modules": modules}

    def go(self, row: OsRow, arch: str, more: Sequence[str] = ()) -> tuple[Pins, Path]:
        """Return the packages that compile Go on `arch` for this row, and a root with Go.

        The root is of this host's architecture, since `lock` runs Go in it.
        """
        runnable = self._pin_go(row, host_architecture(), more)
        locate = self.workspace.mirrors.for_locking
        root = self.workspace.root(runnable, lambda pin: [locate(pin.archive, self.now)])
        return self._pin_go(row, arch, more), root

    def _pin_go(self, row: OsRow, arch: str, more: Sequence[str]) -> Pins:
        key = (self.project.toolkit_base(row), arch, *more)
        if key not in self._go_packages:
            index = self._go_index(row, arch)
            self._go_packages[key] = index.pin_with_dependencies(
                [golang.newest_go(index), *self.project.toolsets.toolkit_build, *more]
            )
        return self._go_packages[key]

    def _go_index(self, row: OsRow, arch: str) -> AptIndex:
        base = self.project.bases[self.project.toolkit_base(row)]
        return self.apt.index(base.repositories + base.go_repositories, arch)

    def _resolve_driver(self, row: DriverRow, arch: str) -> Fields:
        twin = self._twins.driver(row)
        if twin and twin != row.version:
            # The archive may have dropped that release, or never have had it for `arch`.
            with suppress(InputError):
                return self._pin_driver(row.model_copy(update={"version": twin}), arch)
        return self._pin_driver(row, arch)

    def _pin_driver(self, row: DriverRow, arch: str) -> Fields:
        project = self.project
        runfiles = project.runfiles(row)
        fields = (
            self._resolve_runfile(row, runfiles, arch)
            if runfiles
            else self.packaged_driver(row, arch)
        )
        return fields | {"base": self.installer_base(row, arch)}

    def installer_base(self, row: DriverRow, arch: str) -> Pins:
        """Return the packages of the base layer of this driver's installers."""
        base = self._base_index(self.project.sources[row.source].base, arch)
        return base.pin_with_dependencies(self.project.installer_packages(row))

    def _resolve_runfile(self, row: DriverRow, runfiles: Runfiles, arch: str) -> Fields:
        project = self.project
        nvidia = NvidiaDownloads(self.workspace, self.now, project.matrix.architectures)
        pin = nvidia.runfile(row, runfiles, project.module_types(row), arch)
        archive = project.fabric_archive(row)
        return {
            "version": pin.version,
            "modules": dict.fromkeys(project.offered_module_types(row), pin),
            "userspace": (pin,),
            "documentation": pin,
            "helpers": (),
            "graphics": (pin,) if row.graphics else (),
            "fabric": nvidia.fabric(row, archive, pin.version, arch) if archive else (),
        }

    def packaged_driver(self, row: DriverRow, arch: str) -> Fields:
        """Return the fields of a driver's section from apt packages, apart from `base`."""
        project = self.project
        packages = project.driver_packages(row).on(arch)
        index = self.apt.index(project.driver_repositories(row), arch)
        version, pins = drivers.pin_driver(index, row, packages, arch)
        base = self._base_index(project.sources[row.source].base, arch)
        graphics = sorted(project.graphics_packages(row, arch)) if row.graphics else []
        return {
            "version": version,
            "graphics": tuple(pins[name] for name in graphics),
            "modules": {kind: pins[name] for kind, name in packages.modules.items()},
            "userspace": tuple(pins[name] for name in sorted(packages.userspace)),
            "documentation": pins[packages.documentation],
            "helpers": base.pin_exactly(project.toolsets.installer_helpers),
        }


def _with_its_features(
    package: str, error: InputError, features: Sequence[Feature], arch: str
) -> InputError:
    """Return the error of an unknown package, with the features that list the package added."""
    places = [
        f"feature {feature.name} ({display_path(feature.folder / 'pkg.include')})"
        for feature in features
        if package in (entry.partition("=")[0] for entry in packages_of([feature], arch))
    ]
    if not places:
        return InputError(error.message, error.hint or "Check the base's repositories.")
    return InputError(
        f"{error.message}, listed by {' and '.join(places)}",
        error.hint
        or "Correct the name, add a repository that has it to the feature or the base, "
        "or put it in the pkg.exclude of a feature of your own.",
    )


def _refuse_packaged_components(row: OsRow, features: Sequence[Feature], packages: Pins) -> None:
    """Refuse a package, such as containerd, whose programs a component would overwrite."""
    for name in sorted({pin.name for pin in packages} & set(components_of(features))):
        raise InputError(
            f"OS version {row.version} would get {name} twice: as a component, and as a package",
            f"Remove the package from your features, and any that depends on {name}.",
        )


def _without(pins: Pins, others: Pins) -> Pins:
    return tuple(pin for pin in pins if pin not in others)
