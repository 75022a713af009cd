"""The task `diff`. It imports late, so that other tasks start quickly."""

from typing import Literal

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.cli.tasks.scan import parse_feed_options
from pipeline.cli.terminal import write_utf8
from pipeline.errors import InputError, suggest
from pipeline.stores.manifest_source import ManifestSource


@task(
    "gpubake diff --old 13.1.0 --new 13.2.0",
    old="VERSION: An OS version, or a driver: a branch (550), a version (550.163.01) or a revision "
    "(550.163.01-r2). Required.",
    new="VERSION: The OS version or driver to compare it with. Required.",
    built="Take --new from the build in --out, and only --old from --manifest.",
    feeds="FOLDER: Judge the CVEs by the feeds that `scan --save-feeds` has saved there. Default: "
    "by the store's recorded scan, if it has one.",
    format="FORMAT: Print text or markdown. Default: text.",
)
def diff(
    old: str = "",
    new: str = "",
    manifest: str = "",
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    built: bool = False,
    feeds: str = "",
    max_feed_age: str = "",
    format: str = "text",
    json: bool = False,
) -> None:
    """Show what differs between two OS versions, or between two drivers."""
    from pipeline.diff.tasks.diff import DiffArgs, run_diff

    if not (old.strip() and new.strip()):
        raise InputError("diff takes --old and --new", "Name two OS versions, or two drivers.")
    if built and not manifest:
        raise InputError("--built compares a store with a build", "Name the store with --manifest.")
    feed_options = parse_feed_options(feeds, max_feed_age, cache="")
    args = DiffArgs(
        ManifestSource(manifest or out, public_key or (), allow_expired),
        old,
        new,
        new_source=ManifestSource(out) if built else None,
        feeds=feed_options if feeds else None,
        format=_parse_format(format),
    )
    if args.format == "markdown":
        if json:
            raise InputError("--format markdown and --json both want stdout", "Leave one out.")
        write_utf8()
    finish(run_diff(args, TERMINAL), as_json=json)


def _parse_format(text: str) -> Literal["text", "markdown"]:
    name = text.strip().lower()
    if name not in ("text", "markdown", "md"):
        hint = "Pass --json." if name == "json" else suggest(name, ("text", "markdown"))
        raise InputError(f"--format {text!r:.40} is not a format", hint)
    return "text" if name == "text" else "markdown"
