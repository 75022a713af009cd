"""Edits the `fallbacks` of a manifest."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from pipeline.formats.manifest import Fallback, Ground, Manifest, Pruned, WithdrawnFallback
from pipeline.publish.withdrawal_reasons import with_ground


def with_fallbacks(manifest: Manifest, changed: Iterable[Fallback]) -> Manifest:
    """Return the manifest with these entries, in place of any with the same tags."""
    by_tag = {each.tag: each for each in (*manifest.fallbacks, *changed)}
    return manifest.model_copy(update={"fallbacks": tuple(by_tag[tag] for tag in sorted(by_tag))})


def withdraw_fallbacks(
    manifest: Manifest,
    chosen: Sequence[Fallback],
    reason: str,
    successor: str | None,
    now: datetime,
) -> Manifest:
    ground = Ground(reason=reason, successor=successor, time=now, covers=("driver",))
    changed = (
        each.model_copy(update={"withdrawal": with_ground(each.withdrawal, ground)})
        for each in chosen
    )
    return with_fallbacks(manifest, changed)


def restore_fallbacks(manifest: Manifest, chosen: Sequence[Fallback]) -> Manifest:
    return with_fallbacks(
        manifest, (each.model_copy(update={"withdrawal": None}) for each in chosen)
    )


def without_fallbacks(manifest: Manifest, removed: Sequence[Fallback]) -> Manifest:
    """Return the manifest without these withdrawn entries. It remembers their names and why."""
    tags = {each.tag for each in removed}
    names = (Pruned(id=each.id, digest=each.digest) for each in removed)
    withdrawn = (
        WithdrawnFallback(tag=each.tag, installer_version=each.version, withdrawal=each.withdrawal)
        for each in removed
    )
    return manifest.model_copy(
        update={
            "fallbacks": tuple(each for each in manifest.fallbacks if each.tag not in tags),
            "pruned": (*manifest.pruned, *names),
            "pruned_fallbacks": (*manifest.pruned_fallbacks, *withdrawn),
        }
    )


def lost_fallback_withdrawals(old: Manifest, new: Manifest) -> list[tuple[Fallback, str]]:
    """Return what `new` has in service against a withdrawal in `old`, with the reason."""
    withdrawn = old.withdrawn_drivers
    in_service_before = {each.tag for each in old.fallbacks if not each.withdrawal}
    return [
        (each, withdrawn[each.version].reason)
        for each in new.fallbacks
        if not each.withdrawal and each.version in withdrawn and each.tag not in in_service_before
    ]
