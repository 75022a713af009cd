"""Release notes: the changes of each OS version and driver since the one before it."""

from collections.abc import Iterator

from pipeline.diff.versions import BuiltVersion, version_before, versions_of
from pipeline.formats.manifest import Manifest, Subject
from pipeline.stores.base import Store

_SUBJECTS: tuple[Subject, ...] = ("os", "driver")


def successions(manifest: Manifest, store: Store) -> Iterator[tuple[BuiltVersion, BuiltVersion]]:
    """Yield the old and the new version of each release's notes, for `compare`. It reads no file.

    The first OS version and the first driver follow nothing, and so have no notes. Nor has a driver
    with only a fallback installer, since a store keeps notes for as long as it has their pairs.
    """
    for subject in _SUBJECTS:
        versions = [each for each in versions_of(manifest, store, subject) if each.has_pairs]
        for new in versions:
            if old := version_before(new, versions):
                yield old, new
