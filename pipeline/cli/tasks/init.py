"""The tasks that set a project up."""

from pathlib import Path

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.doctor import run_doctor
from pipeline.errors import InputError
from pipeline.host.files import expand_user
from pipeline.project.opened import open_project
from pipeline.starter import InitArgs, run_init


@task(
    "gpubake init --from versions.yaml",
    from_="FILE: Make the matrix from this versions.yaml of gardenlinux-nvidia-installer.",
    workflow="OWNER/REPO@REF: Also write GitHub workflows that run gpubake from this repository.",
    vendor="NAME: Whose GPUs the matrix is for: nvidia, which is the default, amd or intel.",
)
def init(
    from_: str | None = None,
    workflow: str | None = None,
    vendor: str | None = None,
) -> None:
    """Start a project here: matrix.yaml, its schema and a .gitignore."""
    if from_ == "":
        raise InputError("--from is empty", "Give it the path of a versions.yaml.")
    finish(run_init(InitArgs(Path.cwd(), expand_user(from_) if from_ else None, workflow, vendor)))


@task(
    "gpubake doctor --runner docker",
    offline="Use no network, and so do not check when the archives' keys expire.",
)
def doctor(matrix: str = "", cache: str = "", offline: bool = False, json: bool = False) -> None:
    """Say what this host lacks for a build, and which keys expire soon."""
    finish(run_doctor(open_project(matrix, cache=cache), TERMINAL, offline=offline), as_json=json)
