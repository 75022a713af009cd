"""The gate: what a store's recorded scan holds against a pair that is to enter `supported`.

Whatever the scan leaves open counts against the pair. So does what it holds against a fallback
installer that would follow the pair there.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

from pipeline.errors import BuildError, InputError
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import AcceptedRisk, Fallback, Gate, Manifest
from pipeline.formats.scan import Assessment, Finding, Gap, Scan, reaches, worst_first
from pipeline.publish.fallbacks.reach import follows, serves_supported
from pipeline.stores.base import Store
from pipeline.stores.records import read_scan
from pipeline.text.lists import first_few
from pipeline.text.plurals import count_of
from pipeline.vulnerabilities.names import common_name
from pipeline.vulnerabilities.readers.nvidia import DRIVER

# How far the clock of the machine that has scanned may be ahead of this one's.
_CLOCK_SLACK = timedelta(hours=1)


class Gatekeeper:
    """Judges pairs at one moment. It remembers what it has let pass, so that this can be said."""

    def __init__(
        self, gate: Gate, scan: Scan | str, now: datetime, waiting: Sequence[Fallback] = ()
    ) -> None:
        """`scan` is the recorded scan, or the reason why there is none.

        `waiting` are the fallback installers in service whose drivers have no supported pair yet.
        """
        self._gate = gate
        self._waiting = waiting
        self._risks = [risk for risk in gate.accepted if not _has_ended(risk, now)]
        self._ended_risks = [risk for risk in gate.accepted if _has_ended(risk, now)]
        self._scan_fault = scan if isinstance(scan, str) else _describe_age(scan, gate, now)
        self._assessments = None if isinstance(scan, str) else scan.by_digest()
        self._used_risks: list[AcceptedRisk] = []
        self._unfixed: set[str] = set()

    @classmethod
    def of(cls, store: Store, manifest: Manifest, now: datetime) -> "Gatekeeper | None":
        """Return the keeper of a store's gate, or None if it has no gate."""
        if not manifest.gate:
            return None
        try:
            scan = read_scan(store, manifest) or "the store has no scan"
        except (BuildError, InputError):
            scan = "the store's scan is lost or cannot be read"
        in_service = (each for each in manifest.fallbacks if not each.withdrawal)
        waiting = [each for each in in_service if not serves_supported(each, manifest)]
        return cls(manifest.gate, scan, now, waiting)

    def objection_to(self, built: BuiltPair) -> str | None:
        """Return in words all that keeps the pair out, or None if it may pass."""
        node = "the image" if built.image else "the kernel"
        node_digest, _ = built.digests
        parts = {node: node_digest}
        if not built.is_in_tree:
            parts["the installer"] = built.installer.digest
        parts |= {f"the {each}": each.digest for each in self._waiting if follows(each, built)}
        return self._objection_to_parts(parts)

    def objection_to_fallback(self, fallback: Fallback) -> str | None:
        return self._objection_to_parts({f"the {fallback}": fallback.digest})

    def objection_to_driver(self, version: str, manifest: Manifest) -> str | None:
        """Return what the scan of any installer holds against NVIDIA's driver itself, if anything.

        That much is known of a new installer with this driver before it is in a scan.
        """
        for installer in manifest.all_installers:
            whole = (self._assessments or {}).get(installer.digest)
            if whole and installer.driver == version:
                objections = self._objections(f"driver {version}", _of_the_driver(whole))
                if objection := "; ".join(objections):
                    return objection
        return None

    def describe_passed(self) -> Iterator[str]:
        """Yield a line for each thing that would have stopped a pair, and was let pass."""
        for risk in self._used_risks:
            yield f"{_name_of(risk)} is accepted until {risk.until}: {risk.reason}"
        if self._unfixed:
            count = count_of(len(self._unfixed), "vulnerability", "vulnerabilities")
            yield f"the gate ignores {count} with no fix yet: {first_few(sorted(self._unfixed))}"

    def _objection_to_parts(self, parts: dict[str, str]) -> str | None:
        """Judge artifacts, which are given as digests by what to call them."""
        objections = [self._scan_fault] if self._scan_fault else []
        if self._assessments is not None:
            for name, digest in parts.items():
                if assessment := self._assessments.get(digest):
                    objections += self._objections(name, assessment)
                else:
                    objections.append(f"{name} is not in the scan")
        return "; ".join(objections) or None

    def _objections(self, name: str, assessment: Assessment) -> Iterator[str]:
        findings = worst_first(filter(self._stops, assessment.findings))
        if findings:
            yield f"{name} has {first_few(map(self._describe, findings))}"
        gaps = [gap for gap in assessment.not_assessed if not self._accepts_gap(gap)]
        for gap in gaps:
            if not gap.package:
                yield f"{name} was not assessed: {gap.reason}"
        if parts := [gap.package for gap in gaps if gap.package]:
            yield f"{name} was not assessed for {first_few(parts)}"

    def _stops(self, finding: Finding) -> bool:
        if not reaches(finding.severity, self._gate.fail_on):
            return False
        if self._gate.ignore_unfixed and not finding.may_have_fix:
            self._unfixed.add(finding.id)
            return False
        return not self._accepts(finding.id, *finding.aliases)

    def _accepts(self, *ids: str) -> bool:
        """Whether a risk that still counts names the vulnerability with these ids."""
        wanted = {name.upper() for name in ids}
        return self._use([risk for risk in self._risks if risk.cve in wanted])

    def _accepts_gap(self, gap: Gap) -> bool:
        if self._use([risk for risk in self._risks if risk.not_assessed == gap.package.lower()]):
            return True
        return bool(gap.advisories) and all(map(self._accepts, gap.advisories))

    def _use(self, risks: list[AcceptedRisk]) -> bool:
        self._used_risks += [risk for risk in risks if risk not in self._used_risks]
        return bool(risks)

    def _describe(self, finding: Finding) -> str:
        severity = "of unknown severity" if finding.severity == "unknown" else finding.severity
        ends = [risk.until for risk in self._ended_risks if finding.is_named(risk.cve or "")]
        ended = f", accepted only until {max(ends)}" if ends else ""
        return f"{finding.id} ({severity}{ended})"


