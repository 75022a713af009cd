"""Which releases of a module to try for a version that is asked for, best first."""

from collections.abc import Iterable

from pipeline.formats.versions import numbers_of, starts_with


def within(series: str, releases: Iterable[str]) -> list[str]:
    """Return the releases of a series, newest first."""
    own = [release for release in releases if starts_with(release, series)]
    return sorted(own, key=numbers_of, reverse=True)


def nearest(target: str, releases: Iterable[str]) -> list[str]:
    """Return the releases of the target's series, newest first, and then those of other series.

    A later patch release than the target is preferred, as it may hold a security fix. Of another
    series only the newest release counts, and later series go before earlier ones.
    """
    ordered = sorted(set(releases), key=numbers_of)
    series = numbers_of(target)[:2]
    newest = {numbers_of(release)[:2]: release for release in ordered}
    return [
        *(release for release in reversed(ordered) if numbers_of(release)[:2] == series),
        *(release for other, release in newest.items() if other > series),
        *(release for other, release in reversed(newest.items()) if other < series),
    ]
