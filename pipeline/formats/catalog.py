"""The formats of archives, bases, driver sources and toolsets.

gpubake ships these as YAML under images/, and a matrix may define its own.
"""

from typing import Annotated

from pydantic import Field, model_validator

from pipeline.formats.naming import os_tag
from pipeline.formats.user_file.fields import (
    ArchName,
    Branch,
    Many,
    ModuleTypeName,
    Name,
    NotEmpty,
    Package,
    TextOrNumber,
    Url,
    UserFileModel,
    matching,
)
from pipeline.formats.versions import suite_of

# Stands for an OS version in a suite, and for a driver version in a runfile's path.
VERSION = "$version"
# Stands for an architecture in a runfile's path, as `uname -m` and NVIDIA spell it.
UNAME = "$uname"

AptWord = Annotated[
    str, matching(r"\w[\w.+/-]*", "a suite or component name", tidy=str), TextOrNumber
]
Suite = Annotated[
    str,
    matching(r"\./|(\w|\$version)([\w.+/-]|\$version)*", "a suite name", tidy=str),
    TextOrNumber,
]
ArchivePath = Annotated[str, matching(r"[\w$][\w$.+-]*(/[\w$][\w$.+-]*)*", "a path", tidy=str)]
Fingerprint = Annotated[
    str,
    matching(
        r"[0-9A-F]{40}",
        "a fingerprint of 40 hexadecimal digits",
        lambda text: text.replace(" ", "").upper(),
    ),
]


class KeyringPackage(UserFileModel):
    """A keyring file inside a package of an archive's `main` component."""

    archive: Name = Field(description="The name of the archive that has the package.")
    suite: AptWord = Field(description="The suite that has the package, such as `trixie`.")
    name: Package = Field(description="The package's name.")
    file: str = Field(description="The keyring's path inside the package.")


class Keys(UserFileModel):
    """The keys that may sign an archive. Give either `url` or `package` to fetch them from."""

    fingerprints: Annotated[Many[Fingerprint], NotEmpty] = Field(
        description="The OpenPGP fingerprints to trust, of 40 hexadecimal digits each. No other "
        "key in the download is trusted."
    )
    url: Url | None = Field(None, description="The address of a keyring, binary or armoured.")
    package: KeyringPackage | None = Field(None, description="A package that holds the keyring.")

    @model_validator(mode="after")
    def _check_one_origin(self) -> "Keys":
        if (self.url is None) == (self.package is None):
            raise ValueError("give either `url` or `package`")
        return self


class Archive(UserFileModel):
    """A place to download inputs from, which any number of mirrors may serve."""

    keys: Keys | None = Field(
        None, description="The archive's signing keys. Required if it has apt repositories."
    )
    url: Url | None = Field(
        None, description="The archive's own address, which is used when no mirror is named."
    )
    apt_label: str | None = Field(
        None,
        description="The `Label` in the archive's Release file. Without a mirror or a `url`, "
        "gpubake looks for this label among the host's apt sources.",
    )
    snapshot: Url | None = Field(
        None,
        description="The address of a service that keeps the archive's earlier states, for pinned "
        "files that the mirror has dropped.",
    )


class AptRepository(UserFileModel):
    """One apt repository in an archive."""

    archive: Name = Field(
        description="The archive's name, such as `debian`, or a name under `archives`."
    )
    suite: Suite = Field(
        description="The apt suite, such as `trixie`. `$version` stands for the OS version, and "
        "`./` means a flat repository."
    )
    components: Annotated[Many[AptWord], NotEmpty] = Field(
        ("main",), description="The apt components to use."
    )
    check_valid_until: bool = Field(
        True, description="`false` accepts an index whose `Valid-Until` date has passed."
    )

    def __str__(self) -> str:
        return " ".join((self.archive, self.suite, *self.components))


class Base(UserFileModel):
    """A distribution from whose packages node images are built."""

    os_id: Name = Field(
        description="The `ID` in the image's os-release. It is checked after the build."
    )
    version_id: Annotated[Name, TextOrNumber] | None = Field(
        None,
        description="The `VERSION_ID` in the image's os-release, if it has one. It is checked too.",
    )
    repositories: Annotated[tuple[AptRepository, ...], NotEmpty] = Field(
        description="The apt repositories from which the image's packages come."
    )
    go_repositories: tuple[AptRepository, ...] = Field(
        (),
        description="More repositories, used only to find a Go that is new enough for the toolkit.",
    )
    toolkit_base: Name | None = Field(
        None, description="Another base in which to compile the toolkit, if this base has no Go."
    )
    borrowed: Many[Package] = Field(
        (), description="Packages to take from Debian 13 where this base lacks them."
    )
    backported: Many[Package] = Field(
        (),
        description="Packages to take in their newest version, even from a suite such as "
        "`trixie-backports`, which apt otherwise uses only for what no other suite has.",
    )
    kernel_flavor: Name = Field(
        "cloud",
        description="Which of the distribution's kernels to use, as its package names spell it.",
    )

    @property
    def os_tag(self) -> str:
        return os_tag(self.os_id, self.version_id)

    @property
    def has_suite_per_version(self) -> bool:
        """Whether each OS version has an apt suite of its own, as in Garden Linux."""
        return any(VERSION in repository.suite for repository in self.repositories)

    def repositories_at(self, os_version: str) -> tuple[AptRepository, ...]:
        """Return the repositories with `$version` filled in. 1877.10-r2 uses the suite 1877.10."""
        version = suite_of(os_version)
        return tuple(
            entry.model_copy(update={"suite": entry.suite.replace(VERSION, version)})
            for entry in self.repositories
        )


