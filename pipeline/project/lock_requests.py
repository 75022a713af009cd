"""What each section of a lock is resolved from, and so when it is stale.

Mirror addresses and dates are in no request. So a lock does not become stale when the archive gets
newer packages.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from pipeline.components.builds import LockedBuild
from pipeline.formats.catalog import AptRepository
from pipeline.formats.digests import digest_of
from pipeline.formats.feature_inputs import ContainerImage, Download, feature_archive
from pipeline.formats.lock import RUNFILE, DriverSection, Lock, RequestFields, Section
from pipeline.formats.matrix import DriverRow, OsRow
from pipeline.host.architectures import architecture_of
from pipeline.host.component_table import shipped_components
from pipeline.project.components import WantedVersion
from pipeline.project.feature_inputs import (
    feature_repositories,
    needs_kernel_source,
    replaced_packages,
)
from pipeline.project.features.model import Feature, packages_of
from pipeline.project.model import Project


@dataclass(frozen=True)
class SectionRequest:
    """A section that the lock must have, at `lock.<group>[name]`, and its inputs."""

    group: str
    name: str
    arch: str
    request: RequestFields

    @property
    def sha256(self) -> str:
        return digest_of(self.request)

    def section_in(self, lock: Lock) -> Section | None:
        """Return the lock's section of this name, even if it is stale."""
        section: Section | None = getattr(lock, self.group).get(self.name)
        return section

    def is_met_by(self, lock: Lock) -> bool:
        """Whether the lock has this section, resolved from these very inputs."""
        section = self.section_in(lock)
        if section is None or section.resolved_from_sha256 != self.sha256:
            return False
        if isinstance(section, DriverSection):
            # A section from which someone has deleted a module type keeps its hash.
            return len(section.modules) >= len(self.request["modules"])
        return True


def tools_request(project: Project, arch: str) -> SectionRequest:
    """Ask for the packages of the root in which most build steps run."""
    return _toolset_request(project, arch, arch, project.tool_packages(arch))


def signing_request(project: Project, arch: str) -> SectionRequest:
    """Ask for the packages that make the kernel image of a Secure Boot build."""
    return _toolset_request(project, f"secure-boot/{arch}", arch, project.toolsets.boot_signing)


def cluster_tools_request(project: Project, arch: str) -> SectionRequest:
    """Ask for the packages of etcd and the registry, which `smoke --on cluster` runs."""
    return _toolset_request(project, f"cluster/{arch}", arch, project.toolsets.test_cluster)


def emulator_request(project: Project, host: str) -> SectionRequest:
    """Ask for qemu-user, with which this host runs the package scripts of another architecture."""
    return _toolset_request(project, f"emulator/{host}", host, project.toolsets.emulator)


def toolset_requests(project: Project) -> Iterator[SectionRequest]:
    """Yield the requests that no row shapes, each for a list of `packages` and what they need.

    A host runs its own architecture's tools. Those of a target also hold its boot loader.
    """
    matrix = project.matrix
    for arch in dict.fromkeys((*matrix.architectures, *matrix.hosts)):
        yield tools_request(project, arch)
        if project.certificate and matrix.images:
            yield signing_request(project, arch)
        if project.has_kubelet and arch in matrix.architectures:
            yield cluster_tools_request(project, arch)


def emulator_requests(project: Project) -> Iterator[SectionRequest]:
    """Yield a request for each host that builds for another architecture than its own."""
    for host in project.matrix.hosts:
        if set(project.matrix.architectures) != {host}:
            yield emulator_request(project, host)


def cross_name(group: str, name: str, host: str) -> str:
    """Return the name under `cross` of the root in which `host` compiles `lock.<group>[name]`."""
    return f"{group}/{name}/on-{host}"


def cross_requests(project: Project, native: SectionRequest) -> dict[str, SectionRequest]:
    """Ask, for each host of another architecture, for what does the compile of a section there."""
    return {
        host: replace(native, group="cross", name=cross_name(native.group, native.name, host))
        for host in project.matrix.cross_hosts(native.arch)
    }


def extension_request(project: Project, arch: str) -> SectionRequest:
    """Ask for the packages of the Gardener extension's image."""
    return _toolset_request(project, f"extension/{arch}", arch, project.toolsets.extension)


