"""The manifest as a page for people. Equal inputs give equal pages: nothing reads the clock."""

import base64
import hashlib
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from pipeline.diff.wording import describe_feed
from pipeline.formats.manifest import Manifest
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.scan import RATED, Scan
from pipeline.host import shipped
from pipeline.report.cve_table import cve_table
from pipeline.report.fallbacks import fallback_rows
from pipeline.report.filter import filter_of
from pipeline.report.grid import Grid, grids_of
from pipeline.report.parts import Parts
from pipeline.report.records import NO_RECORDS, Records, read_records
from pipeline.report.releases import Releases
from pipeline.resolve.assessment import EvidenceGrade
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.hardware import Hardware
from pipeline.stores.base import Store
from pipeline.text.markdown import as_markdown, code_span, link_to

_FOLDER = shipped.IMAGES / "report"
# These always show, so that a reader sees when no pair has reached one.
_LEVELS = (EvidenceGrade.GPU, EvidenceGrade.VM, EvidenceGrade.STATIC)
_SCRIPTS = ("panels.js", "cves.js", "filters.js", "dates.js")
# After how many days the page calls a scan old, in a store with no gate to say so.
_MAX_SCAN_DAYS = 3
_FILTER_EXAMPLES = {
    "nvidia": "A100, g5.xlarge, 10de:1eb8",
    "amd": "MI300X, g4ad.xlarge, 1002:74a1",
    "intel": "B50, 8086:e212",
}


def render_for_store(store: Store, manifest: Manifest) -> str:
    """Render the page that lies in a store, with the scan and the notes that are there."""
    return render_html(manifest, records=read_records(store, manifest))


def render_html(
    manifest: Manifest,
    registry: OciRepository | None = None,
    *,
    records: Records = NO_RECORDS,
    link_files: bool = True,
) -> str:
    """Render the manifest as one self-contained HTML page.

    `link_files` is for a page that lies beside the manifest, whose paths are relative.
    """
    manifest = with_branch_facts(manifest, Hardware(manifest))
    grids = grids_of(manifest)
    choices, profiles = filter_of(manifest, [tile for grid in grids for tile in grid.tiles])
    style = (_FOLDER / "page.css").read_text("utf-8")
    script = "\n".join((_FOLDER / name).read_text("utf-8") for name in _SCRIPTS)
    parts = _parts_of(grids, records)
    return _template("page.html.j2").render(
        _template_variables(manifest, registry, grids, records),
        parts=parts,
        cves=cve_table(parts, manifest.gate.accepted if manifest.gate else ()),
        rated=RATED,
        scan_is_old_at=records.scan and _when_old(records.scan, manifest),
        choices=choices,
        filter_examples=_FILTER_EXAMPLES[manifest.vendor],
        profiles=profiles,
        link_files=link_files,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
    )


def render_markdown(
    manifest: Manifest,
    registry: OciRepository | None = None,
    *,
    records: Records = NO_RECORDS,
    link_files: bool = True,
) -> str:
    """Render the manifest's grids as Markdown."""
    hardware = Hardware(manifest)
    manifest = with_branch_facts(manifest, hardware)
    grids = grids_of(manifest)
    return _template("page.md.j2").render(
        _template_variables(manifest, registry, grids, records),
        parts=_parts_of(grids, records),
        gpu_name=lambda pci_id: hardware.gpu_with_id(pci_id).name,
        link_files=link_files,
    )


def _parts_of(grids: list[Grid], records: Records) -> Parts:
    tiles = (tile for grid in grids for tile in grid.tiles)
    return Parts((tile.built_pair for tile in tiles if tile.built_pair), records.scan)


@cache
def _template(name: str) -> Template:
    is_html = ".html" in name
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=is_html,
        finalize=None if is_html else as_markdown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        utc=_utc, code=code_span, link=link_to, feed=describe_feed, unbroken=_unbroken
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    return environment.get_template(name)


def _template_variables(
    manifest: Manifest, registry: OciRepository | None, grids: list[Grid], records: Records
) -> dict[str, object]:
    if not registry and manifest.registry:
        registry = OciRepository.parse(manifest.registry)
    counts = Counter(tile.grade for grid in grids for tile in grid.tiles)
    counts[EvidenceGrade.ABSENT] = sum(
        not cell for grid in grids for row in grid.rows for cell in row.cells
    )
    times = [
        run.time
        for pair in manifest.pairs
        for run in (*pair.known_evidence, *pair.cluster_evidence)
    ]
    as_of = manifest.time or max(times, default=None)
    return {
        "manifest": manifest,
        "grids": grids,
        "fallbacks": fallback_rows(manifest, records.scan),
        "scan": records.scan,
        "releases": Releases(manifest, records.notes),
        "Grade": EvidenceGrade,
        "levels": _LEVELS,
        "counts": {
            grade: counts[grade] for grade in EvidenceGrade if counts[grade] or grade in _LEVELS
        },
        "repository": registry.reference if registry else None,
        "as_of": as_of,
        "ended": {
            driver.version
            for driver in manifest.drivers
            if as_of and driver.end_of_life and driver.end_of_life <= as_of.astimezone(UTC).date()
        },
    }


def _when_old(scan: Scan, manifest: Manifest) -> datetime:
    """Return when the scan, or the oldest of its feeds, becomes too old to rely on."""
    days = manifest.gate.max_scan_days if manifest.gate else _MAX_SCAN_DAYS
    return scan.data_time + timedelta(days=days)


def _unbroken(text: str) -> str:
    """Keep each count on one line with the word after it."""
    return re.sub(r"(?<=[0-9]) ", "\N{NO-BREAK SPACE}", text)


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _csp_hash(source: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
