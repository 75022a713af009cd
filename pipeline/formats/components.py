"""images/components.yaml: the programs that come from outside apt, and how each is compiled."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pipeline.formats.kubernetes import parse_minor, without_v
from pipeline.formats.user_file.fields import (
    Many,
    Name,
    Package,
    TextOrNumber,
    UserFileModel,
    matching,
)
from pipeline.formats.versions import numbers_of

# The two builds whose versions come from the matrix keys of the same names.
CONTAINERD = "containerd"
KUBERNETES = "kubernetes"
# The build that no image gets. It is locked for each flavor with a kubelet.
CONTROL_PLANE = "control-plane"
KUBELET = "kubelet"
# As the value of `containerd`: the base's own package.
FROM_BASE = "base"

_NUMBER = r"(0|[1-9][0-9]{0,3})"
_SERIES = rf"{_NUMBER}(\.{_NUMBER})?"
_SERIES_OR_RELEASE = rf"{_NUMBER}\.{_NUMBER}(\.{_NUMBER})?"


def is_series(version: str) -> bool:
    """Whether a version is only the start of one, as 2.3 is."""
    return re.fullmatch(_SERIES, version) is not None


def series_of(version: str) -> str:
    """Return 2.3 for 2.3.9."""
    return ".".join(version.split(".")[:2])


def _check_containerd(version: str) -> str:
    if version != FROM_BASE and numbers_of(version)[0] != 2:
        raise ValueError(
            f"gpubake compiles containerd 2.x, not {version}; write 2.3, or `{FROM_BASE}` for the "
            "base's own package"
        )
    return version


def _check_kubernetes(version: str) -> str:
    parse_minor(version)
    return version


ContainerdVersion = Annotated[
    str,
    matching(
        rf"{FROM_BASE}|{_SERIES_OR_RELEASE}",
        f"a series of containerd (2.3), a version (2.3.9) or `{FROM_BASE}`",
        without_v,
    ),
    AfterValidator(_check_containerd),
    TextOrNumber,
]
KubernetesVersion = Annotated[
    str,
    matching(
        _SERIES_OR_RELEASE,
        "a minor version of Kubernetes (1.36) or a full one (1.36.8)",
        without_v,
    ),
    AfterValidator(_check_kubernetes),
    TextOrNumber,
]
ComponentVersion = Annotated[
    str,
    matching(
        rf"{_SERIES}|{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-[0-9a-z][0-9a-z.-]{{0,60}})?",
        "a series (1.5) or a version of a Go module (1.5.3, 0.0.0-20240229193347-cfab22a10647)",
        without_v,
    ),
    TextOrNumber,
]


class Follows(UserFileModel):
    """How a build's version depends on that of another build, its leader."""

    build: Name
    match: Literal["version", "series", "file"] = Field(
        description="`version`: the leader's very version. `series`: the leader's series, or the "
        "nearest. `file`: the series that a file of the leader's module names, or the nearest."
    )
    file: str = ""


class Build(UserFileModel):
    """One compile of one Go module."""

    module: str
    version: ComponentVersion | None = Field(None, description="Unless the matrix names another.")
    follows: Follows | None = None
    programs: Many[str] = Field(description="The folders of the main packages, within the module.")
    c_programs: Many[str] = Field((), description="C files, each of which is a static program.")
    tags: Many[str] = Field((), description="Go's build tags.")
    extra_tags: dict[str, Many[str]] = Field({}, description="More tags for single programs.")
    cgo: bool = Field(False, description="Without it, the programs are static.")
    packages: Many[Package] = Field((), description="What the compile needs beside Go and gcc.")
    stamps: Many[str] = Field(
        (), description="The linker's -X settings. They may use $version, $major and $minor."
    )
    optimise: bool = True

    @property
    def targets(self) -> list[str]:
        """Each Go program as `PACKAGE:TAG,TAG`, which is how the recipes take it."""
        return [
            f"{PurePosixPath(self.module, folder)}:"
            + ",".join((*self.tags, *self.extra_tags.get(folder, ())))
            for folder in self.programs
        ]

    @property
    def program_names(self) -> list[str]:
        """The file names of all the programs that the compile makes."""
        return [
            *(PurePosixPath(self.module, folder).name for folder in self.programs),
            *(PurePosixPath(file).stem for file in self.c_programs),
        ]


class Component(UserFileModel):
    """Programs of one build, and their place in an image."""

    build: Name
    programs: Many[str] = Field((), description="Their file names. Default: all of the build's.")
    to: str = Field(description="The folder that they go into.")
    container_image: str | None = Field(
        None, description="Ship the program as an OCI archive, PROGRAM.tar, of this image name."
    )


class ComponentTable(UserFileModel):
    """The whole file. A build comes after the one that it follows."""

    builds: dict[Name, Build]
    components: dict[Name, Component]

    def programs_of(self, name: str) -> list[str]:
        """Return the file names of a component's programs."""
        component = self.components[name]
        return list(component.programs or self.builds[component.build].program_names)

    def places_of(self, name: str) -> dict[str, str]:
        """Return the path in an image of each of a component's programs, by its file name."""
        component = self.components[name]
        suffix = ".tar" if component.container_image else ""
        return {program: f"{component.to}/{program}{suffix}" for program in self.programs_of(name)}

    def build_of(self, name: str) -> Build:
        return self.builds[self.components[name].build]

    def builds_of(self, components: Iterable[str]) -> set[str]:
        return {self.components[name].build for name in components}
