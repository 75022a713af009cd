"""The tasks that look at a fleet and at a manifest."""

from invoke.context import Context

from pipeline.cli.declare import refuse_dry, task


@task(
    format="html or markdown. Default: markdown if --to ends in .md, else html.",
    to="The file to write, or - for stdout. Default: index.html or report.md in --out.",
)
def report(
    context: Context,
    manifest: str = "",
    out: str = "dist",
    public_key: list[str] | None = None,
    registry: str = "",
    format: str = "",
    to: str = "",
    json: bool = False,
) -> None:
    """Write the OS by driver grid as one HTML page, or as Markdown."""
    from pipeline.cli.reader import read_manifest
    from pipeline.cli.report import format_from, write_report

    refuse_dry(context)
    kind = format_from(format, to)
    write_report(read_manifest(manifest or out, public_key), registry, kind, to, out, as_json=json)
