"""Which releases of a module to try for a version that is asked for, best first."""

from collections.abc import Iterable

from pipeline.formats.components import is_series
from pipeline.formats.versions import numbers_of, starts_with


def within(series: str, releases: Iterable[str]) -> list[str]:
    """Return the releases of a series, newest first."""
    own = [release for release in releases if starts_with(release, series)]
    return sorted(own, key=numbers_of, reverse=True)


def nearest(target: str, releases: Iterable[str]) -> list[str]:
    """Return releases by their distance from a series or a version. Later ones go first.

    Of another series than the target's, only its newest release counts.
    """
    ordered = sorted(set(releases) - {target}, key=numbers_of)
    series = numbers_of(target)[:2]
    own = [release for release in ordered if numbers_of(release)[:2] == series]
    if is_series(target):
        own.reverse()
    else:
        later = [release for release in own if numbers_of(release) > numbers_of(target)]
        # A proxy may serve a version that it does not list.
        own = [target, *later, *(release for release in reversed(own) if release not in later)]
    newest = {numbers_of(release)[:2]: release for release in ordered}
    return [
        *own,
        *(release for other, release in newest.items() if other > series),
        *(release for other, release in reversed(newest.items()) if other < series),
    ]
