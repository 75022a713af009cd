"""What a feature's info.yaml takes from elsewhere: downloads, images, repositories and modules."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from pipeline.errors import InputError
from pipeline.formats.catalog import VERSION, AptRepository, AptWord, Fingerprint, Suite
from pipeline.formats.lock import FILE_PATH
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.user_file.fields import (
    Many,
    NotEmpty,
    Url,
    UserFileModel,
    debian_arch_name,
    matching,
    to_lower_case,
)
from pipeline.formats.versions import suite_of
from pipeline.text.plain import trim

Format = Literal["file", "tar", "zip", "deb"]

# The key of a hash that holds for every architecture.
_ANY_ARCH = "any"
_VARIABLE = re.compile(r"\$(?:(arch|version)|\{(arch|version)\})")
_FORMAT_BY_SUFFIX: dict[str, Format] = {
    r"\.deb": "deb",
    r"\.zip": "zip",
    r"\.tar(\.(gz|xz|bz2|zst))?|\.t(gz|xz|bz2?|zst)": "tar",
}
# The build empties these folders, or a node mounts something over them.
_NOT_KEPT = ("/dev", "/proc", "/run", "/sys", "/tmp", "/var/lock", "/var/run", "/var/tmp")
_DOCKER_HUB = "docker.io"
_IMAGE = re.compile(r"(?P<name>[^@\s]+?)(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>.*))?", re.A)
# How the name of a registry's archive starts.
REGISTRY_PREFIX = "oci-"
# Where a kernel module's download is unpacked for its compile.
_MODULE_SOURCE = "/source"


def _parse_sha256(value: object) -> str:
    text = trim(str(value)).lower().removeprefix("sha256:")
    if not re.fullmatch("[0-9a-f]{64}", text):
        raise ValueError(f"{value!r:.80} is not a SHA-256 of 64 hexadecimal digits")
    return text


def _parse_hashes(value: object) -> dict[str, str]:
    """Return a download's hashes by architecture. A lone hash holds for all."""
    if not isinstance(value, dict):
        return {_ANY_ARCH: _parse_sha256(value)}
    given: dict[str, object] = value
    hashes = {debian_arch_name(arch): _parse_sha256(text) for arch, text in given.items()}
    if len(hashes) < len(value):
        raise ValueError("it names one architecture twice")
    return hashes


def _check_url(url: str) -> str:
    """Refuse an address that cannot be split into an archive and a path within it."""
    host, _, path = url.partition("://")[2].partition("/")
    if "?" in url:
        raise ValueError("it has a query; give the address of the file itself, which ends at `?`")
    if not path or url.endswith("/"):
        raise ValueError("it names no file")
    if "$" in _VARIABLE.sub("", path) or "$" in host.rpartition("@")[2]:
        raise ValueError("only `$arch` and `$version` are filled in, and only in the path")
    return url


def _check_destination(path: str) -> str:
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if not path.startswith("/") or ".." in parts:
        raise ValueError(f"{path!r:.80} is not a path from the image's root, such as /opt/agent")
    plain = PurePosixPath("/", *parts)
    if lost := next(filter(plain.is_relative_to, _NOT_KEPT), None):
        raise ValueError(f"a node keeps nothing that the image has in {lost}")
    return f"{plain}/" if parts and path.endswith("/") else str(plain)


