"""Reads a manifest from wherever it is, and verifies it if it is signed."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from pipeline.host.files import expanded
from pipeline.model import layout
from pipeline.model.errors import InputError
from pipeline.model.manifest import Manifest
from pipeline.model.repository import Repository
from pipeline.remote.signing import PublicKey, SignatureError, unseal
from pipeline.remote.stores.base import Store
from pipeline.remote.stores.locations import open_store


@dataclass(frozen=True)
class Found:
    """A manifest, and the store or output folder that holds the files that it names."""

    store: Store
    manifest: Manifest
    payload: bytes
    envelope: bytes | None
    is_verified: bool

    def repository(self, given: str | None) -> Repository | None:
        address = given or self.manifest.registry
        return Repository.parse(address) if address else None


def find_manifest(location: str, keys: Sequence[PublicKey]) -> Found:
    """`location` is a store, an output folder, or a manifest file in either."""
    place, _, name = location.rstrip("/").rpartition("/")
    if name.lower().endswith(".json") and not expanded(location).is_dir():
        store = open_store(place or ("/" if location.startswith("/") else "."))
    else:
        store, name = open_store(location), layout.PLAIN

    # The plain manifest of a store is a copy for people. The signed one is what counts.
    if name in (layout.PLAIN, layout.POINTER) and (envelope := store.read(layout.POINTER)):
        return opened(store, layout.POINTER, envelope, keys)
    if (content := store.read(name)) is None:
        raise InputError(
            f"there is no manifest at {store.name_of(name)}",
            "Name a published store, or the output folder of `gpubake build`.",
        )
    if name.endswith(".dsse.json"):
        return opened(store, name, content, keys)
    if keys:
        raise SignatureError(
            f"{store.name_of(name)} is not signed", f"Name a store that has a {layout.POINTER}."
        )
    return Found(store, parse_manifest(store.name_of(name), content), content, None, False)


def opened(store: Store, path: str, envelope: bytes, keys: Sequence[PublicKey]) -> Found:
    payload = unseal(store.name_of(path), envelope, layout.PAYLOAD_TYPE, keys)
    return Found(store, parse_manifest(store.name_of(path), payload), payload, envelope, bool(keys))


def parse_manifest(name: str, content: bytes) -> Manifest:
    try:
        return Manifest.model_validate_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        if fault["loc"] == ("schema",) and isinstance(fault["input"], int):
            raise InputError(
                f"{name} has schema {fault['input']}, and this gpubake reads 1 and 2",
                "Upgrade gpubake.",
            ) from None
        place = "".join(f"{part}: " for part in fault["loc"])
        raise InputError(f"{name} is not a gpubake manifest: {place}{fault['msg']}") from None
