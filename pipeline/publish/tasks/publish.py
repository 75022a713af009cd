"""The task `publish`: releases the pairs of a build in channel preview."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.formats.built_pairs import BuiltPair, built_pairs, built_pairs_of, images_of
from pipeline.formats.manifest import Manifest, Pair
from pipeline.formats.versions import starts_with
from pipeline.host.reporter import Reporter
from pipeline.project.fallback_selection import fallbacks_of, pairs_beside_fallbacks
from pipeline.project.output_dir import OutputDir
from pipeline.project.selection import ALL_PAIRS, PairSelection
from pipeline.publish import channels
from pipeline.publish.clock import now
from pipeline.publish.gate import Gatekeeper, fallback_warnings
from pipeline.publish.other_clouds.entries import warn_of_dropped
from pipeline.publish.other_clouds.stated import Statement, parse_statement, with_statements
from pipeline.publish.release import REJECTED_HINT, PublishRequest, Release
from pipeline.publish.table_rows import with_tables
from pipeline.publish.tasks.statements import check_expiry, check_override
from pipeline.publish.tasks.store_access import StoreAccess
from pipeline.publish.tasks.store_change import NotedFallback, NotedPair, StoreChange
from pipeline.publish.transfer.check_details import split_off_check_texts
from pipeline.publish.withdrawal import no_image_to_expire
from pipeline.stores.folder import FolderStore
from pipeline.text.plurals import count_of
from pipeline.text.printout import Remark


@dataclass(frozen=True)
class PublishArgs:
    store: StoreAccess
    # The output folder of `build` and `smoke`.
    out: Path
    selection: PairSelection = ALL_PAIRS
    # Why to go ahead although required tests have not passed.
    override: str | None = None
    # The images' last day of service, as YYYY-MM-DD.
    expires: str = ""
    dry_run: bool = False
    # The images that the user has imported, each as CLOUD[/REGION]=ID[@IMAGE].
    cloud_images: Sequence[str] = ()


@dataclass(frozen=True)
class PublishResult(StoreChange):
    held_back: Sequence[BuiltPair]
    # The pairs in service that have now failed a test.
    regressed: Sequence[BuiltPair]
    has_held_fallbacks: bool = False

    @property
    def exit_code(self) -> int:
        return 1 if self.held_back or self.regressed or self.has_held_fallbacks else 0

    def remarks(self) -> Iterable[Remark]:
        if self.held_back:
            pairs = count_of(len(self.held_back), "pair was", "pairs were")
            yield Remark(f"{pairs} held back. {REJECTED_HINT}")
        if self.regressed:
            pairs = count_of(len(self.regressed), "pair in service has", "pairs in service have")
            pronoun = "it" if len(self.regressed) == 1 else "them"
            yield Remark(f"{pairs} failed a test. Withdraw or retest {pronoun}.")


def run_publish(args: PublishArgs, reporter: Reporter) -> PublishResult:
    """Upload the selected pairs that have passed their tests, and sign a new manifest."""
    output = OutputDir(args.out)
    statements = [parse_statement(text) for text in args.cloud_images]
    if statements and not args.expires and not output.manifest_path.exists():
        return _record_without_a_build(args, statements, reporter)
    request = replace(_make_request(args, output, reporter), statements=statements)
    origins = [FolderStore(output.folder)]
    with args.store.open_writer(reporter, dry_run=args.dry_run, origins=origins) as writer:
        release = Release(writer, output, args.store.settings, request)
        manifest = release.publish()
        tags = {each.tag for each in request.fallbacks}
        published = [each for each in manifest.fallbacks if each.tag in tags]
        if published and (keeper := Gatekeeper.of(writer.store, manifest, now())):
            for text in fallback_warnings(keeper, manifest, published):
                reporter.warn(text)

    accepted = release.admission.accepted
    rejected = release.admission.rejected
    noted = []
    for built_pair in accepted:
        channel = built_pair.pair.known_channel or "preview"
        noted.append(NotedPair(built_pair, channels.missing_evidence(built_pair, channel)))
    for built_pair, why in rejected:
        noted.append(NotedPair(built_pair, f"held back: {why}"))
    held = {tag: f"held back: {why}" for tag, why in release.held_fallbacks.items()}
    return PublishResult(
        manifest,
        noted,
        writer.uploader.actions,
        args.dry_run,
        held_back=[built_pair for built_pair, _ in rejected],
        regressed=[built_pair for built_pair in accepted if channels.has_regressed(built_pair)],
        has_held_fallbacks=bool(held),
        fallbacks=[NotedFallback(each, held.get(each.tag)) for each in request.fallbacks],
    )


def _record_without_a_build(
    args: PublishArgs, statements: Sequence[Statement], reporter: Reporter
) -> PublishResult:
    """Add cloud images to a release that is published already. That needs none of its files."""
    reporter.tell(f"note: {args.out} holds no build, so only the cloud images are recorded")
    selection = args.selection
    with args.store.open_writer(reporter, dry_run=args.dry_run) as writer:

        def edit(before: Manifest) -> Manifest:
            chosen = built_pairs_of(before, selection.os_versions, selection.drivers)
            after = with_statements(before, statements, images_of(chosen), writer.uploader)
            warn_of_dropped(before, after, writer.uploader.progress)
            return after

        manifest = writer.update(edit)
    return PublishResult(manifest, (), writer.uploader.actions, args.dry_run, (), ())


def _make_request(args: PublishArgs, output: OutputDir, reporter: Reporter) -> PublishRequest:
    built, check_texts = split_off_check_texts(output.built_manifest())
    selection = args.selection
    gaps = [
        pair for pair in built.pairs if pair.status != "built" and _is_selected(pair, selection)
    ]
    if selection.is_everything:
        # There may be none: a scheduled build holds only what the store lacked.
        chosen = built_pairs(built)
    else:
        chosen = pairs_beside_fallbacks(built, selection.os_versions, selection.drivers)
    if args.expires and chosen and not images_of(chosen):
        raise no_image_to_expire()
    override = check_override(args.override)
    expires = check_expiry(args.expires)
    fallbacks = fallbacks_of(built, selection.os_versions, selection.drivers)
    return PublishRequest(
        built.name,
        chosen,
        gaps,
        check_texts,
        override,
        expires,
        with_policy=lambda manifest: args.store.with_policy(manifest, reporter),
        with_tables=lambda manifest: with_tables(built.tables, manifest),
        fallbacks=fallbacks,
        vendor=built.vendor,
    )


def _is_selected(pair: Pair, selection: PairSelection) -> bool:
    if selection.os_versions and pair.os_version not in selection.os_versions:
        return False
    if selection.drivers:
        return any(starts_with(pair.driver, version) for version in selection.drivers)
    return True
