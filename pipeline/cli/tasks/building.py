"""The tasks that plan, lock and build. Each parses its flags, calls the pipeline and prints."""

import sys

from invoke.context import Context

from pipeline.build import building
from pipeline.build.output import OutputFolder
from pipeline.build.published import Published
from pipeline.cli import display
from pipeline.cli.declare import refuse_dry, task
from pipeline.cli.outcome import exit_with
from pipeline.cli.reader import read_manifest
from pipeline.cli.session import Session
from pipeline.model.errors import InputError
from pipeline.model.lock import Lock
from pipeline.model.plan import make_plan, select
from pipeline.model.staleness import stale_sections
from pipeline.project.lockfile import read_lock
from pipeline.project.reading import shown

_PUBLISHED = "A published store. What it holds is fetched, and not built again."


def _published(location: str, key_files: list[str] | None) -> Published | None:
    if key_files and not location:
        raise InputError("--public-key needs --manifest")
    return Published(read_manifest(location, key_files)) if location else None


@task(manifest=_PUBLISHED)
def plan(
    context: Context,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    manifest: str = "",
    public_key: list[str] | None = None,
    json: bool = False,
) -> None:
    """List the pairs and the steps: cached, to build, or excluded and why."""
    session = Session.open(matrix, out, cache)
    project, locked = session.project, read_lock(session.lock_path)
    stale = stale_sections(project, locked) if locked else ["not made yet; `build` makes it"]
    whole = make_plan(project, locked or Lock())
    selected = select(whole, os or (), driver or ())
    # Only a lock says which kernel and driver a row means.
    published = _published(manifest, public_key) if not stale else None
    steps = building.forecast(project, locked or Lock(), whole, selected, session.cache, published)
    notes = [*whole.notes, *(f"{shown(session.lock_path)}: {line}" for line in stale)]
    display.show_plan(selected, steps, notes, json)


@task()
def lock(
    context: Context,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    jobs: str = "",
    json: bool = False,
) -> None:
    """Pin every input by SHA-256. Sections that still match the matrix are kept."""
    refuse_dry(context)
    session = Session.open(matrix, out, cache)
    with session.workspace(jobs) as workspace:
        before, after = session.relock(workspace)
    display.show_lock(session.lock_path, before, after, json)


@task(manifest=_PUBLISHED, secure_boot_key="The private key of the matrix's certificate.")
def build(
    context: Context,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    manifest: str = "",
    public_key: list[str] | None = None,
    secure_boot_key: str = "",
    jobs: str = "",
    json: bool = False,
) -> None:
    """Build node images and installers, check each pair, and write the manifest."""
    refuse_dry(context)
    session = Session.open(matrix, out, cache)
    output, locked = OutputFolder(session.out, session.cache), session.current_lock()
    # A mistyped flag is refused before the locking, not after it.
    select(make_plan(session.project, locked or Lock()), os or (), ())
    published, boot_key = _published(manifest, public_key), session.boot_key(secure_boot_key)
    with session.workspace(jobs) as workspace:
        locked = locked or session.relock(workspace)[1]
        whole = make_plan(session.project, locked)
        for note in whole.notes:
            workspace.progress.note(f"note: {note}")
        selected = select(whole, os or (), driver or ())
        built = building.build(
            session.project, locked, whole, selected, workspace, output, published, boot_key
        )
    display.show_build(built, output, json)
    for hint in dict.fromkeys(error.hint for error in built.errors if error.hint):
        print(hint, file=sys.stderr)
    exit_with(built.exit_code)
