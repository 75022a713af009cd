"""The task that hands our feature to Garden Linux's builder."""

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.gardenlinux.tasks.export_feature import ExportFeatureArgs, run_export_feature
from pipeline.project.opened import open_project


@task(
    "gpubake export-feature --to gardenlinux/features/nvidia",
    to="FOLDER: The folder for the feature. It must be new or empty. Required.",
    os="VERSION: Take this OS version's toolkit. Needed only if the rows' toolkits differ.",
    arch="NAME: The toolkit's architecture. Needed only if the matrix has two.",
    out="FOLDER: The output folder, which gets only the logs. Default: dist.",
)
def export_feature(
    to: str = "",
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    os: str = "",
    arch: str = "",
    jobs: str = "",
    json: bool = False,
) -> None:
    """Write the nvidia feature and its toolkit for Garden Linux's own builder."""
    args = ExportFeatureArgs(open_project(matrix, out, cache), to, os, jobs, arch)
    finish(run_export_feature(args, TERMINAL), as_json=json)
