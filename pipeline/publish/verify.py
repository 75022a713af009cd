"""Checks everything that a signed manifest names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from typing import Literal

from pipeline.clouds.aws import released_amis
from pipeline.clouds.aws.client import Aws
from pipeline.errors import BuildError, GpubakeError, HostError
from pipeline.formats.built_pairs import built_pairs, images_of, installers_of
from pipeline.formats.digests import Blob
from pipeline.formats.manifest import Channel, CloudImage, File, Image, Installer
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.settings.publish import PublishSettings
from pipeline.formats.vendors import NVIDIA
from pipeline.host.progress import Progress, transfer
from pipeline.host.retries import retry
from pipeline.publish.baseline import Baseline, baseline_of
from pipeline.publish.channels import branch_tags_among
from pipeline.publish.clock import now
from pipeline.publish.other_clouds.entries import entries_of
from pipeline.publish.other_clouds.services import Services
from pipeline.publish.transfer.uploader import in_parallel
from pipeline.signing.envelopes import PublicKey
from pipeline.stores import layout
from pipeline.stores.base import Store
from pipeline.stores.derived import current_derived_list
from pipeline.stores.freshness import check_freshness
from pipeline.stores.manifests import LoadedManifest, refuse_rollback
from pipeline.stores.oci import documents
from pipeline.stores.oci.registry import Registry
from pipeline.stores.revisions import ancestors, read_revision

# The subject of the check that the manifest has not expired.
EXPIRY = "valid_until"

Status = Literal["ok", "failed", "skipped", "unreachable"]
# A subject, and a function that raises if something is wrong with it.
NamedCheck = tuple[str, Callable[[], object]]


@dataclass(frozen=True)
class VerifyFinding:
    """The result of one check. `unreachable` means that the check could not be made."""

    subject: str
    status: Status
    detail: str | None = None

    def to_json(self) -> dict[str, object]:
        return {"subject": self.subject, "status": self.status, "detail": self.detail}


@dataclass(frozen=True)
class VerifyScope:
    """Which parts of a release to check."""

    channel: Channel
    repository: OciRepository | None
    checks_amis: bool
    # Files that are over two days old are only looked for, and not hashed.
    is_quick: bool = False
    allows_expired: bool = False
    # The settings with which to reach the uploaded cloud images. None: they are not checked.
    cloud_settings: PublishSettings | None = None


class Verification:
    """One run of `verify`, over a store, its registry and its images in the clouds."""

    def __init__(
        self,
        loaded: LoadedManifest,
        keys: Sequence[PublicKey],
        scope: VerifyScope,
        progress: Progress,
    ) -> None:
        self._loaded = loaded
        self._keys = keys
        self._scope = scope
        self._progress = progress
        self._store = loaded.store
        self._manifest = loaded.manifest
        self._pairs = [each for each in built_pairs(loaded.manifest) if each.is_in(scope.channel)]
        self._images = images_of(self._pairs)
        fallbacks = (each for each in loaded.manifest.fallbacks if each.goes_with(scope.channel))
        self._installers = [*installers_of(self._pairs), *fallbacks]
        self._tags = {installer.tag: installer for installer in self._installers}
        self._tags |= branch_tags_among(loaded.manifest, self._installers)
        self._cloud = cache(Aws)
        self._index = cache(self._read_index)
        self._baseline: Baseline | None = None

    def run(self) -> list[VerifyFinding]:
        findings = [_run_check(("earlier revisions", self._check_history))]
        checks = chain(self._store_checks(), self._registry_checks(), self._ami_checks())
        findings += in_parallel(_run_check, checks)
        return [*findings, *self._cloud_image_findings(), *self._findings_for_unchecked()]

    def _check_history(self) -> None:
        """Check the chain of revisions. A quick run stops at its baseline.

        If the chain breaks before that, there is no baseline, and every file is hashed.
        """
        if self._scope.is_quick:
            self._baseline = baseline_of(self._loaded, now())
        else:
            for _ in ancestors(self._store, self._manifest):
                pass  # Reading a revision checks it.

    def _is_old(self, file: File, *, in_registry: bool = False) -> bool:
        """Return whether the baseline had the file, so that it need not be hashed."""
        baseline = self._baseline
        if not baseline or (in_registry and baseline.registry != self._manifest.registry):
            return False
        return file.file in baseline.files

    def _store_checks(self) -> Iterator[NamedCheck]:
        store = self._store
        yield layout.SIGNED_MANIFEST, partial(refuse_rollback, self._loaded, self._keys)
        if self._manifest.valid_until and not self._scope.allows_expired:
            yield EXPIRY, partial(check_freshness, self._manifest, allow_expired=False)
        yield layout.DERIVED, self._check_derived
        # It comes with the first installer, and other vendors have none.
        if self._manifest.vendor == NVIDIA:
            path, content = layout.MARKER
            yield path, partial(self._check_hash, store, File.of(path, Blob.of(content)))
        artifacts: list[Image | Installer] = [*self._images, *self._installers]
        files = [file for artifact in artifacts for file in layout.files_of(artifact)]
        files += [built.pair.evidence_file for built in self._pairs if built.pair.evidence_file]
        files += layout.record_files(self._manifest)
        for file in {file.file: file for file in files}.values():
            check = _check_presence if self._is_old(file) else self._check_hash
            yield file.file, partial(check, store, file)
        for tag, installer in self._tags.items():
            yield f"oci:{tag}", partial(self._check_tag_in_store, tag, installer)
        for installer in self._installers:
            if self._is_old(installer.signature[0]):
                continue
            yield (
                f"signature of oci:{installer.tag}",
                partial(self._check_stored_signature, installer),
            )

    def _registry_checks(self) -> Iterator[NamedCheck]:
        if not self._scope.repository:
            return
        registry = Registry(self._scope.repository)
        blobs = [file for installer in self._installers for file in installer.blobs[1:]]
        for file in {file.sha256: file for file in blobs}.values():
            is_old = self._is_old(file, in_registry=True)
            check = _check_pushed if is_old else self._check_hash
            yield registry.name_of(file.sha256), partial(check, registry, file)
        for tag, installer in self._tags.items():
            yield f"{registry.location}:{tag}", partial(_check_tag, registry, tag, installer)
        for installer in self._installers:
            if self._is_old(installer.signature[0], in_registry=True):
                continue
            name = f"signature of {registry.location}:{installer.tag}"
            yield name, partial(self._check_pushed_signature, registry, installer)

    def _ami_checks(self) -> Iterator[NamedCheck]:
        if not self._scope.checks_amis:
            return
        for image in self._images:
            for region, ami in image.amis.items():
                yield f"{ami} in {region}", partial(self._check_ami, image, region)

    def _cloud_image_findings(self) -> Iterator[VerifyFinding]:
        settings = self._scope.cloud_settings
        services = Services(settings) if settings else None
        for entry in entries_of(self._images):
            if entry.origin != "uploaded":
                yield VerifyFinding(str(entry), "skipped", "stated by the user, and never seen")
            elif not services:
                yield VerifyFinding(str(entry), "skipped", "cloud images were not checked")
            else:
                yield _run_check((str(entry), partial(_check_upload, services, entry)))

    def _findings_for_unchecked(self) -> Iterator[VerifyFinding]:
        """Yield a finding for each thing that this run has not checked."""
        if self._baseline:
            subject = f"what serial {self._baseline.serial} had"
            yield VerifyFinding(subject, "skipped", "only looked for; without --quick it is hashed")
        covered = {artifact.id for artifact in (*self._images, *self._installers)}
        for artifact in (*self._manifest.images, *self._manifest.all_installers):
            if artifact.id not in covered:
                yield VerifyFinding(artifact.id, "skipped", f"not in channel {self._scope.channel}")
        if not self._scope.checks_amis:
            for image in self._images:
                for region, ami in image.amis.items():
                    yield VerifyFinding(f"{ami} in {region}", "skipped", "AMIs were not checked")
        if self._manifest.registry and not self._scope.repository:
            yield VerifyFinding(self._manifest.registry, "skipped", "the registry was not checked")

    def _check_hash(self, store: Store, file: File) -> None:
        def attempt() -> None:
            with transfer(
                self._progress, f"verify {store.name_of(file.file)}", file.size
            ) as advance:
                for chunk in store.checked_chunks(file):
                    advance(len(chunk))

        retry(attempt)

    def _check_derived(self) -> None:
        derived = current_derived_list(self._store, self._loaded.payload, self._keys)
        for file in derived.files:
            self._check_hash(self._store, file)
        # An earlier gpubake, whose list has no serial, saved a revision only when it replaced it.
        if derived.serial:
            self._check_own_revision(derived.serial)

    def _check_own_revision(self, serial: int) -> None:
        revision = read_revision(self._store, serial)
        if not revision:
            raise self._store.absent(layout.revision(serial))
        if revision.envelope() != self._loaded.envelope:
            raise BuildError(f"{revision.name} has changed")

    def _read_index(self) -> dict[str, Blob]:
        return documents.tags_in(self._store.name_of(layout.INDEX), self._store.read(layout.INDEX))

    def _check_tag_in_store(self, tag: str, installer: Installer) -> None:
        blob = self._index().get(tag)
        name = f"tag {tag} in {self._store.name_of(layout.INDEX)}"
        _check_digest(name, f"sha256:{blob.sha256}" if blob else None, installer)

    def _check_stored_signature(self, installer: Installer) -> None:
        blob = self._index().get(documents.signature_tag(installer.digest))
        document = self._store.document(layout.blob_file(blob)) if blob else b""
        self._check_signature(self._store, document, installer)

    def _check_pushed_signature(self, registry: Registry, installer: Installer) -> None:
        document = registry.manifest(documents.signature_tag(installer.digest))
        self._check_signature(registry, document or b"", installer)

    def _check_signature(self, store: Store, document: bytes, installer: Installer) -> None:
        for layer in documents.layers_in(document):
            claim = store.document(layout.blob_file(documents.blob_of(layer)))
            is_signed = any(key.accepts(documents.signature_of(layer), claim) for key in self._keys)
            if is_signed and documents.claimed_digest(claim) == installer.digest:
                return
        raise BuildError(f"{installer.tag} in {store.location} has no signature by that key")

    def _check_ami(self, image: Image, region: str) -> None:
        name = f"{image.amis[region]} of {image.id}"
        entry = released_amis.describe(self._cloud(region), image.amis[region])
        if not entry:
            raise BuildError(f"{name} is missing in {region}, or not shared with this account")
        if entry["State"] != "available":
            raise BuildError(f"{name} in {region} is {entry['State']}")
        # The disk's hash is read from the name, since another account cannot see the tags.
        if image.sha256[:16] not in entry.get("Name", ""):
            raise BuildError(f"{name} in {region} was made from another disk")


def _check_upload(services: Services, entry: CloudImage) -> None:
    services.holding(entry).check(entry)


def _check_presence(store: Store, file: File) -> None:
    if not store.has(file):
        raise BuildError(f"{store.name_of(file.file)} is missing, or has another size")


def _check_pushed(registry: Registry, file: File) -> None:
    if not registry.has_blob(file):
        raise registry.absent(file.file)


def _check_tag(registry: Registry, tag: str, installer: Installer) -> None:
    _check_digest(f"tag {registry.location}:{tag}", registry.digest_of(tag), installer)


def _check_digest(name: str, digest: str | None, installer: Installer) -> None:
    if digest is None:
        raise BuildError(f"{name} is missing")
    if digest != installer.digest:
        raise BuildError(f"{name} has moved: it is {digest}, and should be {installer.digest}")


def _run_check(named_check: NamedCheck) -> VerifyFinding:
    subject, check = named_check
    try:
        check()
    except GpubakeError as error:
        status: Status = "unreachable" if isinstance(error, HostError) else "failed"
        return VerifyFinding(subject, status, error.message)
    return VerifyFinding(subject, "ok")