_InputName = Annotated[
    str,
    matching(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", "a name: up to 40 letters, digits and dashes"),
]


class Download(UserFileModel):
    """A file, an archive or a Debian package that comes from an address, with its hash."""

    name: _InputName
    version: Annotated[str, matching(r"[A-Za-z0-9][\w.+~-]{0,63}", "a version", tidy=str)]
    url: Annotated[
        str,
        matching(r"https?://[^\s#]+", "an http or https address", tidy=str),
        AfterValidator(_check_url),
    ]
    sha256: Annotated[dict[str, str], PlainValidator(_parse_hashes)]
    to: (
        Annotated[
            str,
            matching(r"[\w@%+=:,. /-]+", "a plain path", tidy=str),
            AfterValidator(_check_destination),
        ]
        | None
    ) = None
    format: Annotated[Format, BeforeValidator(to_lower_case)] | None = None
    # How many leading folders to drop from each name in an archive.
    strip: int = Field(0, ge=0, le=100)

    @model_validator(mode="after")
    def _check_keys_fit_together(self) -> "Download":
        if self.kind == "deb" and self.to:
            raise ValueError(f"{self.name} is a package, which places its own files; remove `to`")
        if self.kind != "deb" and not self.to:
            raise ValueError(f"{self.name} needs `to`, its place in the image")
        if self.strip and self.kind not in ("tar", "zip"):
            raise ValueError(f"{self.name} has `strip`, and is no archive; set its `format`")
        if not re.fullmatch(FILE_PATH, self.path_for("arch"), re.ASCII):
            raise ValueError(f"the address of {self.name} ends in a name that a lock cannot hold")
        return self

    @property
    def kind(self) -> Format:
        """`format`, or else the format that the end of the address stands for."""
        for suffix, kind in _FORMAT_BY_SUFFIX.items():
            if re.search(f"({suffix})$", self.url, re.I):
                return self.format or kind
        return self.format or "file"

    @property
    def folder_url(self) -> str:
        """The start of the address, as far as it is the same for each version and architecture."""
        return _VARIABLE.split(self.url)[0].rpartition("/")[0]

    def path_for(self, arch: str) -> str:
        """Return the file's path below `folder_url`."""
        values = {"arch": arch, "version": self.version}
        path = self.url.removeprefix(f"{self.folder_url}/")
        return unquote(_VARIABLE.sub(lambda match: values[match[1] or match[2]], path))

    def sha256_for(self, arch: str) -> str | None:
        return self.sha256.get(arch) or self.sha256.get(_ANY_ARCH)

    def destination_for(self, arch: str) -> PurePosixPath:
        """Return the folder for an archive, or the file's own path."""
        assert self.to, "only a package has none"
        if self.kind == "file" and self.to.endswith("/"):
            return PurePosixPath(self.to, PurePosixPath(self.path_for(arch)).name)
        return PurePosixPath(self.to)


@dataclass(frozen=True)
class ContainerImage:
    """A container image, by its digest. The tag is only a further name for it on the node."""

    repository: OciRepository
    tag: str | None
    digest: str

    @classmethod
    def parse(cls, value: object) -> "ContainerImage":
        """Read a reference as a pod's `image` has it, and complete it as containerd does."""
        match = _IMAGE.fullmatch(trim(value)) if isinstance(value, str) else None
        if not match or "://" in match["name"]:
            raise ValueError(
                "write an image as a pod names it, such as registry.example/pause@sha256:DIGEST"
            )
        if not (match["digest"] or "").lower().startswith("sha256:"):
            raise ValueError(
                f"{value!r:.80} has no digest, and a tag can move; end it with @sha256:DIGEST"
            )
        try:
            repository = OciRepository.parse(_with_registry(match["name"].lower()))
        except InputError as error:
            raise ValueError(error.message) from None
        return cls(repository, match["tag"], f"sha256:{_parse_sha256(match['digest'])}")

    def __str__(self) -> str:
        return f"{self.repository.reference}@{self.digest}"

    @property
    def names(self) -> list[str]:
        """The names by which a pod can ask for it."""
        return [str(self), f"{self.repository.reference}:{self.tag}"] if self.tag else [str(self)]

    @property
    def archive(self) -> str:
        """The name of the archive that stands for its registry, such as oci-ghcr.io."""
        return REGISTRY_PREFIX + re.sub(r"[^a-z0-9.]+", "-", self.repository.host).strip("-")


def _with_registry(name: str) -> str:
    """Return a repository's full name: docker.io/library/busybox for busybox."""
    host, slash, path = name.partition("/")
    if not slash or not (re.search("[.:]", host) or host == "localhost"):
        host, path = _DOCKER_HUB, name
    if host in (_DOCKER_HUB, f"index.{_DOCKER_HUB}"):
        return f"{_DOCKER_HUB}/{path}" if "/" in path else f"{_DOCKER_HUB}/library/{path}"
    return name


PreloadedImage = Annotated[ContainerImage, PlainValidator(ContainerImage.parse)]


class RepositoryKeys(UserFileModel):
    """The keys that may sign a feature's repository, and where they are."""

    fingerprints: Annotated[Many[Fingerprint], NotEmpty]
    url: Url | None = None
    file: (
        Annotated[str, matching(r"\w[\w.+-]*", "the name of a file beside info.yaml", tidy=str)]
        | None
    ) = None

    @model_validator(mode="after")
    def _check_one_origin(self) -> "RepositoryKeys":
        if (self.url is None) == (self.file is None):
            raise ValueError("give either `url` or `file`")
        return self


class FeatureRepository(UserFileModel):
    """An apt repository that a feature adds to those of the base."""

    name: _InputName
    url: Url
    suite: Suite
    components: Annotated[Many[AptWord], NotEmpty] = ("main",)
    keys: RepositoryKeys
    check_valid_until: bool = True

    def in_archive(self, archive: str, os_version: str) -> AptRepository:
        fields = self.model_dump(include={"components", "check_valid_until"})
        fields["suite"] = self.suite.replace(VERSION, suite_of(os_version))
        # The archive's name is made by gpubake, and may be longer than one that a user gives.
        return AptRepository.model_construct(archive=archive, **fields)


_ModuleName = Annotated[
    str,
    BeforeValidator(lambda value: re.sub(r"\.ko$", "", value) if isinstance(value, str) else value),
    matching(r"[A-Za-z0-9]([\w-]{0,38}[A-Za-z0-9])?", "a kernel module's name", tidy=str),
]
_Folder = Annotated[
    str,
    matching(
        r"\w[\w.+-]*(/\w[\w.+-]*)*",
        "a relative path to a folder, such as src/driver",
        tidy=lambda path: path.removeprefix("./").rstrip("/"),
    ),
]
_MakeVariable = Annotated[
    str, matching(r"[A-Za-z_][\w-]*=[ -~]*", "a variable for make, such as CONFIG_X=m", tidy=str)
]


class ModuleBuild(UserFileModel):
    """One compile of kernel modules against the image's kernel."""

    name: _ModuleName
    # The source is a folder of the kernel's own source, or an archive, or `files` alone.
    kernel_source: _Folder | None = None
    download: Download | None = None
    # The folder of the download that has the Kbuild file or the Makefile.
    folder: _Folder | None = None
    # A folder of the feature. Its files are copied over the source.
    files: _Folder | None = None
    make: Many[_MakeVariable] = ()
    # The modules to take from the compile. Default: the one called `name`.
    modules: Annotated[Many[_ModuleName], NotEmpty] | None = None
    # Whether they link to the GPU driver, and so cannot be loaded before it.
    needs_driver: bool = False

    @model_validator(mode="before")
    @classmethod
    def _complete_download(cls, data: Any) -> Any:
        """Give the download the two keys that the user need not write."""
        if not isinstance(data, dict) or not isinstance(data.get("download"), dict):
            return data
        if "to" in data["download"]:
            raise ValueError("a module's source does not go into the image; remove `to`")
        name = str(data.get("name", "module")).removesuffix(".ko").replace("_", "-")
        return data | {"download": {"name": name, "to": _MODULE_SOURCE, **data["download"]}}

    @model_validator(mode="after")
    def _check_has_one_source(self) -> "ModuleBuild":
        if self.kernel_source and self.download:
            raise ValueError(f"{self.name} has both `kernel_source` and `download`; remove one")
        if not (self.kernel_source or self.download or self.files):
            raise ValueError(f"{self.name} needs a source: `kernel_source`, `download` or `files`")
        if self.folder and not self.download:
            raise ValueError(f"`folder` is a folder of a `download`, and {self.name} has none")
        if self.download and self.download.kind not in ("tar", "zip"):
            raise ValueError(f"the download of {self.name} is no archive; set its `format`")
        return self

    @property
    def module_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.modules or (self.name,)))


@dataclass(frozen=True)
class FeatureInputs:
    """All that one feature takes from elsewhere."""

    # Those of the kernel modules come last.
    downloads: tuple[Download, ...] = ()
    preload: tuple[ContainerImage, ...] = ()
    repositories: tuple[FeatureRepository, ...] = ()
    # The base's packages that may give way to those of the repositories and downloads.
    replaces: tuple[str, ...] = ()
    kernel_modules: tuple[ModuleBuild, ...] = ()

    @property
    def debs(self) -> list[Download]:
        """The downloads that are Debian packages. They are installed with the image's others."""
        return [download for download in self.downloads if download.kind == "deb"]

    @property
    def files(self) -> list[Download]:
        """The other downloads that go into the image."""
        sources = [module.download for module in self.kernel_modules]
        return [each for each in self.downloads if each.kind != "deb" and each not in sources]


def feature_archive(feature: str, name: str) -> str:
    """Return the name of the archive of a feature's download or repository, such as acme.agent."""
    return f"{feature.lower().lstrip('_')}.{name}"
