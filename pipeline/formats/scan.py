"""The result of a scan: each artifact's known vulnerabilities, and what nobody has judged."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError

from pipeline.errors import InputError, suggest

Severity = Literal["critical", "high", "medium", "low", "negligible", "unknown"]
# From the worst to the mildest. `unknown` has no place among them: it may be any of them.
RATED: tuple[Severity, ...] = ("critical", "high", "medium", "low", "negligible")
# The order in which to show them.
SEVERITIES: tuple[Severity, ...] = ("critical", "high", "unknown", "medium", "low", "negligible")

# `stock` is the kernel of a node that runs its distribution's own image.
ArtifactKind = Literal["image", "installer", "stock"]
# What a gap leaves open: its one package, any Go module, any software that the SBOM does not
# list, or the whole artifact.
GapScope = Literal["package", "go-modules", "unlisted", "artifact"]


def parse_severity(text: str) -> Severity:
    """Return the threshold that a user's text names, in any letter case."""
    for severity in RATED:
        if severity == text.strip().lower():
            return severity
    raise InputError(f"{text!r:.60} is not a severity", suggest(text.lower(), RATED))


def reaches(severity: Severity, threshold: Severity) -> bool:
    """Whether a severity may be as bad as the threshold. An unknown one always may."""
    return severity == "unknown" or RATED.index(severity) <= RATED.index(threshold)


class ScanEntry(BaseModel):
    """The base of everything in a scan. It skips fields that a later release has added."""

    model_config = ConfigDict(frozen=True, extra="ignore", defer_build=True)


class FeedState(ScanEntry):
    """How fresh one feed was."""

    name: str
    # When the data was downloaded from its publisher. None if there is none.
    date: AwareDatetime | None
    # Why its answers cannot be relied on: it is stale, unreachable or unreadable.
    problem: str | None = None


class Finding(ScanEntry):
    """One vulnerability of one package."""

    # The CVE's id, or the feed's own if there is no CVE.
    id: str
    # As the feed names it: Debian's source package, a Go module, or `nvidia-driver`.
    package: str
    version: str
    severity: Severity
    feed: str
    # None if the feed knows of no fix in this release or branch.
    fixed_version: str | None = None
    score: float | None = None
    aliases: tuple[str, ...] = ()
    summary: str = ""
    # What else the feed says, such as that Debian plans no security update.
    note: str = ""
    # An https address, made by gpubake from the id.
    url: str = ""

    @property
    def may_have_fix(self) -> bool:
        """Whether a fix is known or may exist. GLVD names no fixed versions, even if there are."""
        return self.fixed_version is not None or self.feed == "glvd"

    def is_named(self, name: str) -> bool:
        return name.upper() in (known.upper() for known in (self.id, *self.aliases))


class Gap(ScanEntry):
    """Something that was not assessed, and why. It must never be shown as clean."""

    # A package, a program, a feature or a distribution. Empty if nothing at all is known.
    package: str
    version: str = ""
    reason: str
    scope: GapScope = "package"
    # If any are listed, the package was assessed for all other advisories.
    advisories: tuple[str, ...] = ()

    def may_hide(self, finding: Finding) -> bool:
        """Whether another artifact's finding could lie in this gap, and so has not been fixed."""
        if self.advisories:
            return any(map(finding.is_named, self.advisories))
        if self.scope == "package":
            return self.package == finding.package
        # Each Go program has its own copy of a module. A Debian package is installed only once.
        return self.scope == "artifact" or finding.feed == "go"


class Assessment(ScanEntry):
    """What the feeds say of one artifact."""

    # The id of an image or an installer, or `Pair.node` for a stock node.
    id: str
    kind: ArtifactKind
    # As in `BuiltPair.digests`.
    digest: str
    findings: tuple[Finding, ...] = ()
    not_assessed: tuple[Gap, ...] = ()


def count_by_severity(findings: Iterable[Finding]) -> dict[Severity, int]:
    """Count vulnerabilities, each once and at its worst. Severities with none are left out."""
    worst: dict[str, Severity] = {}
    for finding in worst_first(findings):
        worst.setdefault(finding.id, finding.severity)
    return dict(Counter(worst.values()))


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings,
        key=lambda each: (SEVERITIES.index(each.severity), -(each.score or 0), each.id),
    )


class Scan(ScanEntry):
    """The assessments of a manifest's artifacts, and the feeds that they rest on."""

    time: AwareDatetime
    feeds: tuple[FeedState, ...]
    artifacts: tuple[Assessment, ...]

    @property
    def feed_problems(self) -> list[str]:
        """What is wrong with the feeds. A scan with any must not replace a good one."""
        return [feed.problem for feed in self.feeds if feed.problem]

    @property
    def data_time(self) -> datetime:
        """When its oldest data was current. A new scan of old feeds is as old as they are."""
        return min([self.time, *(feed.date for feed in self.feeds if feed.date)])

    def by_digest(self) -> dict[str, Assessment]:
        """Return the assessments by digest. An artifact that is missing has not been scanned."""
        return {artifact.digest: artifact for artifact in self.artifacts}

    def render(self) -> str:
        """Return the file for a store.

        Artifacts share most of their findings, so each stands once and is named by its position.
        """
        findings: dict[Finding, int] = {}
        gaps: dict[Gap, int] = {}
        artifacts = [
            {
                "id": artifact.id,
                "kind": artifact.kind,
                "digest": artifact.digest,
                "findings": [findings.setdefault(f, len(findings)) for f in artifact.findings],
                "not_assessed": [gaps.setdefault(gap, len(gaps)) for gap in artifact.not_assessed],
            }
            for artifact in self.artifacts
        ]
        document = {
            "schema": 1,
            **self.model_dump(mode="json", include={"time", "feeds"}),
            "artifacts": artifacts,
            "findings": [finding.model_dump(exclude_defaults=True) for finding in findings],
            "not_assessed": [gap.model_dump(exclude_defaults=True) for gap in gaps],
        }
        return json.dumps(document, separators=(",", ":")) + "\n"


class _StoredAssessment(ScanEntry):
    id: str
    kind: ArtifactKind
    digest: str
    findings: list[NonNegativeInt]
    not_assessed: list[NonNegativeInt]


class _StoredScan(ScanEntry):
    format: Literal[1] = Field(alias="schema")
    time: AwareDatetime
    feeds: tuple[FeedState, ...]
    artifacts: list[_StoredAssessment]
    findings: list[Finding]
    not_assessed: list[Gap]


def parse_scan(name: str, content: bytes) -> Scan:
    """Read what `Scan.render` wrote. `name` says where it is from, for the error."""
    try:
        stored = _StoredScan.model_validate_json(content)
        artifacts = tuple(
            Assessment(
                id=artifact.id,
                kind=artifact.kind,
                digest=artifact.digest,
                findings=tuple(stored.findings[index] for index in artifact.findings),
                not_assessed=tuple(stored.not_assessed[index] for index in artifact.not_assessed),
            )
            for artifact in stored.artifacts
        )
    except (ValidationError, IndexError):
        raise InputError(
            f"{name} is not a scan that this release can read",
            "Run `gpubake scan` again, or upgrade gpubake.",
        ) from None
    return Scan(time=stored.time, feeds=stored.feeds, artifacts=artifacts)