def os_request(project: Project, row: OsRow, flavor: str, arch: str) -> SectionRequest:
    """Ask which kernel an OS version gets."""
    kernel_flavor = project.kernel_flavor(row, flavor)
    request = _request_fields(
        project.repositories(row), base=row.base, kernel=row.kernel, kernel_flavor=kernel_flavor
    )
    is_usual = kernel_flavor == project.bases[row.base].kernel_flavor
    name = f"{row.version}/{arch}" if is_usual else f"{row.version}/{kernel_flavor}/{arch}"
    return SectionRequest("os", name, arch, request)


def image_request(project: Project, row: OsRow, flavor: str, arch: str) -> SectionRequest:
    """Ask for the packages of one image, or of the guests that stand in for stock nodes."""
    features = project.features(row, flavor)
    packages = packages_of(features, arch)
    row = project.disk_row(row)
    # The versions of Kubernetes differ in no package, and so share the section.
    flavor = project.disk_flavor(project.image_flavors[flavor].declared)
    request = _request_fields(project.repositories(row), packages=packages)
    if borrowed := project.bases[row.base].borrowed:
        request["borrowed"] = sorted(borrowed)
    if backported := project.bases[row.base].backported:
        request["backported"] = sorted(backported)
    request |= _own_package_fields(project, features, row, arch)
    return SectionRequest("images", f"{row.version}/{flavor}/{arch}", arch, request)


def _own_package_fields(
    project: Project, features: Sequence[Feature], row: OsRow, arch: str
) -> RequestFields:
    """Return the fields for the repositories and packages that features bring, if they do."""
    repositories = feature_repositories(features, row.version)
    fields = {
        "feature_repositories": [str(repository) for repository in repositories],
        "feature_keys": [
            f"{repository.archive} {fingerprint}"
            for repository in repositories
            if (keys := project.archives[repository.archive].keys)
            for fingerprint in keys.fingerprints
        ],
        "downloads": [
            f"{feature_archive(feature.name, deb.name)} {deb.version} "
            f"{deb.path_for(arch)} {deb.sha256_for(arch)}"
            for feature in features
            for deb in feature.inputs.debs
        ],
        "replaces": replaced_packages(features),
    }
    return {key: sorted(values) for key, values in fields.items() if values}


def download_request(feature: Feature, download: Download, arch: str) -> SectionRequest:
    """Ask for one download of a feature."""
    request = _request_fields(
        (),
        version=download.version,
        path=download.path_for(arch),
        checksum=download.sha256_for(arch) or "none",
    )
    name = f"{feature_archive(feature.name, download.name)}/{arch}"
    return SectionRequest("downloads", name, arch, request)


def preload_request(image: ContainerImage, arch: str) -> SectionRequest:
    """Ask for the parts of a container image. Its name says all, so the section is never stale."""
    return SectionRequest("preload", f"{image}/{arch}", arch, _request_fields(()))


def feature_input_requests(features: Sequence[Feature], arch: str) -> Iterator[SectionRequest]:
    """Yield a request for each download and each container image of these features."""
    for feature in features:
        yield from (download_request(feature, each, arch) for each in feature.inputs.downloads)
        yield from (preload_request(image, arch) for image in feature.inputs.preload)


def kernel_request(project: Project, row: OsRow, build: str, arch: str) -> SectionRequest:
    """Ask for a kernel's packages and headers. `build` is `BASE/RELEASE/PACKAGE_VERSION`."""
    # The repositories keep their `$version`, because several suites can hold one kernel build.
    request = _request_fields(
        project.bases[row.base].repositories, packages=project.toolsets.module_build
    )
    return SectionRequest("kernels", build, arch, request)


def kernel_source_request(project: Project, row: OsRow, build: str, arch: str) -> SectionRequest:
    """Ask for the source of a kernel, from which a feature compiles a module."""
    request = _request_fields(project.bases[row.base].repositories)
    return SectionRequest("kernel_sources", build, arch, request)


