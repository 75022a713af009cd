"""Changes a store's signed manifest in one conditional write, and then the derived files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import TypeVar

from pipeline.errors import BuildError, HostError, InputError
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.manifest import File, Installer, Manifest
from pipeline.formats.oci_repository import OciRepository
from pipeline.publish.channels import branch_tags
from pipeline.publish.clock import now
from pipeline.publish.lineage import is_same_write
from pipeline.publish.serial_memory import SerialMemory
from pipeline.publish.transfer.check_details import EvidenceFileWriter, has_passed_checks
from pipeline.publish.transfer.derived_files import derived_files
from pipeline.publish.transfer.uploader import ATTEMPTS, Uploader, image_tags, signature_tags
from pipeline.publish.writer_needs import refuse_unknown_needs, with_writer_needs
from pipeline.signing.envelopes import PublicKey, ReleaseSigner, sign_envelope
from pipeline.stores import base, layout
from pipeline.stores.base import ConflictError, Versioned, WritableStore
from pipeline.stores.freshness import has_expired
from pipeline.stores.manifests import (
    LoadedManifest,
    open_manifest,
    open_signed_manifest,
    refuse_lost_manifest,
    refuse_rollback,
)
from pipeline.stores.oci import documents
from pipeline.stores.oci.registry import Registry
from pipeline.stores.rollback import REPAIR_HINT
from pipeline.stores.signatures import installer_signatures

AnyInstaller = TypeVar("AnyInstaller", bound=Installer)

_SHRINK_HINT = "`gpubake prune` shrinks it: it removes withdrawn pairs, and applies `retention`."


class ManifestWriter:
    """Verifies, edits, signs and replaces the signed manifest of one store."""

    def __init__(
        self,
        store: WritableStore,
        keys: Sequence[ReleaseSigner],
        trusted: Sequence[PublicKey],
        uploader: Uploader,
        render_report: Callable[[Manifest], str],
        memory: SerialMemory,
    ) -> None:
        self.store = store
        self.uploader = uploader
        self.trusted = [*(key.public for key in keys), *trusted]
        self._keys = keys
        self._render_report = render_report
        self._memory = memory
        self._registries: dict[str, Registry] = {}
        # The manifest that was last read or written. A large one takes seconds to parse.
        self._last: LoadedManifest | None = None

    def registry(self, manifest: Manifest) -> Registry | None:
        """Return a client that may push to the manifest's registry, if it names one."""
        address = manifest.registry
        if not address:
            return None
        if address not in self._registries:
            self._registries[address] = Registry(OciRepository.parse(address), "pull,push")
        return self._registries[address]

    def read(self) -> tuple[Versioned, LoadedManifest | None]:
        """Return the signed manifest's version, for a conditional write, and the manifest if any.

        It is always verified, since whatever it holds is about to be signed again.
        """
        seen = self.store.read_versioned(layout.SIGNED_MANIFEST)
        if seen.content is None:
            return seen, None
        if not self._last or self._last.envelope != seen.content:
            loaded = open_signed_manifest(self.store, seen.content, self.trusted)
            refuse_unknown_needs(self.store, loaded.manifest)
            self._last = loaded
        return Versioned(self._last.envelope, seen.token), self._last

    def update(
        self,
        edit: Callable[[Manifest], Manifest],
        *,
        first: Manifest | None = None,
        adds_files: bool = True,
        uses_reserve: bool = False,
        writes_derived: bool = True,
    ) -> Manifest:
        """Apply `edit` to the store's manifest, and commit and return the result.

        If another writer comes first, `edit` runs again on what that one wrote.

        `first` allows an empty store, and is the empty manifest that it starts from.
        A change that adds no files may be urgent, so it waits for no `prune` and needs no registry.
        `uses_reserve` lets it use the last quarter of the size limit, which others leave free.
        """
        self.refuse_mirror()
        for _ in range(ATTEMPTS):
            seen, current = self.read()
            if current:
                refuse_rollback(current, self.trusted)
                self._refuse_other_revision(current)
            before = current.manifest if current else self._first_manifest(first)
            if before is None:
                continue
            if adds_files:
                self._refuse_while_pruning(before)
            after = self._sign_installers(edit(before), may_postpone=not adds_files)
            after = self._move_out_passed_checks(after, current)
            with suppress(ConflictError):
                if after != before:
                    after = self._commit(seen, current, after, uses_reserve=uses_reserve)
                if writes_derived:
                    self.write_derived(after)
                return after
        raise self.store.conflict(layout.SIGNED_MANIFEST)

    def reinstate(
        self, seen: Versioned, newest: LoadedManifest, mended: Manifest, next_serial: int | None
    ) -> Manifest:
        """Make `newest` the store's manifest again, with the changes in `mended`, in one write."""
        assert newest.envelope, "it is signed"
        self._last = newest
        after = self._sign_installers(mended, may_postpone=True)
        after = self._move_out_passed_checks(after, newest)
        self.uploader.upload_files(self.store, _signature_files(after.all_installers))
        # An earlier gpubake indents the manifest, so writing it anew may be enough to shrink it.
        if after != newest.manifest or len(newest.envelope) > base.MAX_DOCUMENT_BYTES:
            after = self._commit(seen, newest, after, uses_reserve=True, serial=next_serial)
        elif seen.content != newest.envelope:
            self._record_commit(after)
            if not self.uploader.dry_run:
                self.store.swap(layout.SIGNED_MANIFEST, seen, newest.envelope)
        self.write_derived(after)
        return after

    def write_derived(self, planned: Manifest) -> None:
        """Write the derived files and move the tags, to match the store's signed manifest.

        If another writer changed the manifest meanwhile, this repeats, so that they end up
        matching the newest one. `planned` is for a dry run, which has committed nothing.
        """
        if self.uploader.dry_run:
            self._record_derived(planned)
            return
        for _ in range(ATTEMPTS):
            stamp = self.store.stamp(layout.SIGNED_MANIFEST)
            _, current = self.read()
            assert current, "it has just been written"
            for path, content in self._derived_files(current):
                if self.store.write_if_changed(path, content):
                    self.uploader.record("write", path, self.store.location)
            try:
                self._move_tags(current.manifest)
            except HostError as error:
                raise type(error)(
                    f"serial {current.manifest.serial} is published, and the branch tags may be "
                    f"behind it: {error.message}",
                    f"{error.hint or ''} Then run this again.".strip(),
                ) from None
            if self.store.stamp(layout.SIGNED_MANIFEST) == stamp:
                return
        raise HostError(
            f"{self.store.location} keeps changing",
            "Other runs are writing to it. Run this again when they have finished.",
        )

    def refuse_mirror(self) -> None:
        """Raise if the store is a mirror, which only `mirror` may write to."""
        if self.store.read(layout.MIRROR_NOTE):
            raise InputError(
                f"{self.store.location} is a mirror", "Change its origin, and mirror again."
            )

    def sign_installer(self, installer: AnyInstaller, manifest: Manifest) -> AnyInstaller:
        """Return the installer with a signature by each key. The files are not uploaded yet."""
        name = manifest.name
        if manifest.registry:
            name = OciRepository.parse(manifest.registry).reference
        claim = documents.claim(name, installer.digest)
        earlier = partial(installer_signatures, self.store, installer)
        layers = [documents.signature_layer(claim, key.sign(claim, earlier)) for key in self._keys]
        image = documents.image_of(layers)
        signature = tuple(
            layout.blob_file(self.uploader.blob_source.add(content))
            for content in (image.manifest, image.config, claim)
        )
        if signature == installer.signature:
            return installer
        return installer.model_copy(update={"signature": signature})

    def sign(self, payload_type: str, payload: bytes) -> bytes:
        """Return the payload in an envelope that each of the writer's keys has signed.

        With a key in KMS, its bytes differ from one run to the next.
        """
        return sign_envelope(payload_type, payload, self._keys)

    def _first_manifest(self, first: Manifest | None) -> Manifest | None:
        """Return an empty manifest for a new store, or None if another writer has just made one."""
        refuse_lost_manifest(self.store)
        foreign = _find_foreign_file(self.store)
        if self.store.size(layout.SIGNED_MANIFEST) is not None:
            return None
        if not first:
            raise InputError(f"nothing is published at {self.store.location}", "Check --to.")
        if foreign:
            raise InputError(
                f"{self.store.name_of(foreign)} exists, and there is no {layout.SIGNED_MANIFEST}",
                "Publish to a folder or prefix of its own. If this is one, run `gpubake repair`.",
            )
        return first

    def _refuse_while_pruning(self, manifest: Manifest) -> None:
        if until := _pruning_until(manifest):
            raise HostError(
                f"{self.store.location} is being pruned, until {until} at most",
                "Wait for it. If that run was stopped, `gpubake prune --apply` finishes it.",
            )

    def _refuse_other_revision(self, current: LoadedManifest) -> None:
        """Raise if the revision of this serial is another signed manifest.

        The next write saves the current manifest as that revision, and would erase the other.
        """
        assert current.envelope, "it is signed"
        store = self.store
        path = layout.revision(current.manifest.serial or 0)
        if store.has_content(path, current.envelope):
            return
        try:
            content = store.read(path, base.MAX_OWN_BYTES) or b""
            other = open_manifest(store, path, content, self.trusted)
        except BuildError:
            return  # The revision is missing or damaged, which this write mends.
        if not is_same_write(other.manifest, current.manifest):
            raise BuildError(
                f"{store.name_of(layout.SIGNED_MANIFEST)} and {path} "
                "are two manifests with one serial",
                f"One is from another copy of the store. {REPAIR_HINT}",
            )

    def _sign_installers(self, manifest: Manifest, *, may_postpone: bool) -> Manifest:
        """Sign each installer that these keys have not signed, and upload its signature.

        With `may_postpone`, a registry that fails leaves the signing to the next run.
        """
        signed = manifest.model_copy(
            update={
                "installers": tuple(self.sign_installer(i, manifest) for i in manifest.installers),
                "fallbacks": tuple(self.sign_installer(f, manifest) for f in manifest.fallbacks),
            }
        )
        both = zip(signed.all_installers, manifest.all_installers, strict=True)
        changed = [new for new, old in both if new != old]
        try:
            if changed and (registry := self.registry(manifest)):
                self.uploader.push_signatures(registry, changed)
        except (HostError, InputError) as error:
            if not may_postpone:
                raise
            note = f"warning: the next run signs the installers with these keys: {error.message}"
            self.uploader.progress.note(note)
            signed = manifest
            changed = []
        self.uploader.upload_files(self.store, _signature_files(changed))
        self.uploader.tag_in_store(self.store, signature_tags(changed))
        keys = tuple(key.public.id for key in self._keys)
        return signed.model_copy(update={"keys": keys})

    def _move_out_passed_checks(self, after: Manifest, current: LoadedManifest | None) -> Manifest:
        """Move passed checks into evidence files, once the manifest has grown large.

        An earlier gpubake kept every check in the manifest. They stay there while it is small.
        """
        if not current or len(current.envelope or b"") < base.MAX_DOCUMENT_BYTES // 4:
            return after
        # A prune that is under way would delete the new files.
        if _pruning_until(current.manifest):
            return after
        files = EvidenceFileWriter(self.store, self.uploader, current.manifest, {})
        return files.write_files(after, filter(has_passed_checks, after.pairs))

    def _commit(
        self,
        seen: Versioned,
        current: LoadedManifest | None,
        manifest: Manifest,
        *,
        uses_reserve: bool,
        serial: int | None = None,
    ) -> Manifest:
        """Sign the manifest under its next serial, and write it if the store still has `seen`."""
        last_serial = manifest.serial or 0
        previous = sha256_of_bytes(current.payload) if current else None
        serial = serial or last_serial + 1
        if current and current.manifest.valid_until:
            self._check_renewal(current.manifest, serial)
        time = now()
        valid_until = time + timedelta(days=manifest.valid_days) if manifest.valid_days else None
        new = with_writer_needs(manifest).model_copy(
            update={
                "serial": serial,
                "previous": previous,
                "time": time,
                "valid_until": valid_until,
            }
        )
        payload = new.model_dump_json().encode() + b"\n"
        envelope = self.sign(layout.PAYLOAD_TYPE, payload)
        old_envelope = current.envelope if current else None
        self._check_size(len(envelope), len(old_envelope or b""), uses_reserve=uses_reserve)
        self._record_commit(new)
        if self.uploader.dry_run:
            return new
        # An earlier gpubake, or a run that was killed, has not saved its manifest as a revision.
        if old_envelope:
            self.store.write_if_changed(layout.revision(last_serial), old_envelope)
        self.store.swap(layout.SIGNED_MANIFEST, seen, envelope)
        self._last = LoadedManifest(self.store, new, payload, envelope, is_verified=True)
        if valid_until:
            self._memory.keep(serial)
        return new

    def _check_renewal(self, current: Manifest, next_serial: int) -> None:
        """Raise if a write would renew a manifest that is known to be old. Warn if it may be."""
        self._memory.refuse_reuse(next_serial)
        if has_expired(current, now()):
            self.uploader.progress.note(
                f"warning: serial {current.serial} had expired. If it was not the newest, repeat "
                "the withdrawals that came after it"
            )

    def _record_commit(self, manifest: Manifest) -> None:
        subject = f"{layout.SIGNED_MANIFEST}, serial {manifest.serial}"
        self.uploader.record("write", subject, self.store.location)

    def _check_size(self, size: int, size_before: int, *, uses_reserve: bool) -> None:
        """Raise if the manifest would grow past what nodes read, and warn from half of that on."""
        limit = base.MAX_DOCUMENT_BYTES
        name = self.store.name_of(layout.SIGNED_MANIFEST)
        facts = f"{size / 2**20:.1f} MiB, and nodes read {limit >> 20} MiB at most"
        allowed = limit if uses_reserve else limit * 3 // 4
        if size > allowed and size > size_before:
            message = f"the manifest is unchanged: {name} would have {facts}"
            if uses_reserve:
                raise BuildError(message, f"Give a shorter reason. {_SHRINK_HINT}")
            raise BuildError(f"{message}, of which a quarter is kept for withdrawals", _SHRINK_HINT)
        if size > limit // 2:
            self.uploader.progress.note(f"warning: {name} has {facts}. {_SHRINK_HINT}")

    def _record_derived(self, planned: Manifest) -> None:
        """List for a dry run what `write_derived` would do.

        A new manifest renews every derived file, so they are listed only if it is unchanged.
        """
        if self._last and self._last.manifest.serial == planned.serial:
            for path, content in self._derived_files(self._last):
                if not self.store.has_content(path, content):
                    self.uploader.record("write", path, self.store.location)
        self._move_tags(planned)

    def _move_tags(self, manifest: Manifest) -> None:
        """Set all the tags in the store's index, and then the branch tags in the registry."""
        branches = branch_tags(manifest)
        tagged = {installer.tag: installer for installer in manifest.all_installers} | branches
        tags = image_tags(tagged) | signature_tags(manifest.all_installers)
        self.uploader.tag_in_store(self.store, tags)
        if registry := self.registry(manifest):
            self.uploader.move_tags(registry, branches)

    def _derived_files(self, loaded: LoadedManifest) -> Iterator[tuple[str, bytes]]:
        return derived_files(loaded, self._keys, self._render_report)


def _signature_files(installers: Sequence[Installer]) -> list[File]:
    return [file for installer in installers for file in installer.signature]


def _pruning_until(manifest: Manifest) -> datetime | None:
    """Return the end of the lease, if a `prune` may be deleting files now."""
    if manifest.pruning and manifest.pruning.until > now():
        return manifest.pruning.until
    return None


def _find_foreign_file(store: WritableStore) -> str | None:
    """Return a file that a first `publish` would overwrite, if there is one."""
    names = [layout.UNSIGNED_MANIFEST, layout.REPORT, *store.sizes(layout.REVISIONS)]
    return next((name for name in names if store.size(name) is not None), None)
