"""Where inputs come from. These ship as data, and a matrix may define its own."""

from datetime import date
from typing import Annotated

from pydantic import Field, model_validator

from pipeline.model.fields import (
    Branch,
    Many,
    ModuleTypeName,
    Name,
    NotEmpty,
    Package,
    Range,
    TextOrNumber,
    Url,
    Written,
    shaped,
)

AptWord = Annotated[
    str, shaped(r"\w[\w.+/-]*", "a suite or component name", tidy=str), TextOrNumber
]
PciId = Annotated[str, shaped(r"10de:[0-9a-f]{4}", "a PCI id, such as 10de:1eb8")]
Fingerprint = Annotated[
    str,
    shaped(
        r"[0-9A-F]{40}",
        "a fingerprint of 40 hexadecimal digits",
        lambda text: text.replace(" ", "").upper(),
    ),
]


class KeyringPackage(Written):
    """A file inside a package of some archive's `main` component."""

    archive: Name
    suite: AptWord
    name: Package
    file: str


class Keys(Written):
    """The keys that may sign an archive. Only the fingerprints are trusted, not the download."""

    fingerprints: Annotated[Many[Fingerprint], NotEmpty]
    url: Url | None = Field(None, description="A keyring, binary or armoured.")
    package: KeyringPackage | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> "Keys":
        if (self.url is None) == (self.package is None):
            raise ValueError("give either `url` or `package`")
        return self


class Archive(Written):
    """A tree of packages that any number of mirrors serve."""

    keys: Keys
    url: Url | None = Field(None, description="Its home, used when no mirror is named.")
    apt_label: str | None = Field(None, description="Its Label, to find it in the host's apt.")
    snapshot: Url | None = Field(None, description="A service that keeps its earlier states.")


class Repository(Written):
    archive: Name
    suite: AptWord
    components: Annotated[Many[AptWord], NotEmpty] = ("main",)
    check_valid_until: bool = True

    def __str__(self) -> str:
        return " ".join((self.archive, self.suite, *self.components))


class Base(Written):
    """Where an OS comes from, and the ID and VERSION_ID that its nodes report."""

    os_id: Name
    version_id: Annotated[Name, TextOrNumber]
    repositories: Annotated[tuple[Repository, ...], NotEmpty]
    go_repositories: tuple[Repository, ...] = Field((), description="Added to find a newer Go.")
    kernel_flavor: Name = "cloud"

    @property
    def os_tag(self) -> str:
        return self.os_id + self.version_id


class DriverPackages(Written):
    """The packages that hold one driver branch."""

    modules: dict[ModuleTypeName, Package] = Field(min_length=1)
    userspace: Annotated[Many[Package], NotEmpty]
    documentation: Package = Field(description="Holds supported-gpus.json.gz and the licence.")


class Source(Written):
    """Where drivers come from."""

    base: Name = Field(description="Supplies the installer's base layer.")
    repositories: tuple[Repository, ...] = Field((), description="Default: those of the base.")
    branches: dict[Branch, DriverPackages] = Field(min_length=1)


class Toolsets(Written):
    """The packages of the roots in which steps run, and of the installer's base."""

    base: Name
    tools: Many[Package]
    module_build: Many[Package]
    toolkit_build: Many[Package]
    installer_base: Many[Package]
    installer_helpers: Many[Package]


class BranchFacts(Written):
    max_cuda: str
    end_of_life: date


class GpuOverride(Written):
    pci_id: PciId
    name: str
    driver: Range
    modules: Many[ModuleTypeName]
    source: str


class DriverTables(Written):
    branches: dict[Branch, BranchFacts]
    gpu_overrides: tuple[GpuOverride, ...]