def toolkit_request(project: Project, row: OsRow, arch: str) -> SectionRequest:
    """Ask for the container toolkit's packages, or for what compiles it."""
    row = project.disk_row(row)
    if project.has_packaged_toolkit(row):
        origin = "packages"
        packaged = project.toolsets.toolkit_packages
        request = _request_fields([packaged.repositories[arch]], packages=packaged.names)
    else:
        origin = project.toolkit_base(row)
        base = project.bases[origin]
        request = _request_fields(
            base.repositories + base.go_repositories, packages=project.toolsets.toolkit_build
        )
    return SectionRequest("toolkits", f"{project.toolkit(row)}/{origin}/{arch}", arch, request)


def version_request(row: OsRow, build: str, wanted: WantedVersion, arch: str) -> SectionRequest:
    """Ask which version of a build an OS version gets."""
    definition = shipped_components().builds[build]
    version = wanted.version
    if wanted.rule == "near":
        version = f"near {version}"
    elif wanted.rule == "named by" and definition.follows:
        version = f"that of {definition.follows.build} {version}"
    name = "/".join(filter(None, (row.version, build, wanted.kubernetes, arch)))
    return SectionRequest("versions", name, arch, {"module": definition.module, "version": version})


def build_request(
    project: Project, row: OsRow, build: str, version: str, arch: str
) -> SectionRequest:
    """Ask for what compiles one version of a build."""
    definition = shipped_components().builds[build]
    origin = project.toolkit_base(row)
    base = project.bases[origin]
    request = _request_fields(
        base.repositories + base.go_repositories,
        packages=[*project.toolsets.toolkit_build, *definition.packages],
        programs=definition.targets,
        cgo="yes" if definition.cgo else "no",
    )
    return SectionRequest("builds", f"{build}/{version}/{origin}/{arch}", arch, request)


def locked_builds(
    project: Project, lock: Lock, row: OsRow, flavor: str, arch: str
) -> dict[str, LockedBuild]:
    """Return the builds of one image by their names. The lock must be current."""
    chosen: dict[str, str] = {}
    builds = {}
    for name in project.builds(row, flavor):
        wanted = project.wanted_version(row, flavor, name, chosen)
        chosen[name] = lock.versions[version_request(row, name, wanted, arch).name].version
        locked_as = build_request(project, row, name, chosen[name], arch).name
        builds[name] = LockedBuild(name, chosen[name], lock.builds[locked_as], locked_as)
    return builds


def _component_requests(
    project: Project, lock: Lock, row: OsRow, flavor: str, arch: str
) -> Iterator[SectionRequest]:
    """Yield the requests of one image's builds, up to the first whose version is not locked."""
    chosen: dict[str, str] = {}
    for name in project.builds(row, flavor):
        wanted = project.wanted_version(row, flavor, name, chosen)
        request = version_request(row, name, wanted, arch)
        yield request
        if not request.is_met_by(lock):
            return
        chosen[name] = lock.versions[request.name].version
        yield from _with_cross(project, build_request(project, row, name, chosen[name], arch))


def _with_cross(project: Project, native: SectionRequest) -> list[SectionRequest]:
    return [native, *cross_requests(project, native).values()]


def _toolkit_requests(project: Project, row: OsRow, arch: str) -> list[SectionRequest]:
    if project.vendor.in_tree:
        return []
    request = toolkit_request(project, row, arch)
    is_packaged = project.has_packaged_toolkit(project.disk_row(row))
    return [request] if is_packaged else _with_cross(project, request)


def driver_request(project: Project, row: DriverRow, arch: str) -> SectionRequest:
    """Ask for a driver's runfile or packages, and for its installer's base layer."""
    base: dict[str, Iterable[str]] = {
        "base_repositories": map(str, project.installer_base(row).repositories),
        "base_packages": project.installer_packages(row),
    }
    if runfiles := project.runfiles(row):
        # Only the file's name counts, because the same file in another folder is the same input.
        file = row.runfile_name(architecture_of(arch).uname) or f"any of {runfiles.archive}"
        request = _request_fields(
            (),
            version=row.version,
            runfile=file,
            checksum=row.sha256_for(arch) or "any",
            fabric=project.fabric_archive(row) or "none",
            nvlsm=row.nvlsm or "as listed",
            modules=project.offered_module_types(row),
            **base,
        )
    else:
        packages = project.driver_packages(row).on(arch)
        request = _request_fields(
            project.driver_repositories(row),
            packages=[*packages.userspace, packages.documentation],
            modules=[f"{kind}={package}" for kind, package in packages.modules.items()],
            helpers=project.toolsets.installer_helpers,
            **base,
        )
    if row.graphics:
        graphics = [RUNFILE] if runfiles else project.graphics_packages(row, arch)
        request["graphics"] = sorted(graphics)
    return SectionRequest("drivers", f"{row.version}/r{row.revision}/{arch}", arch, request)


