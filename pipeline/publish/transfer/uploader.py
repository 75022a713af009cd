"""Sends a store or a registry what it lacks, and checks that it has arrived."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pipeline.errors import BuildError, HostError, InputError
from pipeline.formats import oci
from pipeline.formats.digests import Blob, sha256_of_bytes
from pipeline.formats.manifest import File, Installer
from pipeline.host import interrupt
from pipeline.host.progress import Progress, transfer
from pipeline.publish.transfer.blob_source import BlobSource
from pipeline.stores import layout
from pipeline.stores.base import Advance, ConflictError, WritableStore
from pipeline.stores.oci import documents
from pipeline.stores.oci.registry import Registry

T = TypeVar("T")
R = TypeVar("R")

# How many transfers run at once.
_THREADS = 4
# How often a conditional write is tried while other writers keep coming first.
ATTEMPTS = 20
# How many tasks are queued at once, since each waiting task costs memory.
_BATCH_SIZE = 1000


@dataclass(frozen=True)
class Action:
    """One change to a store, a registry or a cloud, as the task's result lists it."""

    verb: str
    subject: str
    place: str
    size: int | None = None

    def to_json(self) -> dict[str, object]:
        return {"verb": self.verb, "subject": self.subject, "place": self.place, "size": self.size}


class Uploader:
    """Uploads and tags, and lists each change in `actions`. A dry run only makes the list."""

    def __init__(self, blob_source: BlobSource, progress: Progress, *, dry_run: bool) -> None:
        self.blob_source = blob_source
        self.progress = progress
        self.dry_run = dry_run
        self.actions: list[Action] = []
        # The files that need not be hashed again, each as its store's location and its path.
        self._known_intact: set[tuple[str, str]] = set()

    def record(self, verb: str, subject: str, place: str, size: int | None = None) -> None:
        """List an action. The caller then takes it, unless this is a dry run."""
        self.actions.append(Action(verb, subject, place, size))

    def upload_files(
        self, store: WritableStore, files: Iterable[File], to_hash: Container[str] = ()
    ) -> None:
        """Upload the files that the store lacks.

        The paths in `to_hash` are read back and hashed. Of the others, only the size is checked.
        """

        def upload(file: File) -> None:
            self.upload_file(store, file, read_back=file.file in to_hash)

        in_parallel(upload, {file.file: file for file in files}.values())

    def upload_file(self, store: WritableStore, file: File, *, read_back: bool = False) -> None:
        """Upload a file, if the store lacks it or has a damaged copy."""
        if self.is_intact(store, file):
            return
        self.record("upload", file.file, store.location, file.size)
        if self.dry_run:
            return
        self._send(store.upload, file, store.location)
        has_arrived = store.holds(file) if read_back else store.has(file)
        if not has_arrived:
            raise _not_readable_error(store.name_of(file.file))
        self._known_intact.add((store.location, file.file))

    def is_intact(self, store: WritableStore, file: File) -> bool:
        """Return whether the store has the file with the right bytes.

        A file is hashed once. It is looked for each time, since a `prune` may have deleted it.
        """
        if not store.has(file):
            return False
        place = (store.location, file.file)
        if place not in self._known_intact and not store.holds(file):
            return False
        self._known_intact.add(place)
        return True

    def remove_leftovers(self, store: WritableStore) -> None:
        """Delete what interrupted writes have left in the store."""
        for path, size in store.leftovers().items():
            self.record("delete", path, store.location, size)
            if not self.dry_run:
                store.delete(path)

    def tag_in_store(
        self, store: WritableStore, tags: Mapping[str, Blob], *, fixed: Sequence[Installer] = ()
    ) -> None:
        """Set `tags` in the store's OCI index, and add the full-version tags of `fixed`.

        A full-version tag never moves. The index is written conditionally, so of two publishers
        with different bytes for one such tag, only one succeeds.
        """
        new_tags = {installer.tag: installer.blobs[0].blob for installer in fixed} | dict(tags)
        if not new_tags:
            return
        for _ in range(ATTEMPTS):
            seen = store.read_versioned(layout.INDEX)
            before = tags_in_index(seen.content)
            for installer in fixed:
                if installer.tag in before:
                    digest = f"sha256:{before[installer.tag].sha256}"
                    _refuse_moving_tag(installer, digest, store.location)
            self._write_layout_marker(store)
            after = before | new_tags
            if after == before:
                return
            self.record("write", layout.INDEX, store.location)
            if self.dry_run:
                return
            with suppress(ConflictError):
                store.swap(layout.INDEX, seen, oci.layout_index(after).encode())
                return
        raise store.conflict(layout.INDEX)

    def check_tags(self, registry: Registry, installers: Iterable[Installer]) -> None:
        """Raise if the registry has other bytes under one of these installers' tags."""

        def check(installer: Installer) -> None:
            _refuse_moving_tag(installer, registry.digest_of(installer.tag), registry.location)

        in_parallel(check, installers)

    def claim_registry(self, registry: Registry, store: WritableStore) -> None:
        """Mark the registry's repository as this store's, or raise if it is another's.

        Two stores would move each other's branch tags, and prune each other's installers.
        """
        store_hash = sha256_of_bytes(store.identity.encode())
        mark = File.of("store", self.blob_source.add(store_hash.encode()))
        image = documents.image_of([documents.store_layer(mark)])
        owner = registry.manifest(documents.OWNER_TAG)
        if owner == image.manifest:
            return
        if owner is not None:
            raise registry_taken_error(registry)
        config = layout.blob_file(self.blob_source.add(image.config))
        self.push_blobs(registry, [config, layout.blob_file(mark.blob)])
        self.record("tag", documents.OWNER_TAG, registry.location)
        if not self.dry_run:
            registry.put_manifest(documents.OWNER_TAG, image.manifest)

    def push_blobs(self, registry: Registry, files: Iterable[File]) -> None:
        """Upload the blobs that the registry lacks."""

        def push(file: File) -> None:
            if registry.has_blob(file):
                return
            self.record("upload", file.file, registry.location, file.size)
            if self.dry_run:
                return
            self._send(registry.put_blob, file, registry.location)
            if not registry.has_blob(file):
                raise _not_readable_error(registry.name_of(file.sha256))

        in_parallel(push, {file.sha256: file for file in files}.values())

    def push_installers(
        self,
        registry: Registry,
        installers: Sequence[Installer],
        pushed_before: Container[str] = (),
    ) -> None:
        """Push the installers' blobs, then their signatures, and then their tags.

        With the signatures first, a tag never names an image that a policy would refuse.
        `pushed_before` has the ids of installers whose tags there are ours. If such a tag has
        moved, it is put back.
        """
        self.push_blobs(registry, (blob for each in installers for blob in each.blobs[1:]))
        self.push_signatures(registry, installers)

        def tag(installer: Installer) -> None:
            digest = registry.digest_of(installer.tag)
            if installer.id not in pushed_before:
                _refuse_moving_tag(installer, digest, registry.location)
            if digest != installer.digest:
                self.record("tag", installer.tag, registry.location)
                if not self.dry_run:
                    self._put_tag(registry, installer.tag, installer)
            if self.dry_run:
                return
            for reference in (installer.digest, installer.tag):
                if registry.digest_of(reference) != installer.digest:
                    raise _not_readable_error(f"{reference} of {registry.location}")

        in_parallel(tag, installers)

    def push_signatures(self, registry: Registry, installers: Sequence[Installer]) -> None:
        """Add the installers' signatures. Those that are there already stay, whoever made them."""
        for installer in installers:
            tag = documents.signature_tag(installer.digest)
            present = documents.layers_in(registry.manifest(tag) or b"")
            ours = documents.layers_in(self.blob_source.content(installer.signature[0]))
            missing = [layer for layer in ours if layer not in present]
            if not missing:
                continue
            image = documents.image_of([*present, *missing])
            config = layout.blob_file(self.blob_source.add(image.config))
            self.push_blobs(registry, [config, *installer.signature[2:]])
            self.record("sign", installer.tag, registry.location)
            if not self.dry_run:
                registry.put_manifest(tag, image.manifest)

    def move_tags(self, registry: Registry, tags: Mapping[str, Installer]) -> None:
        """Point each of the registry's tags at its installer."""

        def move(tag: str) -> None:
            installer = tags[tag]
            if registry.digest_of(tag) == installer.digest:
                return
            self.record("tag", f"{tag} -> {installer.version}", registry.location)
            if not self.dry_run:
                self._put_tag(registry, tag, installer)

        in_parallel(move, tags)

    def _put_tag(self, registry: Registry, tag: str, installer: Installer) -> None:
        registry.put_manifest(tag, self.blob_source.content(installer.blobs[0]))

    def _write_layout_marker(self, store: WritableStore) -> None:
        """Write the file by which OCI tools recognise the store as an image layout."""
        path, content = layout.MARKER
        if not store.has_content(path, content):
            self.record("write", path, store.location)
            if not self.dry_run:
                store.write(path, content)

    def _send(self, put: Callable[[File, Path, Advance], None], file: File, place: str) -> None:
        name = f"upload {file.file} to {place} ({file.size / 1e6:.0f} MB)"
        with (
            transfer(self.progress, name, file.size) as advance,
            self.blob_source.path(file) as path,
        ):
            put(file, path, advance)


