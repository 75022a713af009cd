"""Removes withdrawn pairs, and then whatever the manifest no longer names."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache

from pipeline.model import layout, oci, oci_store
from pipeline.model.errors import HostError, InputError, suggest
from pipeline.model.manifest import Image, Installer, Manifest, Pruned, Pruning
from pipeline.model.publish_settings import PublishSettings
from pipeline.model.targets import Target, built_targets, stock_kernels
from pipeline.publish.channels import withdrawals
from pipeline.publish.ledger import Ledger, now
from pipeline.remote import released_amis
from pipeline.remote.aws import Aws
from pipeline.remote.registry import Registry

_LEASE = timedelta(minutes=30)
_MARGIN = timedelta(minutes=10)
# Only what gpubake could have written, whole or in part.
_OURS = re.compile(
    r".*(/\.?[0-9a-f]{64}|-[0-9a-f]{16}\.(raw\.zst|cdx\.json|intoto\.json))(\.\w{8}\.partial)?"
)


def reason_to_keep(target: Target, settings: PublishSettings, moment: datetime) -> str | None:
    if not (withdrawal := target.pair.withdrawal):
        return f"in channel {target.pair.channel}"
    if pin := next((pin for pin in settings.keep if target.answers_to(pin)), None):
        return f"pinned by {pin}"
    if moment - withdrawal.time < timedelta(days=settings.older_than):
        return f"withdrawn less than {settings.older_than} days ago"
    return None


def without(manifest: Manifest, doomed: Sequence[Target], until: datetime) -> Manifest:
    """The manifest less these pairs and what only they need, with the list of what to delete."""
    gone = {target.ids for target in doomed}
    pairs = tuple(pair for pair in manifest.pairs if pair.ids not in gone)
    needed = {name for pair in pairs for name in (pair.image, pair.installer)}
    images = tuple(image for image in manifest.images if image.id in needed)
    installers = tuple(entry for entry in manifest.installers if entry.id in needed)
    artifacts: list[Image | Installer] = [*manifest.images, *manifest.installers]
    kernels, kept = (stock_kernels(manifest.name, each) for each in (manifest.pairs, pairs))

    left = manifest.pruning or Pruning(until=until, installers=(), amis=())
    digests = {*left.installers, *(installer.digest for installer in manifest.installers)}
    amis = {*left.amis, *(entry for image in manifest.images for entry in image.amis.items())}
    return manifest.model_copy(
        update={
            "pairs": pairs,
            "images": images,
            "installers": installers,
            "drivers": tuple(
                d for d in manifest.drivers if any(i.driver == d.version for i in installers)
            ),
            "pruned": (
                *manifest.pruned,
                *(Pruned(id=a.id, digest=a.digest) for a in artifacts if a.id not in needed),
                *(
                    Pruned(id=n, digest=p.kernel_digest)
                    for n, p in kernels.items()
                    if n not in kept
                ),
            ),
            "pruned_pairs": (*manifest.pruned_pairs, *withdrawals(doomed)),
            "pruning": Pruning(
                until=until,
                installers=tuple(sorted(digests - {i.digest for i in installers})),
                amis=tuple(sorted(amis - {entry for i in images for entry in i.amis.items()})),
            ),
        }
    )


class Prune:
    """Two revisions enclose the deleting. The first makes every publisher under way start again,
    so that none relies on a file that it saw before."""

    def __init__(self, ledger: Ledger, settings: PublishSettings) -> None:
        self._ledger, self._settings = ledger, settings
        self._store, self._courier = ledger.store, ledger.courier
        self._cloud = cache(Aws)
        self.verdicts: list[tuple[Target, str | None]] = []

    def run(self) -> Manifest:
        begun = self._ledger.change(self._begin, despite_pruning=True)
        if not (pruning := begun.pruning):
            return begun
        token = self._store.versioned(layout.POINTER).token
        _, current = self._ledger.read()

        def may_delete(subject: str, place: str, size: int | None = None) -> bool:
            if not self._courier.does("delete", subject, place, size):
                return False
            is_ours = current and current.manifest.serial == begun.serial
            if not is_ours or self._store.versioned(layout.POINTER).token != token:
                raise HostError("the manifest has changed meanwhile", "Run `prune --apply` again.")
            if now() > pruning.until - _MARGIN:
                raise HostError("pruning has had its time", "Run it again to go on.")
            return True

        self._drop_tags(begun)
        self._drop_from_registry(begun, pruning, may_delete)
        for region, ami in pruning.amis:
            if may_delete(ami, region):
                released_amis.remove(self._cloud(region), ami)
        for path, size in self._unnamed(begun).items():
            if may_delete(path, self._store.location, size):
                self._store.delete(path)
        if self._courier.dry_run:
            return begun

        def end(manifest: Manifest) -> Manifest:
            is_ours = manifest.serial == begun.serial
            return manifest.model_copy(update={"pruning": None}) if is_ours else manifest

        return self._ledger.change(end, despite_pruning=True)

    def _begin(self, manifest: Manifest) -> Manifest:
        targets = built_targets(manifest)
        for pin in self._settings.keep:
            if not any(target.answers_to(pin) for target in targets):
                known = (name for t in targets for name in (t.pair.os_version, t.installer.version))
                raise InputError(f"--keep {pin} names nothing published", suggest(pin, known))
        self.verdicts = [
            (target, reason_to_keep(target, self._settings, now()) or self._use_of(target.image))
            for target in targets
        ]
        doomed = [target for target, reason in self.verdicts if not reason]
        if doomed or manifest.pruning or self._unnamed(manifest):
            return without(manifest, doomed, now() + _LEASE)
        return manifest

    def _use_of(self, image: Image | None) -> str | None:
        for region, ami in image.amis.items() if image else ():
            if count := released_amis.instances_on(self._cloud(region), ami):
                return f"{count} instances in {region} use {ami}"
        return None

    def _unnamed(self, manifest: Manifest) -> dict[str, int]:
        artifacts: list[Image | Installer] = [*manifest.images, *manifest.installers]
        named = {file.file for artifact in artifacts for file in layout.files_of(artifact)}
        return {
            path: size
            for folder in layout.ARTIFACT_FOLDERS
            for path, size in self._store.sizes(folder).items()
            if path not in named and _OURS.fullmatch(path)
        }

    def _drop_tags(self, manifest: Manifest) -> None:
        seen = self._store.versioned(layout.INDEX)
        tags = oci_store.tags_in(self._store.name_of(layout.INDEX), seen.content)
        named = {file.sha256 for i in manifest.installers for file in (i.blobs[0], i.signature[0])}
        kept = {tag: blob for tag, blob in tags.items() if blob.sha256 in named}
        if kept != tags and self._courier.does("write", layout.INDEX, self._store.location):
            self._store.swap(layout.INDEX, seen, oci.layout_index(kept).encode())

    def _drop_from_registry(
        self, manifest: Manifest, pruning: Pruning, may_delete: Callable[[str, str], bool]
    ) -> None:
        if not (reader := self._ledger.registry(manifest)):
            return
        registry = Registry(reader.repository, "pull,push,delete")
        for digest in pruning.installers:
            if may_delete(digest, registry.location):
                if not registry.delete_manifest(digest):
                    self._courier.progress.note(
                        f"note: {registry.location} does not delete for this user; "
                        f"{digest} is left there"
                    )
                elif signature := registry.digest_of(oci_store.signature_tag(digest)):
                    registry.delete_manifest(signature)
