"""Makes the document of `update --json`, from which the summary is also written."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta
from typing import Any

from pipeline.build.graph import Graph
from pipeline.build.unshipped.changes import UnshippedArtifact
from pipeline.build.unshipped.wording import unshipped_notes, unshipped_to_json, unshipped_warnings
from pipeline.diff.inputs import Change
from pipeline.formats.components import series_of
from pipeline.formats.lock import Lock
from pipeline.formats.versions import branch_of
from pipeline.host.cache import Cache
from pipeline.node.gpus import Gpu
from pipeline.project.model import Project
from pipeline.project.next_versions import os_heads, os_lines
from pipeline.project.plan import Cell, Plan, PlannedPair, make_plan
from pipeline.project.tables import kubernetes_table
from pipeline.steps.scheduler import cached_results, with_needs
from pipeline.update.changes import HeldBack, NewDriver, NewOs, NewRevision, Update, VersionChange
from pipeline.update.history import History
from pipeline.vendors.nvidia.installer import gpu_to_json

Report = dict[str, Any]

_END_OF_LIFE_NOTICE = timedelta(days=90)


def make_report(
    project: Project,
    lock: Lock | None,
    update: Update,
    cache: Cache,
    today: date,
    history: History | None = None,
) -> Report:
    """Describe an update: its new rows, and the pairs and build steps that they add.

    `project` and `lock` are those before the update. Without a lock, every pair is new.
    """
    history = history or History()
    old_plan = make_plan(project, lock) if lock else Plan((), ())
    old_goals = Graph(project, lock, old_plan).goals(old_plan) if lock else ()
    old_steps = {step.identity for step in with_needs(old_goals)}
    plan = make_plan(update.project, update.lock)
    steps = with_needs(Graph(update.project, update.lock, plan).goals(plan))
    cached = cached_results(steps, cache)
    old_pairs = {_pair_key(pair.cell) for pair in old_plan.pairs}
    pairs = [pair for pair in plan.pairs if _pair_key(pair.cell) not in old_pairs]
    return {
        "changed": update.changes_matrix or not lock,
        "first_lock": not lock,
        "os": [_os_to_json(new) for new in update.os],
        "drivers": [_driver_to_json(new) for new in update.drivers],
        "revisions": [_revision_to_json(new) for new in update.revisions],
        "only": update.only,
        "held_back": [_held_back_to_json(held) for held in update.held_back],
        "dropped": {"os": update.dropped_os, "drivers": update.dropped_drivers},
        "compared_with": history.location,
        "unshipped": unshipped_to_json(history.unshipped),
        "pairs": [_pair_to_json(pair) for pair in pairs],
        "steps": [
            {"kind": s.kind, "name": s.name, "status": "cached" if s in cached else "to-build"}
            for s in steps
            if s.identity not in old_steps
        ],
        "end_of_life": list(_ends_of_life(update.project, today)),
        "containerd_end_of_life": list(_containerd_ends_of_life(update.project, today)),
        "notes": [
            *update.notes,
            *dict.fromkeys(_rules_left_behind(update, plan, pairs)),
            *unshipped_notes(history.unshipped),
        ],
        "waiting": unshipped_warnings(_still_unshipped(update, history)),
        "problems": [
            {"subject": each.subject, "message": each.error.message, "hint": each.error.hint}
            for each in update.problems
        ],
    }


def _pair_key(cell: Cell) -> tuple[str, str, int]:
    return cell.image_id, cell.driver_version, cell.revision


def _changes_to_json(items: Iterable[VersionChange | Change]) -> list[Report]:
    return [item.to_json() for item in items]


def _gpus_to_json(gpus: Iterable[Gpu] | None) -> list[Report] | None:
    return None if gpus is None else [gpu_to_json(gpu) for gpu in gpus]


def _os_to_json(new: NewOs) -> Report:
    return {
        "version": new.row.version,
        "follows": new.follows.version,
        "base": new.row.base,
        "kernels": _changes_to_json(new.kernels),
        "toolkit": new.toolkit.to_json() if new.toolkit else None,
        "components": _changes_to_json(new.components),
        "security": _changes_to_json(new.security),
        "other_packages": _changes_to_json(new.other_packages),
        "needed": _changes_to_json(new.needed),
        "inputs": _changes_to_json(new.inputs),
    }


def _driver_to_json(new: NewDriver) -> Report:
    return {
        "version": new.row.version,
        "follows": new.follows.version,
        "source": new.row.source,
        "gpus_gained": _gpus_to_json(new.gained),
        "gpus_lost": _gpus_to_json(new.lost),
    }


def _revision_to_json(new: NewRevision) -> Report:
    return {
        "version": new.version,
        "revision": new.row.revision,
        "packaging": _changes_to_json(new.packaging),
        "security": _changes_to_json(new.security),
        "other_packages": _changes_to_json(new.other_packages),
        "inputs": _changes_to_json(new.inputs),
    }


def _held_back_to_json(held: HeldBack) -> Report:
    return {
        "subject": held.subject,
        "parts": held.parts,
        "changes": _changes_to_json(held.changes),
        "security": _changes_to_json(held.security),
    }


def _still_unshipped(update: Update, history: History) -> list[UnshippedArtifact]:
    """Return the changed artifacts for which this update adds neither a row nor a revision."""
    followed = {new.follows.version for new in update.os}
    shipped = {("installer", new.version) for new in update.revisions}
    for line in os_lines(update.project):
        if any(row.version in followed for row in line):
            shipped |= {("image", row.version) for row in line}
    return [each for each in history.unshipped if (each.kind, each.version) not in shipped]


def _pair_to_json(pair: PlannedPair) -> Report:
    return {
        "os_version": pair.cell.os.version,
        "flavor": pair.cell.flavor,
        "arch": pair.cell.arch,
        "kernel": pair.cell.kernel_release,
        "driver": pair.cell.driver_version,
        "revision": pair.cell.revision,
        "status": "excluded" if pair.excluded_because else "planned",
        "reason": pair.excluded_because,
    }


def _ends_of_life(project: Project, today: date) -> Iterator[Report]:
    """Yield the driver branches whose end of life is past, near or unknown."""
    for branch in sorted({branch_of(row.version) for row in project.matrix.drivers}):
        facts = project.tables.branches.get(branch)
        if notice := _notice_of(facts.end_of_life if facts else None, today):
            yield {"branch": branch, **notice}


def _containerd_ends_of_life(project: Project, today: date) -> Iterator[Report]:
    """Yield the lines' series of containerd whose end of life is past, near or unknown."""
    table = kubernetes_table(project.matrix)
    versions = filter(None, map(project.containerd, os_heads(project)))
    for series in sorted(set(map(series_of, versions))):
        if notice := _notice_of(table.end_of_life(series), today):
            yield {"series": series, **notice}


