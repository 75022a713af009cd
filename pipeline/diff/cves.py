"""The vulnerabilities that a variant has lost and gained, by one scan of both versions."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property

from pipeline.diff.contents import UnknownContentError
from pipeline.diff.versions import BuiltVersion, Variant, matching_variants
from pipeline.formats.changes import CveChange, NotCompared
from pipeline.formats.manifest import Image
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.scan import Assessment, Finding, Scan, worst_first
from pipeline.text.lists import first_few
from pipeline.vulnerabilities.assessor import Assessor
from pipeline.vulnerabilities.contents import read_contents
from pipeline.vulnerabilities.feeds import Feeds
from pipeline.vulnerabilities.names import KERNEL, common_name
from pipeline.vulnerabilities.readers import debian, glvd, golang, nvidia


def scan_both(old: BuiltVersion, new: BuiltVersion, feeds: Feeds) -> Scan:
    """Assess the variants that will be compared. The versions may be from different stores."""
    matches = matching_variants(old, new)
    assessments = [
        *_assess(old, [before for before, _ in matches], feeds),
        *_assess(new, [after for _, after in matches], feeds),
    ]
    return Scan(time=datetime.now(UTC), feeds=feeds.states(), artifacts=tuple(assessments))


def _assess(version: BuiltVersion, variants: list[Variant], feeds: Feeds) -> Iterator[Assessment]:
    assessor = Assessor(feeds, version.store, version.manifest)
    for variant in variants:
        if variant.artifact:
            yield assessor.assess(variant.artifact)
        else:
            yield assessor.assess_stock(variant.pairs[0].pair)


class AssessedVariant:
    """A variant, and what a scan says of it."""

    def __init__(self, version: BuiltVersion, variant: Variant, scan: Scan | None) -> None:
        if not scan:
            raise UnknownContentError("there is no scan")
        assessment = scan.by_digest().get(variant.digest)
        if not assessment:
            raise UnknownContentError(f"the scan does not include {version.version}")
        for gap in assessment.not_assessed:
            if gap.scope == "artifact":
                raise UnknownContentError(f"{version.version} was not assessed: {gap.reason}")
        self.version = version.version
        self.findings = assessment.findings
        self.gaps = assessment.not_assessed
        self._store = version.store
        self._variant = variant

    def missing_from(self, other: "AssessedVariant") -> list[Finding]:
        """Return this one's findings that `other` does not have under any of their names."""
        names = {name for each in other.findings for name in (each.id, *each.aliases)}
        return [each for each in self.findings if names.isdisjoint((each.id, *each.aliases))]

    def was_assessed_for(self, finding: Finding) -> bool:
        """Whether the feed of the other version's finding would have found it here too."""
        if any(gap.may_hide(finding) for gap in self.gaps):
            return False
        name = common_name(finding.package)
        if feeds := self._feeds_by_name.get(name):
            # Debian's containerd may have become the Go module, whose feed may lack this CVE.
            return finding.feed in feeds
        # The package is gone, unless it has moved to where nothing was assessed.
        return self._listed is not None and not any(
            gap.scope == "unlisted" or common_name(gap.package) == name for gap in self.gaps
        )

    @cached_property
    def _feeds_by_name(self) -> dict[str, set[str]]:
        """The feeds that have judged each piece of the variant's software."""
        found = [(finding.package, finding.feed) for finding in self.findings]
        feeds: dict[str, set[str]] = {}
        for name, feed in {*found, *(self._listed or ())}:
            feeds.setdefault(common_name(name), set()).add(feed)
        return feeds

    @cached_property
    def _listed(self) -> list[tuple[str, str]] | None:
        """Each piece of software with the feed that covers it. None if the SBOM is lost."""
        artifact = self._variant.artifact
        is_garden_linux = self._variant.os_tag == GARDEN_LINUX_TAG
        of_packages = glvd.FEED if is_garden_linux else debian.FEED
        if not artifact:
            return [(KERNEL, of_packages)]
        contents = read_contents(self._store, artifact)
        if not contents.sources:
            return None
        return [
            (nvidia.TOOLKIT if isinstance(artifact, Image) else nvidia.DRIVER, nvidia.FEED),
            *((source.name, of_packages) for source in contents.sources),
            *((path, golang.FEED) for path, _ in contents.go_modules),
        ]


def fixed_cves(old: AssessedVariant, new: AssessedVariant) -> list[CveChange]:
    undecided = set(_undecided(old, new))
    return _by_id((each for each in old.missing_from(new) if each.id not in undecided), set())


def gained_cves(old: AssessedVariant, new: AssessedVariant) -> list[CveChange]:
    return _by_id(new.missing_from(old), set(_undecided(new, old)))


def cves_not_compared(old: AssessedVariant, new: AssessedVariant) -> list[NotCompared]:
    """Say what keeps the two lists from being whole."""
    reasons = []
    if undecided := first_few(_undecided(old, new)):
        reasons.append(f"{new.version} was not assessed for {undecided}, which {old.version} has")
    if packages := sorted(gap.package for gap in (*old.gaps, *new.gaps)):
        reasons.append(f"the feeds do not fully cover {first_few(packages)}")
    return [NotCompared(topic="cves", reason=reason) for reason in reasons]


def _undecided(one: AssessedVariant, other: AssessedVariant) -> list[str]:
    """Return the ids that `one` has, and that `other` may have although none was found."""
    missing = worst_first(one.missing_from(other))
    # Debian and NVIDIA may both list a CVE of the driver, and either can clear the other version.
    cleared = {_subject_of(finding) for finding in missing if other.was_assessed_for(finding)}
    return [finding.id for finding in missing if _subject_of(finding) not in cleared]


def _subject_of(finding: Finding) -> tuple[str, str]:
    is_driver = common_name(finding.package) == nvidia.DRIVER
    return finding.id, nvidia.DRIVER if is_driver else finding.package


def _by_id(findings: Iterable[Finding], uncertain: set[str]) -> list[CveChange]:
    """Make one entry of each vulnerability, at its worst severity."""
    groups: dict[str, list[Finding]] = {}
    for finding in worst_first(findings):
        groups.setdefault(finding.id, []).append(finding)
    return [
        CveChange(
            id=name,
            severity=group[0].severity,
            packages=tuple(sorted({finding.package for finding in group})),
            is_certain=name not in uncertain,
        )
        for name, group in groups.items()
    ]
