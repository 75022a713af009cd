"""Keeps the newest manifest that the store has been seen to hold, whatever becomes of the store."""

import base64
import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property, lru_cache, partial

import zstandard

from pipeline.errors import BuildError, GpubakeError
from pipeline.extension.runtime import metrics
from pipeline.extension.runtime.client import SECRET, Address, SeedClient, time_text
from pipeline.extension.settings import LoadedSettings
from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.manifest import Manifest
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.oci_repository import OciRepository
from pipeline.host.mirrors import without_credentials
from pipeline.node.gpus import ModuleType
from pipeline.pools.tasks.mirror_caveats import require_mirror_registry
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.fallback import fallback_view
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.module_types import with_only_module_type
from pipeline.resolve.request import NodeRequirements
from pipeline.resolve.resolver import fitting_pairs
from pipeline.signing.envelopes import verify_envelope
from pipeline.stores import layout
from pipeline.stores.freshness import RENEW_HINT, describe_expiry, has_expired
from pipeline.stores.manifests import LoadedManifest, find_manifest, parse_manifest, refuse_rollback

KEPT_SECRET = "gpubake-manifest"
# After this long with no word from the store, nobody can say that a driver is not withdrawn.
STALE_AFTER = timedelta(hours=24)
_SAVE_INTERVAL = timedelta(hours=1)
# A Secret holds 1 MiB.
_MAX_KEPT_BYTES = 1000 << 10

_log = logging.getLogger(__name__)


class VerifiedRelease:
    """A verified manifest. It remembers its answers, since most Shoots ask the same."""

    def __init__(self, manifest: Manifest, registry: str | None) -> None:
        self.hardware = Hardware(manifest)
        self.manifest = with_branch_facts(manifest, self.hardware)
        address = registry or manifest.registry
        self.repository = OciRepository.parse(address) if address else None
        # As a pool sees it that insists on a module type, or on none.
        self.manifest_for = cache(partial(with_only_module_type, self.manifest))
        self.fitting = lru_cache(maxsize=1024)(self._fitting)
        self.fallbacks_for = lru_cache(maxsize=64)(self._fallbacks_for)

    @cached_property
    def pairs(self) -> list[BuiltPair]:
        return built_pairs(self.manifest)

    def _fallbacks_for(self, arch: str, os_version: str, modules: ModuleType | None) -> Manifest:
        """Return the pairs of the fallback installers. Gardener's stock image is Garden Linux."""
        view = fallback_view(self.manifest, arch, [os_version], GARDEN_LINUX_TAG)
        view = with_branch_facts(view, self.hardware)
        return with_only_module_type(view, modules)

    def _fitting(self, request: NodeRequirements, modules: ModuleType | None) -> list[BuiltPair]:
        """Return the pairs that fit, the best first."""
        return fitting_pairs(self.manifest_for(modules), request)


@dataclass(frozen=True)
class StoreView:
    """What is known of the store at one moment."""

    release: VerifiedRelease | None = None
    # When the store last served that release.
    confirmed: datetime | None = None
    # Why the last reading failed, if it did.
    fault: str | None = None

    def is_stale(self, now: datetime) -> bool:
        return self.confirmed is None or now - self.confirmed > STALE_AFTER

    def usable_release(self, now: datetime, *, allow_expired: bool) -> VerifiedRelease | None:
        """Return the release to choose drivers from. With None, every shoot stays as it is."""
        if self.release and has_expired(self.release.manifest, now) and not allow_expired:
            return None
        return self.release


