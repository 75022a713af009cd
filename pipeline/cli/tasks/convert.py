"""The task that writes a disk in a cloud's format."""

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.clouds.table import IMAGE_RULES
from pipeline.host.folders import local_folder


@task(
    "gpubake convert --for gcp",
    for_=f"CLOUD: The cloud whose format to write: {', '.join(IMAGE_RULES)}. Required.",
)
def convert(
    for_: str = "",
    os: list[str] | None = None,
    out: str = "dist",
    json: bool = False,
) -> None:
    """Write the tested disks in a cloud's format, and print the commands that import them."""
    from pipeline.publish.tasks.convert import ConvertArgs, run_convert

    args = ConvertArgs(for_, local_folder("--out", out), os or ())
    finish(run_convert(args, TERMINAL), as_json=json)
