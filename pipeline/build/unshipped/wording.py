"""Puts the changes that have not shipped into sentences and into JSON."""

from collections.abc import Sequence
from typing import Any

from pipeline.build.unshipped.changes import UnshippedArtifact
from pipeline.diff.inputs import Change
from pipeline.text.lists import first_few
from pipeline.text.markdown import as_markdown
from pipeline.text.printout import Remark, warning_remarks

UNSHIPPED_TITLE = "A change has not shipped"


def unshipped_to_json(artifacts: Sequence[UnshippedArtifact]) -> list[dict[str, Any]]:
    return [
        {"status": "changed" if artifact.changes else "unknown", **artifact.to_json()}
        for artifact in artifacts
    ]


def unshipped_warnings(artifacts: Sequence[UnshippedArtifact]) -> list[str]:
    """Return one warning for all versions with the same changes: installers come in thousands."""
    changes_by_row: dict[tuple[str, str, str | None], set[Change]] = {}
    for artifact in artifacts:
        if artifact.changes:
            row = (artifact.kind, artifact.version, artifact.successor)
            changes_by_row.setdefault(row, set()).update(artifact.changes)
    alike: dict[tuple[str, str | None, str], list[str]] = {}
    for (kind, version, successor), changes in changes_by_row.items():
        text = "; ".join(change.text for change in sorted(changes))
        alike.setdefault((kind, successor, text), []).append(version)
    return [
        f"since {_subject(kind, versions)} published, {text}. {_remedy(kind, successor)}"
        for (kind, successor, text), versions in alike.items()
    ]


def unshipped_notes(artifacts: Sequence[UnshippedArtifact]) -> list[str]:
    """Say what could not be compared, for the artifacts in which no change was found."""
    ids_by_reason: dict[str, list[str]] = {}
    for artifact in artifacts:
        if artifact.unknown and not artifact.changes:
            ids_by_reason.setdefault(artifact.unknown, []).append(artifact.id)
    return [
        f"it is unknown whether every input of {first_few(ids)} is as published: {reason}"
        for reason, ids in ids_by_reason.items()
    ]


def unshipped_remarks(artifacts: Sequence[UnshippedArtifact]) -> list[Remark]:
    """Return the warnings and then the notes, as lines for stderr."""
    notes = [Remark(f"note: {text}") for text in unshipped_notes(artifacts)]
    return [*warning_remarks(unshipped_warnings(artifacts)), *notes]


def unshipped_summary(artifacts: Sequence[UnshippedArtifact]) -> str:
    """Return the warnings and the notes as a section of Markdown, or no text if there are none."""
    warnings = unshipped_warnings(artifacts)
    texts = [*warnings, *unshipped_notes(artifacts)]
    if not texts:
        return ""
    title = UNSHIPPED_TITLE if warnings else "Not compared"
    items = "".join(f"- {as_markdown(text)}\n" for text in texts)
    return f"### {title}\n\n{items}\n"


def _subject(kind: str, versions: Sequence[str]) -> str:
    noun = "OS version" if kind == "image" else "driver"
    if len(versions) == 1:
        return f"{noun} {versions[0]} was"
    return f"{noun}s {first_few(versions)} were"


def _remedy(kind: str, successor: str | None) -> str:
    if successor:
        return f"That has not shipped, and will when {successor} is published"
    what = "a new OS version" if kind == "image" else "a higher `revision`"
    return f"That has not shipped: it takes {what}, which `gpubake update --manifest STORE` adds"
