"""The task `renew`: signs a store's manifest again, with a later `valid_until`."""

from dataclasses import dataclass
from datetime import timedelta

from pipeline.formats.manifest import Manifest
from pipeline.host.reporter import Reporter
from pipeline.publish.clock import now
from pipeline.publish.gate import describe_ended_risks
from pipeline.publish.history import shrink_history
from pipeline.publish.tasks.store_access import StoreAccess
from pipeline.publish.tasks.store_change import StoreChange

# A manifest that is younger is left alone, so that a repeated run adds no revision.
_FRESH_FOR = timedelta(hours=1)


@dataclass(frozen=True)
class RenewArgs:
    store: StoreAccess
    dry_run: bool = False


def run_renew(args: RenewArgs, reporter: Reporter) -> StoreChange:
    """Record the matrix's `valid_days` and `gate`, and renew the manifest if it has an end."""

    def edit(before: Manifest) -> Manifest:
        manifest = args.store.with_policy(before, reporter)
        if not manifest.valid_days or not manifest.valid_until:
            return manifest
        renewed = now() + timedelta(days=manifest.valid_days)
        if abs(renewed - manifest.valid_until) < _FRESH_FOR:
            return manifest
        return manifest.model_copy(update={"valid_until": renewed})

    with args.store.open_writer(reporter, dry_run=args.dry_run) as writer:
        manifest = writer.update(edit, adds_files=False, uses_reserve=True)
        # The first release cannot read compressed revisions, so other stores are left as they are.
        if manifest.valid_until:
            shrink_history(writer, manifest, may_delete=False)
    for text in describe_ended_risks(manifest, now()):
        reporter.warn(text)
    if not manifest.valid_until:
        reporter.tell("note: this manifest never expires; `publish.valid_days` gives it an end")
    return StoreChange(manifest, (), writer.uploader.actions, args.dry_run)
