"""The tasks that look at a fleet and at a manifest. They import late, so others start quickly."""

import sys
from pathlib import Path
from typing import BinaryIO, Literal

from pipeline.cli.declare import task
from pipeline.cli.help import MANIFEST_OF_EACH_VENDOR
from pipeline.cli.output import TERMINAL, finish
from pipeline.cli.tasks.scan import parse_feed_options
from pipeline.cli.terminal import write_utf8
from pipeline.errors import InputError, suggest
from pipeline.formats.built_pairs import parse_channel
from pipeline.host.files import expand_user
from pipeline.stores.manifest_source import ManifestSource


@task(
    "gpubake audit --nodes nodes.json --upgrade-to 13.3.0",
    nodes="FILE: The output of `kubectl get nodes -o json`, or - for stdin. Under the GPU "
    "Operator, get `nodes,nvidiadrivers`. One file for each cluster. Default: stdin.",
    flavor="FLAVOR: The image flavor that the nodes run. "
    "Without it, the worst flavor that could match counts.",
    pool_label="KEY: The node label that names a pool. Default: the cluster manager's label.",
    upgrade_to="VERSION: Also check whether every node can move to this OS version.",
    kubernetes="VERSION: Also check whether every pool can move to this version of Kubernetes.",
    package="QUERY: Find the pools that run a package: `'nvidia-container-toolkit<1.20.1'`.",
    cve="ID: Find the pools that have this vulnerability, and what fixes it. A GHSA or GO id "
    "will do too.",
    pools="FILE: A pools file whose `kubernetes`, extra GPUs, machines and other table rows should "
    "count.",
    strict="Also fail if a pool's verdict is `untested`.",
    manifest=MANIFEST_OF_EACH_VENDOR,
)
def audit(
    nodes: list[str] | None = None,
    manifest: list[str] | None = None,
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    channel: str = "supported",
    flavor: str = "",
    pool_label: str = "",
    upgrade_to: str | None = None,
    package: list[str] | None = None,
    strict: bool = False,
    json: bool = False,
    pools: str = "",
    kubernetes: str | None = None,
    cve: list[str] | None = None,
    feeds: str = "",
    max_feed_age: str = "",
    cache: str = "",
) -> None:
    """Check whether the manifest covers the nodes that a cluster runs."""
    from pipeline.audit.advisory_match import parse_advisory
    from pipeline.audit.package_query import PackageQuery
    from pipeline.audit.run import AuditOptions
    from pipeline.audit.tasks.audit import AuditArgs, run_audit

    if (feeds or max_feed_age) and not cve:
        raise InputError("--feeds and --max-feed-age are only for --cve", "Add --cve ID.")
    options = AuditOptions(
        # A blank stays one, and is refused: an unset variable must not pass for a safe upgrade.
        upgrade_to=upgrade_to and upgrade_to.strip().lower(),
        packages=tuple(map(PackageQuery.parse, package or ())),
        channel=parse_channel(channel),
        flavor=flavor.strip().lower() or None,
        strict=strict,
        kubernetes=None if kubernetes is None else _parse_kubernetes(kubernetes),
        advisories=tuple(dict.fromkeys(map(parse_advisory, cve or ()))),
    )
    source = ManifestSource.of(manifest or [out], public_key or (), allow_expired)
    pools_file = expand_user(pools) if pools else None
    node_lists = [_parse_nodes(text) for text in nodes or ["-"]]
    feed_options = parse_feed_options(feeds, max_feed_age, cache)
    args = AuditArgs(source, node_lists, options, pool_label, pools_file, feed_options)
    finish(run_audit(args, TERMINAL), as_json=json)


def _parse_kubernetes(text: str) -> str:
    from pipeline.formats.kubernetes import parse_minor

    try:
        return parse_minor(text)
    except ValueError as error:
        raise InputError(
            f"--kubernetes: {error}", "Give the version that the cluster is to move to."
        ) from None


def _parse_nodes(text: str) -> Path | BinaryIO | None:
    if text != "-":
        return expand_user(text)
    return sys.stdin.buffer if sys.stdin and not sys.stdin.isatty() else None


@task(
    "gpubake report --to matrix.md",
    format="FORMAT: Write html or markdown. Default: markdown if --to ends in .md, else html.",
    to="PATH: The file or folder to write to, or - for stdout. Default: index.html or report.md "
    "in --out.",
)
def report(
    manifest: str = "",
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    registry: str = "",
    format: str = "",
    to: str = "",
    json: bool = False,
) -> None:
    """Show the manifest as a grid of OS versions by drivers, in HTML or Markdown."""
    from pipeline.report.tasks.report import NO_FILE, ReportArgs, run_report

    source = ManifestSource(manifest or out, public_key or (), allow_expired)
    args = ReportArgs(source, _parse_format(format, to), to, out, registry)
    if to == NO_FILE:
        if json:
            raise InputError("--to - and --json both want stdout", "Leave one out.")
        write_utf8()
    finish(run_report(args, TERMINAL), as_json=json)


def _parse_format(text: str, to: str) -> Literal["html", "markdown"]:
    name = text.strip().lower()
    if not name:
        return "markdown" if to.lower().endswith(".md") else "html"
    if name not in ("html", "markdown", "md"):
        raise InputError(f"--format {text!r} is not a format", suggest(name, ("html", "markdown")))
    return "html" if name == "html" else "markdown"
