"""Where things are in a published store."""

from collections.abc import Iterator

from pipeline.model import oci
from pipeline.model.digests import Blob
from pipeline.model.manifest import File, Image, Installer

PAYLOAD_TYPE = "application/vnd.gpubake.manifest.v1+json"
POINTER = "manifest.dsse.json"
INDEX = "oci/index.json"
MARKER = ("oci/oci-layout", oci.LAYOUT_MARKER.encode())
MIRROR_NOTE = "mirror.json"

# Derived from the pointer after each change.
PLAIN = "manifest.json"
PLAIN_SIGNATURE = "manifest.json.sig"
SCHEMA = "manifest.schema.json"
REPORT = "index.html"
DERIVED = "derived.dsse.json"
DERIVED_TYPE = "application/vnd.gpubake.derived.v1+json"

# Every file in these is named by its hash, and never changes.
BLOBS = "oci/blobs/sha256"
ARTIFACT_FOLDERS = ("images", BLOBS, "sboms", "provenance")


def revision(serial: int) -> str:
    return f"revisions/{serial}.dsse.json"


def blob_file(blob: Blob) -> File:
    return File.of(f"{BLOBS}/{blob.sha256}", blob)


def artifact_file(folder: str, artifact_id: str, suffix: str, blob: Blob) -> File:
    return File.of(f"{folder}/{artifact_id}-{blob.sha256[:16]}{suffix}", blob)


def files_of(artifact: Image | Installer) -> Iterator[File]:
    if isinstance(artifact, Installer):
        yield from (*artifact.blobs, *artifact.signature)
    elif artifact.download:
        yield artifact.download
    yield from filter(None, (artifact.sbom, artifact.provenance))
