"""Which pairs a task is asked for: by flags, by shard, or by what a store lacks."""

import sys
from collections.abc import Callable, Sequence

from pipeline.build.published import Published
from pipeline.cli.reader import read_manifest
from pipeline.cli.session import Session
from pipeline.model import layout
from pipeline.model.errors import InputError
from pipeline.model.lock import Lock
from pipeline.model.plan import Cell, Plan, make_plan
from pipeline.model.released import Released
from pipeline.model.shard import Shard
from pipeline.project.reading import shown
from pipeline.remote.stores.locations import open_store


def published_at(
    location: str, key_files: Sequence[str] | None, *, may_be_empty: bool = False
) -> Published | None:
    """A scheduled run passes its store from the start, and blanks if it has none."""
    key_files = [file for file in key_files or () if file or (location and may_be_empty)]
    if key_files and not location:
        raise InputError("--public-key needs --manifest")
    if not location:
        return None
    if may_be_empty and not location.lower().endswith(".json"):
        store = open_store(location)
        if store.read(layout.POINTER) is None and store.read(layout.PLAIN) is None:
            print(f"note: nothing is published at {store.location} yet", file=sys.stderr)
            return None
    return Published(read_manifest(location, key_files))


def required_lock(session: Session, purpose: str) -> Lock:
    if not (lock := session.current_lock()):
        raise InputError(
            f"{purpose} needs {shown(session.lock_path)}, so that every machine builds the same",
            "Run `gpubake lock`, and commit the lock.",
        )
    return lock


def shard_of(text: str, whole: Plan, *others: Sequence[str] | None) -> Shard:
    if any(others):
        raise InputError("--shard names its pairs itself", "Leave out --os and --driver.")
    return Shard.parse(text, whole)


def shard_cells(
    session: Session, text: str, *others: Sequence[str] | None
) -> set[tuple[str, str, str, str]]:
    whole = make_plan(session.project, required_lock(session, "--shard"))
    return {pair.cell.key for pair in shard_of(text, whole, *others).of(whole).pairs}


def released(
    session: Session, published: Published | None, *, on_gpu: bool = False
) -> Callable[[Cell], bool]:
    if not published:
        return lambda _: False
    store, name = published.found.manifest, session.project.matrix.name
    if store.name != name:
        raise InputError(
            f"{published.found.store.location} holds {store.name}, and this matrix is {name}",
            "Give each matrix name a store of its own.",
        )
    return Released(session.project, store, on_gpu=on_gpu).has