def fallback_request(project: Project, row: DriverRow, os_tag: str, arch: str) -> SectionRequest:
    """Ask for the base layer of a driver's fallback installer for one OS family."""
    request = _request_fields(
        project.installer_base(row).repositories,
        packages=[*project.installer_packages(row), *project.toolsets.fallback_base],
        keyrings=[
            f"{each.archive} {each.suite} {each.name}" for each in project.keyring_packages(os_tag)
        ],
    )
    name = f"{row.version}/r{row.revision}/{os_tag}/{arch}"
    return SectionRequest("fallbacks", name, arch, request)


def all_requests(project: Project, lock: Lock) -> Iterator[SectionRequest]:
    """Yield a request for each section that the matrix needs.

    A kernel's request is left out until `lock` says which kernel its OS version has.
    """
    matrix = project.matrix
    yield from toolset_requests(project)
    yield from emulator_requests(project)
    for arch in matrix.architectures:
        for row, flavor in product(matrix.os, project.image_flavors):
            os = os_request(project, row, flavor, arch)
            yield os
            if os.is_met_by(lock):
                kernel = lock.os[os.name].kernel
                yield from _with_cross(project, kernel_request(project, row, kernel, arch))
                if needs_kernel_source(project.features(row, flavor)):
                    yield kernel_source_request(project, row, kernel, arch)
            yield from _toolkit_requests(project, row, arch)
            yield image_request(project, row, flavor, arch)
            yield from feature_input_requests(project.features(row, flavor), arch)
            yield from _component_requests(project, lock, row, flavor, arch)
        for driver in matrix.drivers:
            yield driver_request(project, driver, arch)
            for os_tag in project.fallback_families(driver):
                yield fallback_request(project, driver, os_tag, arch)


def stale_sections(project: Project, lock: Lock) -> list[str]:
    """Return one sentence for each section that is missing or was resolved from other inputs."""
    sentences = []
    for request in all_requests(project, lock):
        if not request.is_met_by(lock):
            change = _describe_change(request.request, request.section_in(lock))
            sentences.append(f"{request.group} {request.name}: {change}")
    # Several rows may ask for the same section.
    return list(dict.fromkeys(sentences))


def _toolset_request(
    project: Project, name: str, arch: str, packages: Iterable[str]
) -> SectionRequest:
    repositories = project.bases[project.toolsets.base].repositories
    return SectionRequest("tools", name, arch, _request_fields(repositories, packages=packages))


def _request_fields(
    repositories: Iterable[AptRepository], **fields: str | Iterable[str]
) -> RequestFields:
    """Return a request's fields with every list sorted, so that order changes no hash."""
    request: RequestFields = {"repositories": sorted(map(str, repositories))}
    for key, value in fields.items():
        request[key] = value if isinstance(value, str) else sorted(value)
    return request


def _describe_change(fields: RequestFields, section: Section | None) -> str:
    """Say how `fields` differ from what the section was resolved from."""
    if section is None:
        return "not locked"
    changes = []
    # A list that is left out when it is empty may have gone.
    gone: RequestFields = {
        key: [] for key, then in section.resolved_from.items() if isinstance(then, list)
    }
    for key, now in (gone | fields).items():
        then = section.resolved_from.get(key, [])
        if isinstance(now, str):
            if now != then:
                changes.append(f"{key} was {then} and is now {now}")
            continue
        if gained := set(now) - set(then):
            changes.append(f"{key} gained {', '.join(sorted(gained))}")
        if lost := set(then) - set(now):
            changes.append(f"{key} lost {', '.join(sorted(lost))}")
    return "; ".join(changes) or "it was edited, and no longer matches what it was resolved from"
