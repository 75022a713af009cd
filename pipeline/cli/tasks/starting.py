"""The tasks that set a project up."""

from pathlib import Path

from invoke.context import Context

from pipeline.cli import display
from pipeline.cli.declare import refuse_dry, task
from pipeline.cli.outcome import exit_with
from pipeline.cli.session import Session
from pipeline.host.doctor import examine
from pipeline.model.errors import HostError
from pipeline.project.reading import shown
from pipeline.project.starter import write_starter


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
