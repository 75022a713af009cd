"""Tells GitHub Actions of changes that have not shipped, as nobody reads a green job's log."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pipeline.build.unshipped.changes import UnshippedArtifact
from pipeline.build.unshipped.wording import UNSHIPPED_TITLE, unshipped_summary, unshipped_warnings
from pipeline.text.plain import one_line

# GitHub shows no more warnings of one step.
_MAX_ANNOTATIONS = 10


def tell_github(unshipped: Sequence[UnshippedArtifact]) -> None:
    """Add annotations and a summary to the job, if this runs in one."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        for text in unshipped_warnings(unshipped)[:_MAX_ANNOTATIONS]:
            escaped = one_line(text).replace("%", "%25")
            print(f"::warning title={UNSHIPPED_TITLE}::{escaped}", file=sys.stderr)
    summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary_file and (summary := unshipped_summary(unshipped)):
        with Path(summary_file).open("a", encoding="utf-8") as file:
            file.write(summary)