class ReleaseKeeper:
    """Reads the store, and keeps a copy of its manifest in a Secret for the next process."""

    def __init__(
        self,
        client: SeedClient,
        namespace: str,
        settings: LoadedSettings,
        vendor: str | None = None,
    ) -> None:
        """With a `vendor`, it reads that one's store in `vendor_manifests`."""
        self._vendor = vendor
        self._location = settings.vendor_stores[vendor] if vendor else settings.store
        self.view = StoreView()
        self._client = client
        self._address = Address(
            SECRET, namespace, f"{KEPT_SECRET}-{vendor}" if vendor else KEPT_SECRET
        )
        self._settings = settings
        # Another store has its own serials, so what is kept holds for one address alone.
        self._store = sha256_of_bytes(without_credentials(self._location).rstrip("/").encode())
        # The serial and the time of the newest manifest so far.
        self._newest = (0, "")
        self._envelope = b""
        # What the store last served, even if it was refused.
        self._loaded: LoadedManifest | None = None
        self._saved_at = datetime.fromtimestamp(0, UTC)
        # What was last logged about the manifest's end.
        self._expiry: str | None = None

    def load_kept(self) -> None:
        """Take up what an earlier process has kept. Raises `SeedError` if that is not known."""
        secret = self._client.get(self._address) or {}
        data = {name: base64.b64decode(text) for name, text in secret.get("data", {}).items()}
        try:
            record = json.loads(data.get("record", b"{}"))
            if record.get("store") != self._store:
                return
            self._newest = (int(record["serial"]), str(record["time"]))
            if "manifest" in data:
                envelope = zstandard.decompress(data["manifest"])
                name = str(self._address)
                payload = verify_envelope(name, envelope, layout.PAYLOAD_TYPE, self._settings.keys)
                release = VerifiedRelease(
                    parse_manifest(name, payload), self._settings.file.registry
                )
                self._use(release, envelope, datetime.fromisoformat(record["confirmed"]))
        except (GpubakeError, ValueError, KeyError, zstandard.ZstdError) as error:
            _log.warning("the manifest in %s is of no use: %s", self._address, error)

    def refresh(self) -> bool:
        """Read the store once. Return whether the answers for any Shoot may have changed."""
        now = datetime.now(UTC)
        before = self.view
        try:
            self._read_store(now)
        except (GpubakeError, OSError) as error:
            fault = " ".join(str(error).split())
            metrics.MANIFEST_FAILURES.inc()
            if fault != before.fault:
                _log.warning("no new manifest is taken: %s", fault)
            self.view = replace(before, fault=fault)
        after = self.view
        self._warn_of_expiry(now)
        has_recovered = before.is_stale(now) and not after.is_stale(now)
        return after.release is not before.release or has_recovered

    def _warn_of_expiry(self, now: datetime) -> None:
        release = self.view.release
        expiry = describe_expiry(release.manifest, now) if release else None
        if expiry and expiry != self._expiry:
            _log.warning("%s. %s", expiry, RENEW_HINT)
        self._expiry = expiry

    def _read_store(self, now: datetime) -> None:
        loaded = self._load()
        assert loaded.envelope, "with keys, only a signed manifest is loaded"
        release = self.view.release
        is_new = loaded.envelope != self._envelope
        if is_new or not release:
            age = _age_of(loaded.manifest)
            if age < self._newest:
                raise BuildError(
                    f"the store has serial {age[0]} of {age[1]}, after serial {self._newest[0]} "
                    f"of {self._newest[1]}",
                    "Run `gpubake repair` on it. If it was begun anew, delete the Secret "
                    f"{self._address.name} and restart the extension.",
                )
            if not self._vendor:
                require_mirror_registry(loaded, self._settings.file.registry or "")
            elif loaded.manifest.vendor != self._vendor:
                raise BuildError(
                    f"the store for {self._vendor} has the vendor {loaded.manifest.vendor}",
                    "Correct `vendor_manifests`.",
                )
            release = VerifiedRelease(loaded.manifest, self._settings.file.registry)
        # Before it is used, so that no later process goes back behind what a Shoot has got.
        if is_new or now - self._saved_at > _SAVE_INTERVAL:
            self._save(loaded.manifest, loaded.envelope, now)
        self._use(release, loaded.envelope, now)

    def _load(self) -> LoadedManifest:
        """Return the store's manifest. It is large and seldom changes, so it is parsed once."""
        last = self._loaded
        if last and last.store.read(layout.SIGNED_MANIFEST) == last.envelope:
            refuse_rollback(last, self._settings.keys)
            return last
        self._loaded = find_manifest(self._location, self._settings.keys)
        return self._loaded

    def _use(self, release: VerifiedRelease, envelope: bytes, confirmed: datetime) -> None:
        if release is not self.view.release:
            _log.info("using the manifest with serial %s", release.manifest.serial)
        self._envelope = envelope
        self._newest = max(self._newest, _age_of(release.manifest))
        self.view = StoreView(release, confirmed)
        if self._vendor:
            return
        metrics.MANIFEST_SERIAL.set(release.manifest.serial or 0)
        metrics.MANIFEST_CONFIRMED.set(confirmed.timestamp())
        valid_until = release.manifest.valid_until
        metrics.MANIFEST_VALID_UNTIL.set(valid_until.timestamp() if valid_until else 0)

    def _save(self, manifest: Manifest, envelope: bytes, now: datetime) -> None:
        serial, time = _age_of(manifest)
        record = {"store": self._store, "serial": serial, "time": time, "confirmed": time_text(now)}
        data = {"record": json.dumps(record).encode(), "manifest": zstandard.compress(envelope)}
        if len(data["manifest"]) > _MAX_KEPT_BYTES:
            _log.warning("the manifest is too large for a Secret, so a restart needs the store")
            del data["manifest"]
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": self._address.name, "namespace": self._address.namespace},
            "data": {name: base64.b64encode(content).decode() for name, content in data.items()},
        }
        self._client.apply(SECRET, secret)
        self._saved_at = now


def _age_of(manifest: Manifest) -> tuple[int, str]:
    """Return what sorts manifests from the oldest to the newest."""
    return manifest.serial or 0, time_text(manifest.time) if manifest.time else ""