def describe_ended_risks(manifest: Manifest, now: datetime) -> Iterator[str]:
    """Yield a line for each accepted risk that counts no more."""
    for risk in manifest.gate.accepted if manifest.gate else ():
        if _has_ended(risk, now):
            yield f"the acceptance of {_name_of(risk)} ended on {risk.until}, and counts no more"


def fallback_warnings(
    keeper: Gatekeeper, manifest: Manifest, fallbacks: Sequence[Fallback]
) -> Iterator[str]:
    """Warn of each of these that pools in `supported` may take, although it would not pass."""
    for fallback in (each for each in fallbacks if serves_supported(each, manifest)):
        if objection := keeper.objection_to_fallback(fallback):
            yield (
                f"pools in `supported` may take {fallback.tag}, which does not pass the gate: "
                f"{objection}. `scan --to` judges it anew, and `withdraw --driver` ends its service"
            )


def _of_the_driver(assessment: Assessment) -> Assessment:
    findings = tuple(each for each in assessment.findings if common_name(each.package) == DRIVER)
    gaps = tuple(each for each in assessment.not_assessed if common_name(each.package) == DRIVER)
    return assessment.model_copy(update={"findings": findings, "not_assessed": gaps})


def _has_ended(risk: AcceptedRisk, now: datetime) -> bool:
    return now.astimezone(UTC).date() > risk.until


def _name_of(risk: AcceptedRisk) -> str:
    return risk.cve or f"the unassessed {risk.not_assessed}"


def _describe_age(scan: Scan, gate: Gate, now: datetime) -> str | None:
    """Say if the scan is too old, or may be."""
    if scan.time > now + _CLOCK_SLACK:
        return f"the scan is dated {scan.time.astimezone(UTC):%Y-%m-%d}, so a clock is wrong"
    oldest = scan.data_time
    if now - oldest <= timedelta(days=gate.max_scan_days):
        return None
    limit = count_of(gate.max_scan_days, "day")
    return f"the scan's data is of {oldest.astimezone(UTC):%Y-%m-%d}, which is over {limit} ago"