def tags_in_index(index: bytes | None) -> dict[str, Blob]:
    """Return the tags of an OCI index. A damaged one has none, and so is written anew."""
    try:
        return documents.tags_in(layout.INDEX, index)
    except BuildError:
        return {}


def signature_tags(installers: Iterable[Installer]) -> dict[str, Blob]:
    """Return the tag of each installer's signature, with the OCI manifest that it names."""
    return {
        documents.signature_tag(installer.digest): installer.signature[0].blob
        for installer in installers
    }


def image_tags(installers_by_tag: Mapping[str, Installer]) -> dict[str, Blob]:
    """Return each tag with the OCI manifest of its installer."""
    return {tag: installer.blobs[0].blob for tag, installer in installers_by_tag.items()}


def registry_taken_error(registry: Registry) -> InputError:
    return InputError(
        f"{registry.location} belongs to another store",
        f"Name another repository. If that store is gone, delete the tag {documents.OWNER_TAG}.",
    )


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Call `work` on each item in a few threads. Return the results, or raise the first error."""
    results: list[R] = []
    with interrupt.thread_pool(_THREADS) as pool:
        remaining = iter(items)
        while batch := list(islice(remaining, _BATCH_SIZE)):
            results += pool.map(work, batch)
    return results


def _refuse_moving_tag(installer: Installer, digest: str | None, place: str) -> None:
    """Raise if `digest`, which the installer's tag names at `place` now, is of other bytes."""
    if digest is not None and digest != installer.digest:
        raise BuildError(
            f"{installer.tag} in {place} is {digest} already, and this build is {installer.digest}",
            f"A full-version tag never moves. Set `revision: {installer.revision + 1}` or more on "
            f"the row of driver {installer.driver}.",
        )


def _not_readable_error(name: str) -> HostError:
    return HostError(f"{name} was sent and cannot be read back", "Run this again.")
