"""What surrounds a signed manifest in its store: earlier revisions, and derived files."""

import json
from collections.abc import Iterator, Sequence

from pipeline.model import layout
from pipeline.model.digests import sha256_of_bytes
from pipeline.model.errors import BuildError
from pipeline.model.manifest import File
from pipeline.remote.manifests import Found, opened
from pipeline.remote.signing import PublicKey, unseal


def refuse_rollback(found: Found) -> None:
    """A revision is filed only as it is replaced, so none can be newer than the pointer."""
    store, serial = found.store, found.manifest.serial or 0
    if store.probe(layout.revision(serial + 1)) and store.read(layout.POINTER) == found.envelope:
        raise BuildError(
            f"{store.name_of(layout.POINTER)} has serial {serial}, but later ones were written",
            "An older manifest was put back. Restore the newest.",
        )


def earlier_revisions(found: Found) -> Iterator[tuple[str, bytes]]:
    """Each path and envelope. The chain of hashes vouches for them, so old keys are not needed."""
    store, manifest = found.store, found.manifest
    while manifest.previous and manifest.serial:
        path = layout.revision(manifest.serial - 1)
        if (envelope := store.read(path)) is None:
            raise store.absent(path)
        payload = unseal(store.name_of(path), envelope, layout.PAYLOAD_TYPE, ())
        if sha256_of_bytes(payload) != manifest.previous:
            raise BuildError(f"{store.name_of(path)} has changed")
        yield path, envelope
        manifest = opened(store, path, envelope, ()).manifest


def derived_files(found: Found, keys: Sequence[PublicKey]) -> list[File]:
    store, name = found.store, found.store.name_of(layout.DERIVED)
    if (envelope := store.read(layout.DERIVED)) is None:
        raise BuildError(f"{name} is missing; run the last `publish` again")
    try:
        listing = json.loads(unseal(name, envelope, layout.DERIVED_TYPE, keys))
        files = {path: File(file=path, **blob) for path, blob in listing.items()}
        is_current = files[layout.PLAIN].sha256 == sha256_of_bytes(found.payload)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise BuildError(f"{name} is not a list of files") from None
    if not is_current:
        raise BuildError(
            f"{store.name_of(layout.PLAIN)} and the report are behind the signed manifest; run "
            "the last `publish`, `promote` or `withdraw` again"
        )
    return list(files.values())
