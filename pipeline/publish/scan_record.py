"""Records a scan in a store, in place of the last one."""

import zstandard

from pipeline.errors import BuildError, HostError
from pipeline.formats.manifest import Manifest, RecordedScan
from pipeline.formats.scan import Scan
from pipeline.publish.channels import pairs_in_service
from pipeline.publish.clock import now
from pipeline.publish.manifest_writer import ManifestWriter
from pipeline.publish.release_notes import with_vulnerabilities_in_notes
from pipeline.stores import layout


def with_scan(writer: ManifestWriter, manifest: Manifest, scan: Scan) -> Manifest:
    """Upload the scan and the notes that it completes. Raise if it must not replace the last."""
    if problems := scan.feed_problems:
        raise HostError(f"the scan was not recorded: {problems[0]}", "The last good one stays.")
    _refuse_unread_artifacts(manifest, scan)
    # One that is dated in the future has had a wrong clock, and must not stay until then.
    if manifest.scan and scan.time < manifest.scan.time <= now():
        raise BuildError(
            f"the scan was not recorded: {writer.store.location} has a later one",
            "Another run has scanned meanwhile.",
        )
    blob = writer.uploader.blob_source.add(zstandard.compress(scan.render().encode()))
    file = RecordedScan(file=layout.scan_path(blob), time=scan.time, **blob.model_dump())
    writer.uploader.upload_file(writer.store, file)
    return with_vulnerabilities_in_notes(writer, manifest.model_copy(update={"scan": file}), scan)


def _refuse_unread_artifacts(manifest: Manifest, scan: Scan) -> None:
    """Raise if the scan could not read what an artifact in service holds."""
    in_service = {name for built in pairs_in_service(manifest) for name in built.ids}
    in_service |= {each.id for each in manifest.fallbacks if not each.withdrawal}
    for artifact in scan.artifacts:
        for gap in artifact.not_assessed:
            if not gap.package and artifact.id in in_service:
                raise BuildError(
                    f"the scan was not recorded: {artifact.id} was not assessed: {gap.reason}",
                    "The last good one stays. Run this again. If the file is lost, publish that "
                    "pair again or withdraw it.",
                )
