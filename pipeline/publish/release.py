"""Publishes a build in a fixed order: installers, then node images, and the manifest last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import TypeVar

from pipeline.errors import BuildError, InputError
from pipeline.formats.attestations import provenance
from pipeline.formats.built_pairs import BuiltPair, images_of, installers_of
from pipeline.formats.manifest import Artifact, Fallback, File, Image, Installer, Manifest, Pair
from pipeline.formats.settings.publish import PublishSettings
from pipeline.formats.vendors import NVIDIA, TITLES, KnownVendor
from pipeline.project.output_dir import OutputDir
from pipeline.publish.amis.publishing import AmiPublisher
from pipeline.publish.clock import now
from pipeline.publish.fallbacks.admission import reason_to_hold_back
from pipeline.publish.fallbacks.entries import with_fallbacks
from pipeline.publish.gate import Gatekeeper
from pipeline.publish.manifest_writer import ManifestWriter
from pipeline.publish.merge_release import Admission, admit, merge_release
from pipeline.publish.other_clouds.entries import warn_of_dropped
from pipeline.publish.other_clouds.services import store_hash
from pipeline.publish.other_clouds.stated import Statement, with_statements
from pipeline.publish.other_clouds.uploads import ImageUploader, update_marks
from pipeline.publish.preconditions import (
    refuse_other_bytes,
    refuse_proprietary,
    refuse_stock_among_images,
    refuse_unnamed_registry,
)
from pipeline.publish.release_notes import new_versions, with_notes
from pipeline.publish.transfer.check_details import CheckTexts, EvidenceFileWriter
from pipeline.publish.transfer.uploader import in_parallel, signature_tags
from pipeline.stores import layout
from pipeline.stores.base import AbsentError, ChangedError
from pipeline.stores.folder import FolderStore
from pipeline.stores.oci.login import create_if_ecr

A = TypeVar("A", bound=Artifact)

REJECTED_HINT = (
    "Run `gpubake smoke` for missing evidence, and exclude in the matrix what is withdrawn. Or "
    "pass --override REASON, which the manifest will show."
)


@dataclass(frozen=True)
class PublishRequest:
    """What to publish of a build."""

    name: str
    chosen: Sequence[BuiltPair]
    # The cells of the matrix that were not built.
    gaps: Sequence[Pair]
    # The pairs' passed checks, from `split_off_check_texts`.
    texts: CheckTexts
    override: str | None
    expires: date | None
    # Adds the matrix's `valid_days` and `gate`.
    with_policy: Callable[[Manifest], Manifest]
    # Adds the matrix's tables, and what self-picking nodes need of them.
    with_tables: Callable[[Manifest], Manifest]
    # The images that the user has imported into a cloud.
    statements: Sequence[Statement] = ()
    fallbacks: Sequence[Fallback] = ()
    vendor: KnownVendor = NVIDIA


class Release:
    """One run of `publish`. Afterwards, `admission` says which pairs were accepted."""

    def __init__(
        self,
        writer: ManifestWriter,
        output_dir: OutputDir,
        settings: PublishSettings,
        request: PublishRequest,
    ) -> None:
        self._writer = writer
        self._output_dir = output_dir
        self._settings = settings
        self._request = request
        self._store = writer.store
        self._uploader = writer.uploader
        self._output = FolderStore(output_dir.folder)
        self._amis = AmiPublisher(self._uploader, self._store)
        self._uploads = ImageUploader(self._uploader, output_dir, settings)
        self.admission = Admission([], [])
        # By its tag, why a fallback installer was not published.
        self.held_fallbacks: dict[str, str] = {}

    def publish(self) -> Manifest:
        refuse_proprietary(installers_of(self._request.chosen), private=self._settings.private)
        first = Manifest.empty(self._request.name, self._request.vendor)
        try:
            manifest = self._writer.update(self._upload_release, first=first)
        except (AbsentError, ChangedError) as error:
            raise BuildError(error.message, "Run `gpubake build` to restore it.") from None
        # A new driver puts a withdrawn image back in service.
        images = {built.pair.image for built in self.admission.accepted}
        update_marks(self._uploader, self._settings, manifest, images)
        return manifest

    def _upload_release(self, before: Manifest) -> Manifest:
        """Upload the release's files, and return the manifest that names them.

        This runs again if another writer commits first.
        """
        self._check_preconditions(before)
        self.admission = admit(before, self._request.chosen, self._request.override, now())
        after = self._merge(before)
        statements = self._request.statements
        after = with_statements(after, statements, images_of(self._request.chosen), self._uploader)
        installers = self._prepare_installers(before, after)
        images = self._prepare_images(before, after)
        if images:
            self._amis.preflight(images, self._settings)
            self._uploads.preflight(images, [each.id.text for each in statements])
        elif self.admission.accepted and self._settings.ami_region:
            self._uploader.progress.note("note: no AMI is made, as these pairs have no image")

        self._send_installers(before, after, installers)
        images = self._send_images(images)
        images = [self._uploads.publish(image, store_hash(self._store, after)) for image in images]
        after = self._send_evidence_files(before, after)
        fallbacks = [each for each in installers if isinstance(each, Fallback)]
        precompiled = [each for each in installers if not isinstance(each, Fallback)]
        after = after.model_copy(
            update={
                "installers": _replace_entries(after.installers, precompiled),
                "fallbacks": _replace_entries(after.fallbacks, fallbacks),
                "images": _replace_entries(after.images, images),
            }
        )
        warn_of_dropped(before, after, self._uploader.progress)
        return with_notes(self._writer, after, new_versions(before, after))

    def _check_preconditions(self, before: Manifest) -> None:
        request = self._request
        if before.vendor != request.vendor:
            raise InputError(
                f"{self._store.location} is for {TITLES[before.vendor]}'s GPUs, and this build is "
                f"for {TITLES[request.vendor]}'s",
                "Give each vendor's matrix a store of its own.",
            )
        if before.name != request.name:
            raise InputError(
                f"{self._store.location} holds {before.name}, and this build is {request.name}",
                "Give each matrix name a store of its own.",
            )
        if not request.chosen and not request.fallbacks and not before.serial:
            raise InputError("the manifest has no built pair", "Run `gpubake build` first.")
        refuse_stock_among_images(before, self._store, request.chosen)
        refuse_other_bytes(before, self._store, request.chosen, self._output, request.fallbacks)

    def _merge(self, before: Manifest) -> Manifest:
        """Return the manifest with the accepted pairs, whose artifacts have no files yet."""
        accepted = self.admission.accepted
        rejected = self.admission.rejected
        if rejected and not accepted:
            lines = "".join(f"\n    {built}: {reason}" for built, reason in rejected)
            raise BuildError(f"nothing was sent: no pair is ready:{lines}", REJECTED_HINT)
        gaps = [*self._request.gaps, *_gaps_for_failed_tests(rejected)]
        merged = self._request.with_policy(merge_release(before, accepted, gaps))
        after = self._request.with_tables(self._admit_fallbacks(merged))
        return after.model_copy(update={"registry": self._settings.registry or before.registry})

    def _admit_fallbacks(self, merged: Manifest) -> Manifest:
        """Return the manifest with the new fallback installers. A published entry stays."""
        rejected = [built for built, _ in self.admission.rejected]
        keeper = Gatekeeper.of(self._store, merged, now()) if self._request.fallbacks else None
        gate = keeper.objection_to_driver if keeper else None
        self.held_fallbacks = {
            each.tag: reason
            for each in self._request.fallbacks
            if (reason := reason_to_hold_back(each, merged, rejected, gate))
        }
        return with_fallbacks(merged, (*self._accepted_fallbacks(), *merged.fallbacks))

    def _accepted_fallbacks(self) -> list[Fallback]:
        return [each for each in self._request.fallbacks if each.tag not in self.held_fallbacks]

    def _prepare_installers(self, before: Manifest, after: Manifest) -> list[Installer]:
        """Return the signed entries of the installers that must be sent."""
        published = {installer.id for installer in before.all_installers}
        accepted = (*installers_of(self.admission.accepted), *self._accepted_fallbacks())
        built = {installer.id: installer for installer in accepted}
        if after.registry != before.registry:
            # A new registry must have every installer before the manifest sends nodes there.
            to_send = list(after.all_installers)
        else:
            to_send = [installer for installer in after.all_installers if installer.id in built]
        refuse_proprietary(to_send, private=self._settings.private)
        if after.registry and not self._settings.registry:
            new = [installer for installer in to_send if installer.id not in published]
            refuse_unnamed_registry(new, after.registry)
        signed = []
        for installer in to_send:
            entry = installer
            if entry.id in built:
                entry = self._with_blobs(entry, built[entry.id])
                entry = self._with_attestations(
                    entry, built[entry.id], is_published=entry.id in published
                )
            signed.append(self._writer.sign_installer(entry, after))
        return signed

    def _prepare_images(self, before: Manifest, after: Manifest) -> list[Image]:
        """Return the entries of the images that must be sent."""
        published = {image.id for image in before.images}
        entries = {image.id: image for image in after.images}
        return [
            self._with_attestations(entries[built.id], built, is_published=built.id in published)
            for built in images_of(self.admission.accepted)
        ]

    def _with_blobs(self, entry: Installer, built: Installer) -> Installer:
        """Return the entry with its files. Raise if the output folder no longer has them."""
        try:
            blobs = self._output_dir.blobs_of(built)
        except (FileNotFoundError, ValueError, LookupError):
            blobs = []
        if not blobs or f"sha256:{blobs[0].sha256}" != built.digest:
            folder = self._output_dir.folder
            raise ChangedError(f"{built.tag} in {folder} is missing or has changed")
        files = entry.blobs or tuple(layout.blob_file(blob) for blob in blobs)
        return entry.model_copy(update={"blobs": files})

    def _with_attestations(self, entry: A, built: Artifact, *, is_published: bool) -> A:
        """Return the entry with its SBOM and its signed provenance.

        Those from its first release stay, unless they are missing or damaged.
        """
        blob_source = self._uploader.blob_source

        def is_intact(file: File | None) -> bool:
            if not is_published or not file:
                return False
            return self._uploader.is_intact(self._store, file)

        if is_intact(entry.sbom) and is_intact(entry.provenance):
            return entry
        if not built.sbom or not built.provenance:
            raise InputError(f"{built.id} has no SBOM", "Run `gpubake build` again.")
        new: dict[str, object] = {}
        if not is_intact(entry.sbom):
            blob = blob_source.add(self._output.document(built.sbom))
            new["sbom"] = layout.artifact_file("sboms", entry.id, ".cdx.json", blob)
        if not is_intact(entry.provenance):
            statement = self._output.document(built.provenance)
            blob = blob_source.add(self._writer.sign(provenance.PAYLOAD_TYPE, statement))
            new["provenance"] = layout.artifact_file("provenance", entry.id, ".intoto.json", blob)
            new["inputs_sha256"] = built.inputs_sha256
        return entry.model_copy(update=new)

    def _send_installers(
        self, before: Manifest, after: Manifest, installers: list[Installer]
    ) -> None:
        """Send the installers to the store and then to the registry, which is checked first."""
        uploader = self._uploader
        registry = self._writer.registry(after)
        is_new_registry = after.registry != before.registry
        published = {installer.id for installer in before.all_installers}
        pushed = set() if is_new_registry else published
        if registry:
            if not uploader.dry_run:
                create_if_ecr(registry.repository)
            uploader.check_tags(registry, (each for each in installers if each.id not in pushed))
            if is_new_registry:
                uploader.claim_registry(registry, self._store)
        new = [installer for installer in installers if installer.id not in published]
        files = [file for installer in installers for file in layout.files_of(installer)]
        new_blobs = {file.file for installer in new for file in installer.blobs}
        uploader.upload_files(self._store, files, to_hash=new_blobs)
        uploader.tag_in_store(self._store, signature_tags(installers), fixed=new)
        if registry:
            uploader.push_installers(registry, installers, pushed)

    def _send_images(self, images: list[Image]) -> list[Image]:
        """Upload the images and then make their AMIs. Return their complete entries."""
        downloads = self._compress_disks(images)
        images = [
            image.model_copy(
                update={
                    "download": downloads.get(image.id),
                    "expires": self._request.expires or image.expires,
                }
            )
            for image in images
        ]
        files = [file for image in images for file in layout.files_of(image)]
        self._uploader.upload_files(self._store, files)
        return [
            self._amis.publish(image, self._output_dir.folder / image.file, self._settings)
            for image in images
        ]

    def _compress_disks(self, images: list[Image]) -> dict[str, File]:
        """Return each image's compressed disk by its id. A dry run compresses none."""
        uploader = self._uploader
        downloads = {}

        def compress(image: Image) -> None:
            if image.download and uploader.is_intact(self._store, image.download):
                downloads[image.id] = image.download
            elif uploader.dry_run:
                uploader.record("upload", f"images/{image.id}, compressed", self._store.location)
            else:
                downloads[image.id] = uploader.blob_source.compress(image, self._output)

        in_parallel(compress, images)
        return downloads

    def _send_evidence_files(self, before: Manifest, after: Manifest) -> Manifest:
        files = EvidenceFileWriter(self._store, self._uploader, before, self._request.texts)
        pairs = (built.pair for built in self.admission.accepted)
        return files.write_files(after, (pair for pair in pairs if not files.is_current(pair)))


def _gaps_for_failed_tests(rejected: Sequence[tuple[BuiltPair, str]]) -> list[Pair]:
    """Return a gap, with the reason, for each pair that failed in a VM or in a cluster.

    Untested ones get none.
    """
    gaps = []
    for built, reason in rejected:
        in_vm = [run for run in built.pair.evidence if run.level == "vm" and run.result == "failed"]
        if failure := in_vm[-1] if in_vm else built.cluster_failure:
            update = {"status": "failed", "reason": f"{reason}: {failure.reason}"}
            gaps.append(built.pair.model_copy(update=update))
    return gaps


def _replace_entries(entries: Sequence[A], new: Sequence[A]) -> tuple[A, ...]:
    return tuple({artifact.id: artifact for artifact in (*entries, *new)}.values())