def _notice_of(end_of_life: date | None, today: date) -> Report | None:
    if not end_of_life:
        return {"date": None, "status": "unknown"}
    if end_of_life > today + _END_OF_LIFE_NOTICE:
        return None
    return {"date": str(end_of_life), "status": "near" if end_of_life > today else "past"}


def _rules_left_behind(update: Update, plan: Plan, new: list[PlannedPair]) -> Iterator[str]:
    """Yield a note for each exclusion or patch that covers a pair but not its successor.

    `update` edits no rule, so the reviewer has to decide whether it should be widened.
    """
    earlier_os = {each.row.version: each.follows.version for each in update.os}
    earlier_driver = {each.row.version: each.follows.version for each in update.drivers}
    pairs = {
        (p.cell.os.version, p.cell.flavor, p.cell.arch, p.cell.driver_version): p
        for p in plan.pairs
    }
    for pair in new:
        if pair.excluded_because:
            continue
        cell = pair.cell
        old_os = earlier_os.get(cell.os.version, cell.os.version)
        old_driver = earlier_driver.get(cell.driver_version, cell.driver_version)
        earlier = pairs[old_os, cell.flavor, cell.arch, old_driver]
        this = f"{cell.os.version} with {cell.driver_version}"
        that = f"{old_os} with {old_driver}"
        if earlier.excluded_because:
            yield f"{this} will be built, though {that} is excluded: {earlier.excluded_because}"
            continue
        for name in sorted(
            _patches_of(update.project, earlier.cell) - _patches_of(update.project, cell)
        ):
            yield f"patch {name} applies to {that}, and not to {this}"


def _patches_of(project: Project, cell: Cell) -> set[str]:
    if not cell.driver:
        return set()
    kernel = cell.kernel_release or ""
    return {
        patch.rule.file
        for kind in project.module_types(cell.driver)
        for patch in project.patches_for(cell.driver, cell.driver_version, kernel, kind)
    }
