"""Puts back the newest signed manifest that a store holds, and mends the files around it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pipeline.errors import BuildError, GpubakeError, InputError
from pipeline.formats.manifest import Ground, Manifest
from pipeline.publish.channels import withdraw_each
from pipeline.publish.clock import now
from pipeline.publish.fallbacks.entries import lost_fallback_withdrawals, withdraw_fallbacks
from pipeline.publish.lineage import format_pairs, leads_to, lost_pairs, lost_withdrawals
from pipeline.publish.manifest_writer import ManifestWriter
from pipeline.publish.other_clouds.entries import warn_of_dropped
from pipeline.publish.release_notes import with_notes
from pipeline.publish.writer_needs import refuse_unknown_needs
from pipeline.stores import layout
from pipeline.stores.base import MAX_OWN_BYTES
from pipeline.stores.manifests import LoadedManifest, open_manifest, parse_manifest
from pipeline.stores.revisions import Revision, ancestors, list_revisions
from pipeline.stores.rollback import find_later_file, serials_around


class Repair:
    """One run of `repair`.

    It signs nothing that a trusted key has not signed before, and deletes no release.
    """

    def __init__(self, writer: ManifestWriter) -> None:
        self._writer = writer
        self._store = writer.store
        self._uploader = writer.uploader

    def run(self, next_serial: int | None = None) -> Manifest:
        """Repair the store, and return its manifest.

        With `next_serial`, the user gives up the manifests that are lost or of another history.
        """
        store = self._store
        self._writer.refuse_mirror()
        seen = store.read_versioned(layout.SIGNED_MANIFEST)
        candidates = dict(self._candidates(seen.content))
        if not candidates:
            raise self._no_manifest_error(seen.content)
        self._refuse_two_stores(candidates)
        newest = max(candidates.values(), key=_write_order)
        manifest = newest.manifest
        refuse_unknown_needs(store, manifest)
        diverged = {path: each for path, each in candidates.items() if not leads_to(each, newest)}

        serials = serials_around(store, self._writer.trusted).values()
        highest = max([manifest.serial or 0, *serials])
        if not next_serial:
            self._refuse_losing_manifests(newest, diverged, suggested_serial=highest + 2)
        elif next_serial <= highest:
            raise InputError(f"--serial {next_serial} is taken", f"Pass {highest + 1} or more.")
        for other in diverged.values():
            manifest = self._take_over_withdrawals(other.manifest, manifest)
            warn_of_dropped(other.manifest, manifest, self._uploader.progress)

        if first := next_serial or self._start_of_intact_history(manifest):
            self._uploader.progress.note(f"note: the history now starts at serial {first}")
            manifest = manifest.model_copy(update={"first_revision": first})
        self._uploader.remove_leftovers(store)
        manifest = self._mend_records(manifest)
        return self._writer.reinstate(seen, newest, manifest, next_serial)

    def _candidates(self, envelope: bytes | None) -> Iterator[tuple[str, LoadedManifest]]:
        """Yield each undamaged signed manifest that may be the newest, with its path.

        Of two that are equally new, the first counts. One that is signed and cannot be parsed is a
        later gpubake's: its error is not suppressed, and ends the repair.
        """
        store = self._store
        keys = self._writer.trusted
        with suppress(BuildError):
            loaded = open_manifest(store, layout.SIGNED_MANIFEST, envelope or b"", keys)
            yield layout.SIGNED_MANIFEST, loaded
        serials = list_revisions(store)
        for path in sorted(serials, key=lambda path: serials[path], reverse=True):
            revision = Revision(store, serials[path], path, store.read(path, MAX_OWN_BYTES) or b"")
            with suppress(BuildError):
                loaded = open_manifest(store, path, revision.envelope(), keys)
                yield path, loaded
                if loaded.manifest.serial == revision.serial:
                    break
        # An earlier gpubake saved no revision of its newest manifest, but it signed this copy.
        payload = store.read(layout.UNSIGNED_MANIFEST, MAX_OWN_BYTES) or b""
        signature = (store.read(layout.DETACHED_SIGNATURE) or b"").decode(errors="replace").strip()
        if any(key.accepts(signature, payload) for key in keys):
            manifest = parse_manifest(store.name_of(layout.UNSIGNED_MANIFEST), payload)
            new_envelope = self._writer.sign(layout.PAYLOAD_TYPE, payload)
            loaded = LoadedManifest(store, manifest, payload, new_envelope, is_verified=True)
            yield layout.UNSIGNED_MANIFEST, loaded

    def _no_manifest_error(self, envelope: bytes | None) -> GpubakeError:
        if envelope is None and not serials_around(self._store, ()):
            return InputError(f"nothing is published at {self._store.location}", "Check --to.")
        return BuildError(
            f"{self._store.location} holds no whole manifest that these keys have signed",
            "Name the key that signed it with --public-key, or copy "
            f"{layout.SIGNED_MANIFEST} from a mirror or a backup, and run this again.",
        )

    def _refuse_two_stores(self, candidates: Mapping[str, LoadedManifest]) -> None:
        """Raise if the manifests are of two matrices.

        One key may sign several stores, and someone may have put back the wrong store's file.
        """
        paths = {loaded.manifest.name: path for path, loaded in candidates.items()}
        if len(paths) > 1:
            facts = ", and ".join(f"{path} is of {name}" for name, path in paths.items())
            raise BuildError(
                f"nothing was changed: in {self._store.location}, {facts}",
                "Remove the file that is another store's, and run this again.",
            )

    def _refuse_losing_manifests(
        self,
        newest: LoadedManifest,
        diverged: Mapping[str, LoadedManifest],
        *,
        suggested_serial: int,
    ) -> None:
        """Raise if going on from `newest` would drop another history, or a later manifest."""
        store = self._store
        manifest = newest.manifest
        if diverged:
            path, other = next(iter(diverged.items()))
            lost: list[tuple[object, object]] = [*lost_withdrawals(other.manifest, manifest)]
            lost += lost_fallback_withdrawals(other.manifest, manifest)
            for built in lost_pairs(other.manifest, manifest):
                lost.append((built, "is only in that one"))
            raise BuildError(
                f"nothing was changed: {store.name_of(path)}, serial {other.manifest.serial}, is "
                f"not in the past of serial {manifest.serial}, the newest that the store holds"
                + format_pairs(lost),
                f"If {layout.SIGNED_MANIFEST} came from another store, remove it and run this "
                "again. If this store was written to after a restore, pass "
                f"--serial {suggested_serial}: it goes on from the newest, with the withdrawals "
                "of both.",
            )
        if later := find_later_file(store, manifest, newest.payload, self._writer.trusted):
            raise BuildError(
                f"nothing was changed: {store.name_of(later)} is of a later manifest than serial "
                f"{manifest.serial}, the newest whole one there that these keys have signed",
                "Name the key that signed it with --public-key, or copy that manifest from a "
                f"mirror or a backup. To do without it, pass --serial {suggested_serial}, and "
                "repeat the withdrawals that it had.",
            )

    def _take_over_withdrawals(self, other: Manifest, manifest: Manifest) -> Manifest:
        """Withdraw in `manifest` what the other history withdrew, and warn of its own pairs."""
        note = self._uploader.progress.note
        grounds = []
        for built, conflict in lost_withdrawals(other, manifest):
            ground = Ground(reason=conflict.reason, time=now(), covers=conflict.covers)
            grounds.append((built, ground))
            note(f"note: {built} leaves service, as in serial {other.serial} {conflict}")
        for built in lost_pairs(other, manifest):
            note(f"warning: only serial {other.serial} had {built}; publish it again")
        for fallback, reason in lost_fallback_withdrawals(other, manifest):
            manifest = withdraw_fallbacks(manifest, [fallback], reason, None, now())
            note(f"note: {fallback} leaves service, as in serial {other.serial}: {reason}")
        return withdraw_each(manifest, grounds)

    def _mend_records(self, manifest: Manifest) -> Manifest:
        """Forget a scan that is lost or damaged, and write such release notes again."""
        holds = self._store.holds
        if manifest.scan and not holds(manifest.scan):
            self._uploader.progress.note("note: the scan is lost; `scan --to` records a new one")
            manifest = manifest.model_copy(update={"scan": None})
        intact = tuple(each for each in manifest.notes if holds(each.data) and holds(each.markdown))
        lost = {(each.subject, each.version) for each in manifest.notes if each not in intact}
        return with_notes(self._writer, manifest.model_copy(update={"notes": intact}), lost)

    def _start_of_intact_history(self, manifest: Manifest) -> int | None:
        """Return the oldest serial that the chain of revisions reaches, or None if it is whole."""
        first = manifest.serial
        try:
            for ancestor in ancestors(self._store, manifest):
                first = ancestor.revision.serial
        except BuildError as error:
            self._uploader.progress.note(f"note: {error.message}")
            return first
        return None


def _write_order(loaded: LoadedManifest) -> tuple[int, float]:
    """Sort by serial and then by time, since an earlier gpubake could use a serial twice."""
    manifest = loaded.manifest
    return manifest.serial or 0, manifest.time.timestamp() if manifest.time else 0
