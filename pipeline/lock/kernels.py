"""Chooses a kernel among those that an archive has."""

import re
from collections.abc import Iterable

from debian.debian_support import Version

from pipeline.errors import InputError
from pipeline.formats.matrix import OsRow
from pipeline.formats.versions import starts_with
from pipeline.project.model import METAL


def releases(packages: Iterable[str], flavor: str, arch: str) -> list[str]:
    """Return the kernels that have both an image and headers, as `uname -r`, newest first."""
    names = set(packages)
    # The kernel for metal is the one whose name has no flavor.
    suffix = f"-{arch}" if flavor == METAL else f"-{flavor}-{arch}"
    number = "[0-9][A-Za-z0-9.+~]*"
    image = re.compile(rf"linux-image-({number}(?:-{number})?{re.escape(suffix)})")
    complete = []
    for name in names:
        match = image.fullmatch(name)
        if match and f"linux-headers-{match[1]}" in names:
            complete.append(match[1])
    return sorted(complete, key=lambda release: Version(release.removesuffix(suffix)), reverse=True)


def choose(row: OsRow, available: list[str]) -> str:
    """Return the release that the row's `kernel` asks for. `available` is newest first."""
    if row.kernel == "newest":
        matches = available
    elif row.kernel == "previous":
        matches = available[1:]
    else:
        matches = [release for release in available if starts_with(release, row.kernel)]
    if not matches:
        raise InputError(
            f"OS version {row.version}: base {row.base} has no {row.kernel} kernel with headers",
            f"It has: {', '.join(available) or 'none'}.",
        )
    return matches[0]


def source_package(release: str, version: str) -> tuple[str, str]:
    """Return the name and the version of the package with the source of one kernel build."""
    series = ".".join(re.findall("[0-9]+", release)[:2])
    # Debian marks a rebuild from the same source with a suffix such as +b1.
    return f"linux-source-{series}", re.sub(r"\+b[0-9]+$", "", version)
