"""Changes a store's signed manifest, in one conditional write, and then what derives from it."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from pipeline.model import layout, oci_store
from pipeline.model.digests import Blob, canonical_json, sha256_of_bytes
from pipeline.model.errors import HostError, InputError
from pipeline.model.manifest import Installer, Manifest, json_schema
from pipeline.model.repository import Repository
from pipeline.publish.channels import branch_tags
from pipeline.publish.courier import ATTEMPTS, Courier, signature_tags
from pipeline.publish.history import refuse_rollback
from pipeline.remote.manifests import Found, opened
from pipeline.remote.registry import Registry
from pipeline.remote.signing import PublicKey, SigningKey, seal
from pipeline.remote.stores.base import ConflictError, Store, Versioned, WritableStore


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


class Ledger:
    def __init__(
        self,
        store: WritableStore,
        keys: Sequence[SigningKey],
        trusted: Sequence[PublicKey],
        courier: Courier,
        render_report: Callable[[Manifest], str],
    ) -> None:
        self.store, self.courier = store, courier
        self._keys, self._render_report = keys, render_report
        self._trusted = [*(key.public for key in keys), *trusted]
        self._registries: dict[str, Registry] = {}

    def registry(self, manifest: Manifest) -> Registry | None:
        if (address := manifest.registry) and address not in self._registries:
            self._registries[address] = Registry(Repository.parse(address), "pull,push")
        return self._registries.get(address or "")

    def read(self) -> tuple[Versioned, Found | None]:
        """Verified, since whatever it holds is about to be signed."""
        seen = self.store.versioned(layout.POINTER)
        if seen.content is None:
            return seen, None
        found = opened(self.store, layout.POINTER, seen.content, self._trusted)
        refuse_rollback(found)
        return seen, found

    def change(
        self,
        edit: Callable[[Manifest], Manifest],
        *,
        new_name: str = "",
        despite_pruning: bool = False,
    ) -> Manifest:
        """If another writer comes first, `edit` runs again on what that one wrote."""
        if self.store.read(layout.MIRROR_NOTE):
            raise InputError(
                f"{self.store.location} is a mirror", "Change its origin, and mirror again."
            )
        for _ in range(ATTEMPTS):
            seen, found = self.read()
            before = found.manifest if found else self._first(new_name)
            if before is None:
                continue
            if before.pruning and before.pruning.until > now() and not despite_pruning:
                raise HostError(
                    f"{self.store.location} is being pruned, until {before.pruning.until} at most",
                    "Wait for it. If that run was stopped, `gpubake prune --apply` finishes it.",
                )
            after = self._with_signatures(edit(before))
            with suppress(ConflictError):
                after = after if after == before else self._commit(seen, found, after)
                self._derive(after)
                return after
        raise self.store.conflict(layout.POINTER)

    def signed(self, installer: Installer, manifest: Manifest) -> Installer:
        name = Repository.parse(manifest.registry).reference if manifest.registry else manifest.name
        claim = oci_store.claim(name, installer.digest)
        layers = [oci_store.signature_layer(claim, key.sign(claim)) for key in self._keys]
        documents = oci_store.image_of(layers)
        blobs = map(self.courier.supply.add, (documents.manifest, documents.config, claim))
        return installer.model_copy(update={"signature": tuple(map(layout.blob_file, blobs))})

    def seal(self, payload_type: str, payload: bytes) -> bytes:
        return seal(payload_type, payload, self._keys)

    def _first(self, name: str) -> Manifest | None:
        """None if another publisher has just come first."""
        foreign = _foreign_file(self.store)
        if self.store.read(layout.POINTER):
            return None
        if not name:
            raise InputError(f"nothing is published at {self.store.location}", "Check --to.")
        if foreign:
            raise InputError(
                f"{self.store.name_of(foreign)} exists, and there is no {layout.POINTER}",
                "Publish to a folder or prefix of its own, or restore the signed manifest.",
            )
        return Manifest(schema=1, name=name)

    def _with_signatures(self, after: Manifest) -> Manifest:
        """With other keys than the last time, every installer is signed anew."""
        installers = tuple(self.signed(installer, after) for installer in after.installers)
        stale = [new for new, old in zip(installers, after.installers, strict=True) if new != old]
        self.courier.to_store(self.store, (file for i in stale for file in i.signature))
        self.courier.tag_in_store(self.store, (), signature_tags(stale))
        if registry := self.registry(after):
            self.courier.signatures_to_registry(registry, stale)
        keys = tuple(key.public.id for key in self._keys)
        return after.model_copy(update={"installers": installers, "keys": keys})

    def _commit(self, seen: Versioned, found: Found | None, manifest: Manifest) -> Manifest:
        serial, previous = manifest.serial or 0, found and sha256_of_bytes(found.payload)
        new = manifest.model_copy(
            update={"serial": serial + 1, "previous": previous, "time": now()}
        )
        if self.courier.does(
            "write", f"{layout.POINTER}, serial {new.serial}", self.store.location
        ):
            if seen.content:
                self.store.write_if_changed(layout.revision(serial), seen.content)
            envelope = self.seal(layout.PAYLOAD_TYPE, new.render().encode())
            self.store.swap(layout.POINTER, seen, envelope)
        return new

    def _derive(self, planned: Manifest) -> None:
        """Until the pointer stands still, so that the last writer leaves the newest."""
        if self.courier.dry_run:
            return self._move_tags(planned)
        for _ in range(ATTEMPTS):
            seen, found = self.read()
            assert found, "it has just been written"
            for path, content in self._derived(found).items():
                if self.store.write_if_changed(path, content):
                    self.courier.does("write", path, self.store.location)
            try:
                self._move_tags(found.manifest)
            except HostError as error:
                raise HostError(
                    f"serial {found.manifest.serial} is published, and the branch tags may be "
                    f"behind it: {error.message}",
                    f"{error.hint or ''} Then run this again.".strip(),
                ) from None
            if self.store.versioned(layout.POINTER).token == seen.token:
                return None
        raise HostError(f"{self.store.location} keeps changing", "Run this again.")

    def _move_tags(self, manifest: Manifest) -> None:
        branches = branch_tags(manifest)
        moving = {tag: installer.blobs[0].blob for tag, installer in branches.items()}
        moving |= signature_tags(manifest.installers)
        self.courier.tag_in_store(self.store, manifest.installers, moving)
        if registry := self.registry(manifest):
            self.courier.move_tags(registry, branches)

    def _derived(self, found: Found) -> dict[str, bytes]:
        files = {
            layout.REPORT: self._render_report(found.manifest).encode(),
            layout.SCHEMA: json.dumps(json_schema(), indent=2).encode() + b"\n",
            layout.PLAIN: found.payload,
            layout.PLAIN_SIGNATURE: self._keys[0].sign(found.payload).encode(),
        }
        listing = {path: Blob.of(content).model_dump() for path, content in files.items()}
        return files | {layout.DERIVED: self.seal(layout.DERIVED_TYPE, canonical_json(listing))}


def _foreign_file(store: Store) -> str | None:
    names = (layout.PLAIN, layout.REPORT, layout.revision(1))
    return next((name for name in names if store.read(name) is not None), None)
