"""The task `scan --to`: scans a store, and records the result in it."""

from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.formats.built_pairs import built_pairs
from pipeline.formats.manifest import Manifest
from pipeline.host.reporter import Reporter
from pipeline.project.fallback_selection import fallbacks_of, pairs_beside_fallbacks
from pipeline.publish.clock import now
from pipeline.publish.gate import Gatekeeper, fallback_warnings
from pipeline.publish.scan_record import with_scan
from pipeline.publish.tasks.store_access import StoreAccess
from pipeline.publish.tasks.store_change import StoreChange
from pipeline.stores.manifests import LoadedManifest, refuse_rollback
from pipeline.text.printout import BLANK_LINE, Line, Printout, Remark
from pipeline.vulnerabilities.assessor import Assessor
from pipeline.vulnerabilities.feeds import open_feeds
from pipeline.vulnerabilities.tasks.scan import ScanArgs, ScanResult


@dataclass(frozen=True)
class RecordScanArgs:
    store: StoreAccess
    # Its `source` is not used. Its choice of pairs narrows what is shown, and not what is recorded.
    scan: ScanArgs
    dry_run: bool = False


@dataclass(frozen=True)
class RecordScanResult(ScanResult):
    # None if a feed was faulty, so that nothing was recorded.
    change: StoreChange | None = None

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"store": self.change.to_json() if self.change else None}

    def describe(self) -> Printout:
        if self.scan.artifacts:
            yield from super().describe()
        else:
            yield Line("None of these pairs is in that channel. --channel deprecated shows all.")
        if self.change:
            yield BLANK_LINE
            yield from self.change.describe()

    def remarks(self) -> Iterable[Remark]:
        yield from super().remarks()
        if not self.change:
            yield Remark("The scan was not recorded. The store keeps its last good one, if any.")


def run_record_scan(args: RecordScanArgs, reporter: Reporter) -> RecordScanResult:
    """Scan every pair of the store, also the withdrawn ones, which release notes compare with."""
    asked = args.scan
    loaded = _read_verified(args.store, reporter)
    whole = loaded.manifest
    chosen = pairs_beside_fallbacks(whole, asked.os_versions, asked.drivers)
    fallbacks = fallbacks_of(whole, asked.os_versions, asked.drivers)
    with open_feeds(asked.feeds, reporter) as feeds:
        scan = Assessor(feeds, loaded.store, whole).scan(built_pairs(whole), whole.fallbacks)

    change = None
    if not scan.feed_problems:
        with args.store.open_writer(reporter, dry_run=args.dry_run) as writer:

            def edit(manifest: Manifest) -> Manifest:
                return with_scan(writer, args.store.with_policy(manifest, reporter), scan)

            change = StoreChange(writer.update(edit), (), writer.uploader.actions, args.dry_run)
        if gate := change.manifest.gate:
            keeper = Gatekeeper(gate, scan, now())
            for text in fallback_warnings(keeper, change.manifest, change.manifest.fallbacks):
                reporter.warn(text)

    ids = {name for built in chosen if built.is_in(asked.channel) for name in built.ids}
    ids |= {each.id for each in fallbacks if each.goes_with(asked.channel)}
    artifacts = tuple(artifact for artifact in scan.artifacts if artifact.id in ids)
    shown = scan.model_copy(update={"artifacts": artifacts})
    return RecordScanResult(shown, asked.threshold, asked.lists_all, change)


def _read_verified(access: StoreAccess, reporter: Reporter) -> LoadedManifest:
    """Read the manifest as a writer does, so that a wrong key shows before the feeds are read."""
    with access.open_writer(reporter, dry_run=True) as writer:
        writer.refuse_mirror()
        _, loaded = writer.read()
        if not loaded:
            raise InputError(f"nothing is published at {writer.store.location}", "Check --to.")
        refuse_rollback(loaded, writer.trusted)
    return loaded
