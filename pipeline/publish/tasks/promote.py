"""The task `promote`: moves pairs to channel supported, or withdrawn ones back to preview."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.errors import InputError
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Manifest, Subject
from pipeline.host.reporter import Reporter
from pipeline.project.selection import PairSelection
from pipeline.publish import channels
from pipeline.publish.clock import now
from pipeline.publish.fallbacks.entries import restore_fallbacks
from pipeline.publish.gate import Gatekeeper, describe_ended_risks
from pipeline.publish.manifest_writer import ManifestWriter
from pipeline.publish.other_clouds.uploads import update_marks
from pipeline.publish.policy import with_policy
from pipeline.publish.tasks.named_pairs import (
    named_fallbacks_of,
    named_pairs_of,
    noted_fallbacks_of,
    require_named_pairs,
    with_withdrawal_reasons,
)
from pipeline.publish.tasks.statements import check_override
from pipeline.publish.tasks.store_access import StoreAccess
from pipeline.publish.tasks.store_change import StoreChange
from pipeline.stores.base import Store


@dataclass(frozen=True)
class PromoteArgs:
    store: StoreAccess
    selection: PairSelection
    # Why to go ahead although required tests have not passed, or the gate objects.
    override: str | None = None
    # Return withdrawn pairs to preview, instead of promoting.
    restore: bool = False
    dry_run: bool = False


def run_promote(args: PromoteArgs, reporter: Reporter) -> StoreChange:
    """Promote or restore the selected pairs, and sign a new manifest."""
    override = check_override(args.override)
    require_named_pairs(args.selection)
    # The store may have no gate yet, or a milder one.
    if args.store.gate_fault and not args.restore:
        raise args.store.gate_fault

    with args.store.open_writer(reporter, dry_run=args.dry_run) as writer:
        _record_new_gate(args, writer, reporter)

        def edit(before: Manifest) -> Manifest:
            manifest = args.store.with_policy(before, reporter)
            chosen = named_pairs_of(manifest, args.selection)
            if not args.restore and not chosen:
                raise InputError(
                    "that driver has only a fallback installer, which is in no channel",
                    "Nothing tests what it compiles. It is in service from `publish` on.",
                )
            if not args.restore:
                return _promote(writer.store, manifest, chosen, override, reporter)
            lifted = _subjects_of(args.selection)
            _warn_of_other_withdrawals(chosen, lifted, reporter)
            manifest = restore_fallbacks(manifest, named_fallbacks_of(manifest, args.selection))
            return channels.restore(manifest, chosen, lifted, override, now())

        manifest = writer.update(edit, adds_files=False)
        moved = named_pairs_of(manifest, args.selection)
        if args.restore:
            images = {built.pair.image for built in moved}
            update_marks(writer.uploader, args.store.settings, manifest, images)
    noted = with_withdrawal_reasons(moved)
    fallbacks = noted_fallbacks_of(manifest, args.selection) if args.restore else []
    return StoreChange(manifest, noted, writer.uploader.actions, args.dry_run, fallbacks=fallbacks)


def _record_new_gate(args: PromoteArgs, writer: ManifestWriter, reporter: Reporter) -> None:
    """Give the matrix's gate a write of its own, if the store has another or none.

    Otherwise a run that the gate stops could be repeated with no matrix, and pass.
    """
    _, current = writer.read()
    if not current or args.dry_run or args.store.matrix_name != current.manifest.name:
        return
    if with_policy(current.manifest, args.store.settings).gate != current.manifest.gate:
        writer.update(lambda before: args.store.with_policy(before, reporter), adds_files=False)


def _promote(
    store: Store,
    manifest: Manifest,
    chosen: Sequence[BuiltPair],
    override: str | None,
    reporter: Reporter,
) -> Manifest:
    keeper = Gatekeeper.of(store, manifest, now())
    if not keeper:
        return channels.promote(manifest, chosen, override, now())
    for text in describe_ended_risks(manifest, now()):
        reporter.warn(text)
    after = channels.promote(manifest, chosen, override, now(), keeper.objection_to)
    for text in keeper.describe_passed():
        reporter.tell(f"note: {text}")
    return after


def _subjects_of(selection: PairSelection) -> list[Subject]:
    """Return the kinds of withdrawal that restoring these pairs lifts."""
    subjects: list[Subject] = []
    if selection.os_versions:
        subjects.append("os")
    if selection.drivers:
        subjects.append("driver")
    return subjects


def _warn_of_other_withdrawals(
    chosen: Sequence[BuiltPair], lifted: Sequence[Subject], reporter: Reporter
) -> None:
    """Warn of a pair that was withdrawn for its driver and is restored by its OS, or reverse."""
    for built_pair in chosen:
        withdrawal = built_pair.pair.withdrawal
        if withdrawal and withdrawal.covers and set(withdrawal.covers).isdisjoint(lifted):
            flag = f"--{withdrawal.covers[0]}"
            reporter.warn(
                f"this also restores {built_pair}, withdrawn with {flag}: {withdrawal.reason}"
            )
