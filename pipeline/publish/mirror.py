"""Copies the signed manifest, byte for byte, and one channel's artifacts."""

from collections.abc import Sequence

from pydantic import BaseModel, ValidationError

from pipeline.model import layout, oci, oci_store
from pipeline.model.errors import BuildError, InputError
from pipeline.model.manifest import Channel, File, Image, Installer
from pipeline.model.targets import built_targets, images_of, installers_of
from pipeline.publish.channels import branch_tags
from pipeline.publish.courier import Courier, signature_tags, taken
from pipeline.publish.history import derived_files, earlier_revisions
from pipeline.publish.refusals import refuse_proprietary
from pipeline.remote.manifests import Found, opened
from pipeline.remote.registry import Registry
from pipeline.remote.registry_login import create_if_ecr
from pipeline.remote.signing import PublicKey
from pipeline.remote.stores.artifact import ArtifactStore
from pipeline.remote.stores.base import Store, WritableStore


class MirrorNote(BaseModel):
    """What a mirror holds. It is not signed, so it only ever narrows what `verify` looks at."""

    channel: Channel
    registry: str | None = None


def read_note(store: Store) -> MirrorNote | None:
    content = store.probe(layout.MIRROR_NOTE)
    try:
        return MirrorNote.model_validate_json(content) if content else None
    except ValidationError:
        raise BuildError(
            f"{store.name_of(layout.MIRROR_NOTE)} is damaged", "Mirror again."
        ) from None


class Mirror:
    def __init__(
        self, origin: Found, keys: Sequence[PublicKey], channel: Channel, courier: Courier
    ) -> None:
        self._origin, self._keys, self._channel, self._courier = origin, keys, channel, courier
        self.targets = [t for t in built_targets(origin.manifest) if t.is_in(channel)]
        self._installers = installers_of(self.targets)
        self._branches = {
            tag: i for tag, i in branch_tags(origin.manifest).items() if i in self._installers
        }

    def copy(
        self, store: WritableStore | None, registry: Registry | None, *, private: bool
    ) -> None:
        refuse_proprietary(self._installers, private=private)
        address = str(registry.repository) if registry else None
        documents = self._documents(MirrorNote(channel=self._channel, registry=address))
        if registry and not self._courier.dry_run:
            create_if_ecr(registry.repository)
        if registry and registry.manifest(oci_store.OWNER_TAG):
            raise taken(registry)
        if store:
            self._to_store(store, registry, documents)
        elif registry:
            self._to_registry(registry, documents)
        if registry:
            self._courier.move_tags(registry, self._branches)

    def _documents(self, note: MirrorNote) -> dict[str, File]:
        """All but the artifacts, in the order of writing. They are read before anything is sent."""
        origin, files = self._origin, {}

        def keep(path: str, content: bytes | None) -> None:
            files[path] = File.of(path, self._courier.supply.add(content or b""))

        for path, envelope in earlier_revisions(origin):
            keep(path, envelope)
        keep(layout.MIRROR_NOTE, note.model_dump_json().encode())
        keep(layout.POINTER, origin.envelope)
        for file in derived_files(origin, self._keys):
            keep(file.file, origin.store.document(file))
        keep(layout.DERIVED, origin.store.read(layout.DERIVED))
        return files

    def _to_store(
        self, store: WritableStore, registry: Registry | None, documents: dict[str, File]
    ) -> None:
        courier, installers = self._courier, self._installers
        seen = store.versioned(layout.POINTER)
        self._refuse_other_history(store, seen.content, documents)
        if registry:
            courier.check_tags(registry, installers)
        courier.to_store(store, _files(installers))
        courier.tag_in_store(store, installers, signature_tags(installers))
        if registry:
            courier.to_registry(registry, installers)
        courier.to_store(store, _files(images_of(self.targets)))
        for path, file in documents.items():
            content = courier.supply.content(file)
            if store.read(path) != content and courier.does("write", path, store.location):
                if path == layout.POINTER:
                    store.swap(path, seen, content)
                else:
                    store.write(path, content)
        courier.tag_in_store(store, (), {t: i.blobs[0].blob for t, i in self._branches.items()})

    def _to_registry(self, registry: Registry, documents: dict[str, File]) -> None:
        """With no folder, the registry takes the whole store, as the layers of one artifact."""
        courier, installers, there = (
            self._courier,
            self._installers,
            ArtifactStore(registry.repository),
        )
        self._refuse_other_history(there, there.read(layout.POINTER), documents)
        courier.check_tags(registry, installers)
        courier.to_registry(registry, installers)
        tags = {i.tag: i for i in installers} | self._branches
        index = {tag: i.blobs[0].blob for tag, i in tags.items()} | signature_tags(installers)
        own = dict([layout.MARKER, (layout.INDEX, oci.layout_index(index).encode())])
        files = [
            *_files([*installers, *images_of(self.targets)]),
            *documents.values(),
            *(File.of(path, courier.supply.add(content)) for path, content in own.items()),
        ]
        artifact = oci_store.image_of([oci_store.store_layer(file) for file in files])
        config = layout.blob_file(courier.supply.add(artifact.config))
        courier.blobs_to_registry(registry, [config, *files])
        tag = oci_store.STORE_TAG
        if registry.manifest(tag) != artifact.manifest and courier.does(
            "tag", tag, registry.location
        ):
            registry.put_manifest(tag, artifact.manifest)

    def _refuse_other_history(
        self, store: Store, envelope: bytes | None, documents: dict[str, File]
    ) -> None:
        is_taken = envelope or store.read(layout.PLAIN) or store.read(layout.REPORT)
        if is_taken and not read_note(store):
            raise InputError(f"{store.location} is in use, and is no mirror", "Name another place.")
        # A mirror that is in use must learn that the last pair was withdrawn.
        if not self.targets and not envelope:
            raise BuildError(
                f"{self._origin.store.location} has no pair in channel {self._channel}",
                "Promote some, or pass --channel preview.",
            )
        if envelope and envelope != self._origin.envelope:
            serial = opened(store, layout.POINTER, envelope, ()).manifest.serial or 0
            earlier = documents.get(layout.revision(serial))
            if not earlier or self._courier.supply.content(earlier) != envelope:
                raise BuildError(
                    f"{store.location} has serial {serial}, which is not in the past of "
                    f"{self._origin.store.location}",
                    "It is newer, or mirrors another store. Name another place.",
                )


def _files(artifacts: Sequence[Image | Installer]) -> list[File]:
    return list({f.file: f for artifact in artifacts for f in layout.files_of(artifact)}.values())
