"""Retires and removes old pairs, and then deletes whatever the manifest no longer names."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from pipeline.clouds.aws.strays import Stray
from pipeline.errors import HostError, InputError, suggest
from pipeline.formats import oci
from pipeline.formats.built_pairs import BuiltPair, built_pairs, stock_kernels
from pipeline.formats.manifest import (
    CloudImage,
    Fallback,
    Image,
    Installer,
    Manifest,
    Pruned,
    Pruning,
    Withdrawal,
)
from pipeline.formats.settings.publish import PublishSettings
from pipeline.formats.vendors import IN_TREE
from pipeline.publish import retention
from pipeline.publish.amis.pruning import AmiPruner
from pipeline.publish.channels import version_names, withdrawals
from pipeline.publish.clock import now
from pipeline.publish.fallbacks.entries import without_fallbacks
from pipeline.publish.history import shrink_history
from pipeline.publish.manifest_writer import ManifestWriter
from pipeline.publish.other_clouds.entries import all_entries, entries_of
from pipeline.publish.other_clouds.pruning import CloudImagePruner, LeftImage
from pipeline.publish.transfer.uploader import tags_in_index
from pipeline.stores import layout
from pipeline.stores.base import FullError
from pipeline.stores.oci import documents
from pipeline.stores.oci.registry import Registry
from pipeline.text.plurals import count_of

# How long publishers wait for a prune, and how long before the end of that it stops deleting.
_LEASE = timedelta(minutes=30)
_LEASE_MARGIN = timedelta(minutes=10)
# How long a withdrawn pair stays, unless `--older-than` says otherwise.
_DEFAULT_DAYS = 30
# The names of files that gpubake could have written, whole or in part. No other is deleted.
_OWN_FILE_NAME = re.compile(
    r".*(/\.?[0-9a-f]{64}(\.json(\.zst)?)?"
    r"|-[0-9a-f]{16}\.(raw\.zst|cdx\.json|intoto\.json|notes\.json|notes\.md))"
    r"(\.\w{8}\.partial)?"
)

# Names a node for each pair of a manifest that one may be running, by the pair's ids.
RunningPairs = Callable[[Manifest], Mapping[tuple[str, str | None], str]]


def without_pairs(
    manifest: Manifest,
    removed: Sequence[BuiltPair],
    until: datetime,
    removed_fallbacks: Sequence[Fallback] = (),
) -> Manifest:
    """Return the manifest without these pairs and what only they need, marked `pruning`.

    It remembers the removed names, so that none is given to other bytes later.
    """
    removed_ids = {built.ids for built in removed}
    pairs = tuple(pair for pair in manifest.pairs if pair.ids not in removed_ids)
    needed = {name for pair in pairs for name in (pair.image, pair.installer)}
    images = tuple(image for image in manifest.images if image.id in needed)
    installers = tuple(installer for installer in manifest.installers if installer.id in needed)
    driver_versions = {installer.driver for installer in installers}
    driver_versions |= {pair.driver for pair in pairs if pair.driver == IN_TREE}

    pruned = list(manifest.pruned)
    artifacts: list[Image | Installer] = [*manifest.images, *manifest.installers]
    for artifact in artifacts:
        if artifact.id not in needed:
            pruned.append(Pruned(id=artifact.id, digest=artifact.digest))
    kept_kernels = stock_kernels(manifest.name, pairs)
    for name, pair in stock_kernels(manifest.name, manifest.pairs).items():
        if name not in kept_kernels:
            pruned.append(Pruned(id=name, digest=pair.kernel_digest))

    versions = {("os", pair.os_version) for pair in pairs if pair.channel}
    versions |= {("driver", installer.version) for installer in installers}
    notes = tuple(each for each in manifest.notes if (each.subject, each.version) in versions)

    after = manifest.model_copy(
        update={
            "pairs": pairs,
            "notes": notes,
            "images": images,
            "installers": installers,
            "drivers": tuple(each for each in manifest.drivers if each.version in driver_versions),
            "pruned": tuple(pruned),
            "pruned_pairs": (*manifest.pruned_pairs, *withdrawals(removed)),
        }
    )
    after = without_fallbacks(after, removed_fallbacks)
    mark = _pruning_mark(manifest, images, after.all_installers, until)
    return after.model_copy(update={"pruning": mark})


def _pruning_mark(
    before: Manifest,
    kept_images: Sequence[Image],
    kept_installers: Sequence[Installer],
    until: datetime,
) -> Pruning:
    """Return the mark, which lists what to delete from the registry and from the clouds.

    It takes over the list of a prune that did not finish.
    """
    digests = {installer.digest for installer in before.all_installers}
    amis = {entry for image in before.images for entry in image.amis.items()}
    if before.pruning:
        digests.update(before.pruning.installers)
        amis.update(before.pruning.amis)
    digests -= {installer.digest for installer in kept_installers}
    amis -= {entry for image in kept_images for entry in image.amis.items()}
    kept_ids = {entry.id for entry in entries_of(kept_images)}
    dropped = {entry.key: entry for entry in all_entries(before) if entry.id not in kept_ids}
    return Pruning(
        until=until,
        installers=tuple(sorted(digests)),
        amis=tuple(sorted(amis)),
        cloud_images=tuple(dropped.values()),
    )


class Prune:
    """Prunes in three steps: commit a manifest marked `pruning`, delete, and clear the mark.

    The first commit makes a concurrent `publish` start again, so that it cannot rely on a file
    or an AMI that it saw earlier and that is then deleted.
    """

    def __init__(
        self,
        writer: ManifestWriter,
        settings: PublishSettings,
        keep: int | None,
        running_pairs: RunningPairs,
    ) -> None:
        """`keep` is the matrix's `retention.keep`. `settings.keep` has the names to pin."""
        self._writer = writer
        self._settings = settings
        self._keep = keep
        self._store = writer.store
        self._uploader = writer.uploader
        self._running_pairs = running_pairs
        self._amis = AmiPruner(self._uploader, self._store)
        self._strays: list[Stray] = []
        self._cloud_images = CloudImagePruner(self._store, settings, self._uploader.progress)
        self._stray_uploads: list[CloudImage] = []
        self._until: datetime | None = None
        # Each pair, with the reason why it is kept, or None if it is removed.
        self.decisions: list[tuple[BuiltPair, str | None]] = []
        self.fallback_decisions: list[tuple[Fallback, str | None]] = []

    @property
    def left_images(self) -> Sequence[LeftImage]:
        """The cloud images of the removed pairs that the user must delete."""
        return self._cloud_images.left

    def run(self) -> Manifest:
        try:
            marked = self._update(self._mark)
        except FullError:
            marked = self._mark_on_a_full_disk()
        if marked.pruning:
            self._delete_artifacts(marked, marked.pruning)
        self._uploader.remove_leftovers(self._store)
        shrink_history(self._writer, marked, may_delete=bool(self._keep))
        if self._uploader.dry_run:
            return marked

        def clear_mark(manifest: Manifest) -> Manifest:
            if manifest.serial != marked.serial:
                return manifest  # Another run has written since, and the mark may be that run's.
            return manifest.model_copy(update={"pruning": None})

        return self._update(clear_mark)

    def _update(
        self, edit: Callable[[Manifest], Manifest], *, writes_derived: bool = True
    ) -> Manifest:
        return self._writer.update(
            edit, adds_files=False, uses_reserve=True, writes_derived=writes_derived
        )

    def _mark_on_a_full_disk(self) -> Manifest:
        """Delete derived files to make room for the manifest. The last step writes them again."""
        derived = [layout.REPORT, layout.SCHEMA, layout.UNSIGNED_MANIFEST]
        for path in [*self._store.leftovers(), *derived]:
            self._store.delete(path)
        try:
            return self._update(self._mark, writes_derived=False)
        except FullError:
            # That was not enough. An update that changes nothing puts the derived files back.
            with suppress(FullError):
                self._update(lambda manifest: manifest)
            raise

    def _mark(self, before: Manifest) -> Manifest:
        """Decide on each pair, and return the manifest for the first commit."""
        if before.pruning and before.pruning.until == self._until:
            return before  # This run has committed it already, and then found the disk full.
        self._check_pins(built_pairs(before), before.fallbacks)
        manifest = before
        overdue = set[str]()
        if self._keep:
            manifest = retention.retire(before, self._keep, self._settings.keep, now())
            manifest = retention.with_short_history(manifest)
            # What this run retires stays for now, so that people and nodes see that it is retired.
            overdue = retention.long_retired(manifest, self._keep) & before.retired_os_versions
        nodes = self._running_pairs(manifest)
        self.decisions = [
            (built, self._reason_to_keep(built, overdue) or self._describe_use(built, nodes))
            for built in built_pairs(manifest)
        ]
        removed = [built for built, reason in self.decisions if not reason]
        self.fallback_decisions = [
            (each, self._reason_to_keep_fallback(each, nodes)) for each in manifest.fallbacks
        ]
        fallbacks = [each for each, reason in self.fallback_decisions if not reason]
        self._strays = self._amis.strays_to_remove(manifest, self._settings.ami_region)
        self._stray_uploads = self._cloud_images.strays(manifest, now())
        has_strays = self._strays or self._stray_uploads
        if removed or fallbacks or has_strays or manifest.pruning or self._unnamed_files(manifest):
            # Only now, since EC2 may have taken many minutes over its reports.
            self._until = now() + _LEASE
            after = without_pairs(manifest, removed, self._until, fallbacks)
            return retention.without_retired_gaps(after)
        return manifest

    def _check_pins(self, pairs: Sequence[BuiltPair], fallbacks: Sequence[Fallback]) -> None:
        published: list[BuiltPair | Fallback] = [*pairs, *fallbacks]
        for pin in self._settings.keep:
            if not any(each.is_named_by(pin) for each in published):
                raise InputError(
                    f"--keep {pin} names nothing published", suggest(pin, version_names(pairs))
                )

    def _reason_to_keep(self, built: BuiltPair, overdue: Container[str]) -> str | None:
        """Return why the pair stays, if it does. `overdue` OS versions were retired long ago."""
        withdrawal = built.pair.withdrawal
        if not withdrawal or built.pair.has_unknown_channel:
            return f"in channel {built.pair.channel}"
        if pin := self._describe_pin(built):
            return pin
        is_overdue = withdrawal.is_retirement and built.pair.os_version in overdue
        if is_overdue and self._settings.older_than is None:
            return None
        return self._describe_if_recent(withdrawal)

    def _reason_to_keep_fallback(
        self, fallback: Fallback, nodes: Mapping[tuple[str, str | None], str]
    ) -> str | None:
        """Return why it stays, if it does. `retention` goes by OS versions, and never ends one."""
        if not fallback.withdrawal:
            return "in service"
        if reason := self._describe_pin(fallback) or self._describe_if_recent(fallback.withdrawal):
            return reason
        node = nodes.get(fallback.ids)
        return f"{node} may run it" if node else None

    def _describe_pin(self, entry: BuiltPair | Fallback) -> str | None:
        pins = filter(entry.is_named_by, self._settings.keep)
        return next((f"pinned by {pin}" for pin in pins), None)

    def _describe_if_recent(self, withdrawal: Withdrawal) -> str | None:
        days = _DEFAULT_DAYS if self._settings.older_than is None else self._settings.older_than
        if now() - withdrawal.time >= timedelta(days=days):
            return None
        how = "retired" if withdrawal.is_retirement else "withdrawn"
        return f"{how} less than {count_of(days, 'day')} ago"

    def _describe_use(
        self, built: BuiltPair, nodes: Mapping[tuple[str, str | None], str]
    ) -> str | None:
        """Return who may still need a withdrawn pair, if anybody may."""
        if node := nodes.get(built.ids):
            return f"{node} may run it"
        assert built.pair.withdrawal, "a pair in service is kept"
        if not built.image:
            return None
        reason = self._amis.reason_to_keep(built.image, built.pair.withdrawal.time)
        return reason or self._cloud_images.reason_to_keep(built.image)

    def _delete_artifacts(self, marked: Manifest, pruning: Pruning) -> None:
        stamp = self._store.stamp(layout.SIGNED_MANIFEST)
        _, current = self._writer.read()

        def delete(subject: str, place: str, size: int | None, act: Callable[[], object]) -> None:
            """Call `act`, after checking that this run still holds the lease."""
            self._uploader.record("delete", subject, place, size)
            if self._uploader.dry_run:
                return
            is_ours = current and current.manifest.serial == marked.serial
            if not is_ours or self._store.stamp(layout.SIGNED_MANIFEST) != stamp:
                raise HostError("the manifest has changed meanwhile", "Run `prune --apply` again.")
            if now() > pruning.until - _LEASE_MARGIN:
                raise HostError(
                    "pruning has stopped, since publishers will soon stop waiting for it",
                    "Run `prune --apply` again to delete the rest.",
                )
            act()

        # The files go first, since on a full disk the index needs their room.
        for path, size in self._unnamed_files(marked).items():
            delete(path, self._store.location, size, partial(self._store.delete, path))
        self._drop_tags(marked)
        if pusher := self._writer.registry(marked):
            registry = Registry(pusher.repository, "pull,push,delete")
            for digest in pruning.installers:
                act = partial(self._delete_from_registry, registry, digest)
                delete(digest, registry.location, None, act)
        for region, ami in pruning.amis:
            delete(ami, region, None, partial(self._amis.remove, region, ami))
        for stray in self._strays:
            delete(stray.id, stray.region, None, partial(self._amis.remove_stray, stray))
        for entry in (*pruning.cloud_images, *self._stray_uploads):
            if entry.origin == "uploaded":
                delete(entry.id, entry.place, None, partial(self._cloud_images.remove, entry))
            else:
                self._cloud_images.leave(entry)

    def _unnamed_files(self, manifest: Manifest) -> dict[str, int]:
        """Return the size of each of gpubake's artifact files that the manifest does not name."""
        named = layout.files_named_by(manifest)
        return {
            path: size
            for folder in layout.HASHED_FOLDERS
            for path, size in self._store.sizes(folder).items()
            if path not in named and _OWN_FILE_NAME.fullmatch(path)
        }

    def _drop_tags(self, manifest: Manifest) -> None:
        """Remove from the store's index the tags of installers that the manifest has dropped."""
        seen = self._store.read_versioned(layout.INDEX)
        tags = tags_in_index(seen.content)
        named = set()
        for installer in manifest.all_installers:
            named.add(installer.blobs[0].sha256)
            named.add(installer.signature[0].sha256)
        kept = {tag: blob for tag, blob in tags.items() if blob.sha256 in named}
        if kept == tags:
            return
        self._uploader.record("write", layout.INDEX, self._store.location)
        if not self._uploader.dry_run:
            self._store.swap(layout.INDEX, seen, oci.layout_index(kept).encode())

    def _delete_from_registry(self, registry: Registry, digest: str) -> None:
        """Delete an installer, and then its signature."""
        if not registry.delete_manifest(digest):
            self._uploader.progress.note(
                f"note: {registry.location} does not delete for this user; {digest} is left there"
            )
        elif signature := registry.digest_of(documents.signature_tag(digest)):
            registry.delete_manifest(signature)
