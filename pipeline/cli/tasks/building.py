"""The tasks that build and test. Each parses its flags, calls the pipeline and prints."""

import os
import sys
from pathlib import Path

from invoke.context import Context

from pipeline.build import building
from pipeline.build.output import OutputFolder
from pipeline.build.published import Published
from pipeline.cli import display
from pipeline.cli.declare import refuse_dry, task
from pipeline.cli.outcome import exit_with
from pipeline.cli.reader import read_manifest
from pipeline.cli.session import Session, with_flags
from pipeline.host.doctor import examine
from pipeline.model.errors import HostError, InputError
from pipeline.model.lock import Lock
from pipeline.model.plan import make_plan, select
from pipeline.model.staleness import stale_sections
from pipeline.project import shipped
from pipeline.project.lockfile import read_lock
from pipeline.project.reading import shown
from pipeline.project.starter import write_starter

_PUBLISHED = "A published store. What it holds is fetched, and not built again."
_BUCKET = "The S3 bucket in which installers and results are staged."
_REGION = "The AWS region. Default: that of your AWS settings."


def _published(location: str, key_files: list[str] | None) -> Published | None:
    if key_files and not location:
        raise InputError("--public-key needs --manifest")
    return Published(read_manifest(location, key_files)) if location else None


@task()
def init(context: Context) -> None:
    """Write matrix.yaml, and its schema for editors, in the current folder."""
    refuse_dry(context)
    path = write_starter(Path.cwd())
    print(f"wrote {shown(path)}; edit it, then run `gpubake plan` and `gpubake build`")


@task()
def doctor(context: Context, matrix: str = "", cache: str = "", json: bool = False) -> None:
    """Say what this host lacks, and how to get it."""
    session = Session.open(matrix, "dist", cache)
    findings = examine(session.cache.folder, session.mirrors)
    display.show_findings(findings, json)
    exit_with(0 if all(f.ok for f in findings if f.required) else HostError.exit_code)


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


@task(manifest=_PUBLISHED)
def build(
    context: Context,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    manifest: str = "",
    public_key: list[str] | None = None,
    jobs: str = "",
    json: bool = False,
) -> None:
    """Build node images and installers, check each pair, and write the manifest."""
    refuse_dry(context)
    session = Session.open(matrix, out, cache)
    output, locked = OutputFolder(session.out, session.cache), session.current_lock()
    # A mistyped flag is refused before the locking, not after it.
    select(make_plan(session.project, locked or Lock()), os or (), ())
    published = _published(manifest, public_key)
    with session.workspace(jobs) as workspace:
        locked = locked or session.relock(workspace)[1]
        whole = make_plan(session.project, locked)
        for note in whole.notes:
            workspace.progress.note(f"note: {note}")
        selected = select(whole, os or (), driver or ())
        built = building.build(
            session.project, locked, whole, selected, workspace, output, published
        )
    display.show_build(built, output, json)
    for hint in dict.fromkeys(error.hint for error in built.errors if error.hint):
        print(hint, file=sys.stderr)
    exit_with(built.exit_code)


@task(
    again="Also run the tests that have passed already.",
    bucket=_BUCKET,
    instance_type="Test on this type. May be repeated. Default: the smallest that fits.",
    jobs="How many guests or instances to run at once. Default: one a processor.",
    max_instances="Refuse to launch more than this in all. Default: 16.",
    max_minutes="How long an instance may live. Default: 30.",
    on="Where to run: vm (the default) or ec2.",
    region=_REGION,
    spot="Use spot instances.",
    subnet="A subnet with a route to S3. May be repeated. Default: those of the default VPC.",
)
def smoke(
    context: Context,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    on: str = "",
    again: bool = False,
    region: str = "",
    bucket: str = "",
    subnet: list[str] | None = None,
    instance_type: list[str] | None = None,
    spot: bool = False,
    max_instances: str = "",
    max_minutes: str = "",
    dry_run: bool = False,
    jobs: str = "",
    json: bool = False,
) -> None:
    """Run each built pair in a VM or on cloud GPUs, and add the evidence to the manifest."""
    # Imported here: boto3 would double the start-up of every other task.
    from pipeline.cli.smoke import run_smoke

    session = Session.open(matrix, out, cache)
    flags = {"on": on, "region": region, "bucket": bucket, "subnet": subnet, "spot": spot}
    caps = {
        "instance_type": instance_type,
        "max_instances": max_instances,
        "max_minutes": max_minutes,
    }
    settings, selection = (
        with_flags(session.project.matrix.smoke, flags | caps),
        (os or (), driver or ()),
    )
    is_dry = dry_run or context.config.run.dry
    exit_with(
        run_smoke(
            session, settings, selection, jobs=jobs, again=again, dry_run=is_dry, as_json=json
        )
    )


@task(
    all="Also remove what has not expired, which ends any test that is running.",
    bucket=_BUCKET,
    region=_REGION,
)
def sweep(
    context: Context,
    matrix: str = "",
    region: str = "",
    bucket: str = "",
    all: bool = False,
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """Remove the instances, AMIs, snapshots and objects of tests, once they have expired."""
    from pipeline.cli.smoke import run_sweep

    defaults = Session.open(matrix, "dist", "").project.matrix.smoke
    settings = with_flags(defaults, {"region": region, "bucket": bucket})
    is_dry = dry_run or context.config.run.dry
    exit_with(run_sweep(settings, everything=all, dry_run=is_dry, as_json=json))


def test(context: Context, fast: bool = False, full: bool = False, only: str = "") -> None:
    """Run the tests, with a real build and boot."""
    refuse_dry(context)
    if fast and full:
        raise InputError("pass --fast or --full, not both")
    marks = "" if full else "not real and not slow" if fast else "not full"
    os.chdir(shipped.ROOT)
    # An emulated guest keeps one processor busy. The full tests start several by themselves.
    workers = () if full or only else ("--numprocesses=2", "--dist=loadgroup")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-m", marks, "-k", only, *workers])


if not shipped.IS_INSTALLED:
    task(
        fast="Leave out the real build and boot.",
        full="Add the checks that are too long for CI.",
        only="Only tests whose names match this pytest expression.",
    )(test)
