"""A feature's container images: how each is pinned, and the step that packs it for an image."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import BaseModel, Field, ValidationError

from pipeline.components.unpack import TarMember
from pipeline.errors import HostError, InputError
from pipeline.formats import oci
from pipeline.formats.digests import Blob, canonical_json, digest_of
from pipeline.formats.feature_inputs import ContainerImage
from pipeline.formats.lock import Pin, Pins
from pipeline.formats.manifest import Digest, File
from pipeline.host.mirrors import variable_for
from pipeline.host.workspace import Workspace
from pipeline.steps.step import Step, StepRun
from pipeline.steps.tars import tar_entry, write_tar
from pipeline.stores.base import AbsentError, ChangedError
from pipeline.stores.oci.pull import checked_manifest, open_repository

if TYPE_CHECKING:
    from pipeline.stores.oci.registry import Registry

Model = TypeVar("Model", bound=BaseModel)

# The feature `preload` imports the archives in this folder.
_FOLDER = "usr/lib/gpubake/preload"
# The variants that every processor of an architecture runs: v1 of amd64, and v8 of arm64.
_PLAIN_VARIANTS = ("", "v1", "v8")


class _Platform(BaseModel):
    """An index's entry and an image's config both have these fields."""

    os: str
    architecture: str
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))

    def runs_on(self, arch: str) -> bool:
        is_plain = self.variant in _PLAIN_VARIANTS
        return (self.os, self.architecture) == ("linux", arch) and is_plain


class _Descriptor(BaseModel):
    digest: Digest
    size: int = Field(ge=0)
    platform: _Platform | None = None

    @property
    def blob(self) -> Blob:
        return Blob(sha256=self.digest.removeprefix("sha256:"), size=self.size)


class _Index(BaseModel):
    """What a digest names. It is an image's own manifest if `manifests` is None."""

    media_type: str | None = Field(None, alias="mediaType")
    manifests: list[_Descriptor] | None = None


class _Manifest(BaseModel):
    config: _Descriptor
    layers: list[_Descriptor]


def pin_image(workspace: Workspace, image: ContainerImage, arch: str, where: str) -> Pins:
    """Pin what the digest names, and then all else that the image needs on this architecture.

    `where` is the info.yaml that names the image.
    """
    registry = open_repository(workspace.mirrors, image.archive, image.repository.path)
    mirror = f"name a mirror in {variable_for(image.archive)}"
    try:
        manifests, blobs = _parts_of(registry, image.digest, arch)
    except AbsentError as error:
        raise InputError(f"{where}: {error.message}", f"Check the digest, or {mirror}.") from None
    except ChangedError as error:
        raise HostError(f"{where}: {error.message}", f"Try again, or {mirror}.") from None
    except InputError as error:
        raise InputError(f"{where}: {image} {error.message}", error.hint) from None
    return tuple(
        Pin(
            name=image.repository.path,
            version=image.digest[:19],
            archive=image.archive,
            path=f"{image.repository.path}/{kind}/sha256:{blob.sha256}",
            **dict(blob),
        )
        for kind, listed in (("manifests", manifests), ("blobs", blobs))
        # An image may have the same layer twice.
        for blob in dict.fromkeys(listed)
    )


def _parts_of(registry: "Registry", digest: str, arch: str) -> tuple[list[Blob], list[Blob]]:
    """Return an image's index, if any, and its manifest; and its config and its layers."""
    documents = [checked_manifest(registry, digest)]
    entries = _parse(_Index, documents[0]).manifests
    if entries is not None:
        own = [entry for entry in entries if entry.platform and entry.platform.runs_on(arch)]
        if len(own) != 1:
            platforms = ", ".join(str(entry.platform) for entry in entries if entry.platform)
            raise InputError(
                f"has {len(own) or 'no'} images for linux/{arch}; it has {platforms or 'none'}",
                f"Name the digest of one image for linux/{arch}.",
            )
        documents.append(checked_manifest(registry, own[0].digest))
    manifest = _parse(_Manifest, documents[-1])
    config = manifest.config.blob
    platform = _parse(_Platform, registry.document(File.of(config.sha256, config)))
    if not platform.runs_on(arch):
        raise InputError(
            f"is for {platform}, not linux/{arch}",
            "Name the digest of the image's index, which covers all its platforms.",
        )
    return list(map(Blob.of, documents)), [config, *(layer.blob for layer in manifest.layers)]


def _parse(model: type[Model], content: bytes) -> Model:
    try:
        return model.model_validate_json(content)
    except ValidationError:
        raise InputError(
            "is not a container image in OCI's format or in Docker's schema 2",
            "Check that the digest is not that of a chart, a signature or another artifact.",
        ) from None


def preload_step(image: ContainerImage, pins: Pins) -> Step:
    """Return the step that packs the image as an OCI archive, and that into files.tar."""
    names = image.names
    name = image.repository.path.rpartition("/")[2]
    path = f"{_FOLDER}/{name}-{digest_of([image.digest, names])[:12]}.tar"

    def run(job: StepRun) -> None:
        files = {pin.blob: job.download(pin) for pin in pins}
        archive = write_tar(job.folder / "image.tar", _layout(names, files))
        with archive.open("rb") as content:
            write_tar(job.out / "files.tar", [(tar_entry(path, archive.stat().st_size), content)])

    return Step(
        "preload",
        f"preload {name} {image.digest[:19]}",
        run,
        inputs=[path, names],
        pins=pins,
        uses=(write_tar, oci.descriptor_of),
    )


def _layout(names: list[str], files: dict[Blob, Path]) -> Iterator[TarMember]:
    """Yield an OCI layout in which each name stands for the first of the files."""
    top, top_file = next(iter(files.items()))
    document = _Index.model_validate_json(top_file.read_bytes())
    # OCI's own documents need not state their type.
    assumed_type = oci.MANIFEST_TYPE if document.manifests is None else oci.INDEX_TYPE
    entries = [
        oci.descriptor_of(document.media_type or assumed_type, top, {oci.CONTAINERD_NAME: name})
        for name in names
    ]
    index = canonical_json({"schemaVersion": 2, "mediaType": oci.INDEX_TYPE, "manifests": entries})
    for path, content in (("oci-layout", oci.LAYOUT_MARKER.encode()), ("index.json", index)):
        yield tar_entry(path, len(content)), io.BytesIO(content)
    for blob, file in files.items():
        with file.open("rb") as stream:
            yield tar_entry(f"blobs/sha256/{blob.sha256}", blob.size), stream
