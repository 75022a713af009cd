"""Chooses a kernel among those that an archive has."""

from collections.abc import Iterable

from debian.debian_support import Version

from pipeline.model.errors import InputError
from pipeline.model.matrix import OsRow
from pipeline.model.versions import numbers_of, starts_with


def releases(packages: Iterable[str], flavor: str, arch: str) -> list[str]:
    """The kernels, as `uname -r`, that have both an image and headers. Newest first."""
    names, suffix = set(packages), f"-{flavor}-{arch}"
    images = (name.removeprefix("linux-image-") for name in names if name.endswith(suffix))
    found = [r for r in images if numbers_of(r) and f"linux-headers-{r}" in names]
    return sorted(found, key=lambda release: Version(release.removesuffix(suffix)), reverse=True)


def choose(row: OsRow, available: list[str]) -> str:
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