class DriverPackages(UserFileModel):
    """The packages that hold one driver branch. They must be laid out as Debian's are."""

    modules: dict[ModuleTypeName, Package] = Field(
        min_length=1,
        description="The DKMS package for each module type, under the keys `open` and "
        "`proprietary`.",
    )
    userspace: Annotated[Many[Package], NotEmpty] = Field(
        description="The packages with the driver's libraries, programs and firmware."
    )
    documentation: Package = Field(
        description="The package with `supported-gpus.json.gz` and the licence."
    )
    graphics: Many[Package] = Field(
        (), description="For `graphics: true`: the packages with the libraries of Vulkan and EGL."
    )
    graphics_icds: Many[Package] = Field(
        (),
        description="For `graphics: true`: the packages with the ICD files, which name those "
        "libraries. They may be of another branch's version.",
    )
    absent_on: dict[ArchName, Many[Package]] = Field(
        {},
        description="For each architecture, those of `userspace` and `graphics` that do not exist "
        "on it.",
    )

    def on(self, arch: str) -> "DriverPackages":
        """Return the packages that one architecture has."""
        absent = {name for key, names in self.absent_on.items() if key == arch for name in names}
        return self.model_copy(
            update={
                "userspace": tuple(name for name in self.userspace if name not in absent),
                "graphics": tuple(name for name in self.graphics if name not in absent),
            }
        )


class ArchiveFile(UserFileModel):
    """One file in an archive."""

    archive: Name = Field(description="The archive's name.")
    path: ArchivePath = Field(description="The file's path in the archive.")


class Runfiles(UserFileModel):
    """Where to find runfiles, which are NVIDIA's own `.run` installers."""

    archive: Name = Field(description="The name of the archive that holds the runfiles.")
    paths: Annotated[Many[ArchivePath], NotEmpty] = Field(
        description="The paths to try, in order. `$version` stands for the driver's full version, "
        "and `$uname` for the architecture as `uname -m` prints it."
    )
    releases: ArchiveFile | None = Field(
        None,
        description="The file that lists each branch's versions, as NVIDIA's `releases.json` does.",
    )
    redistributables: Name | None = Field(
        None, description="The name of the archive that holds the fabric manager and `nvlsm`."
    )


class DriverSource(UserFileModel):
    """A place that drivers come from. Give either `branches` or `runfiles`."""

    base: Name = Field(
        description="The base whose packages make the bottom layer of the installer."
    )
    repositories: tuple[AptRepository, ...] = Field(
        (),
        description="The apt repositories with the driver's packages. Default: those of the base.",
    )
    branches: dict[Branch, DriverPackages] = Field(
        {}, description="For drivers from apt packages: the packages of each branch, by its number."
    )
    runfiles: Runfiles | None = Field(
        None, description="For drivers from NVIDIA's runfiles: where to find them."
    )

    @model_validator(mode="after")
    def _check_one_kind(self) -> "DriverSource":
        if bool(self.branches) == bool(self.runfiles):
            raise ValueError("give either `branches` or `runfiles`")
        return self


class ToolkitPackages(UserFileModel):
    """NVIDIA's own packages of the container toolkit, for `toolkit_source: packages`."""

    # Each architecture has a repository of its own.
    repositories: dict[str, AptRepository]
    names: Many[Package]


class GuestSettings(UserFileModel):
    """What surrounds a stock node's kernel in the guest that stands in for that node."""

    flavor: str
    toolkit: str


class Toolsets(UserFileModel):
    """images/toolsets.yaml: the packages of the steps' roots and of the installer's base layer."""

    base: Name
    tools: Many[Package]
    module_build: Many[Package]
    toolkit_build: Many[Package]
    installer_base: Many[Package]
    installer_helpers: Many[Package]
    fallback_base: Many[Package]
    fabric_libraries: Many[Package]
    graphics_libraries: Many[Package]
    boot_signing: Many[Package]
    emulator: Many[Package]
    test_cluster: Many[Package]
    extension: Many[Package]
    toolkit_packages: ToolkitPackages
    guest: GuestSettings
