"""The manifest as a page for people. Equal manifests give equal pages: nothing reads the clock."""

import base64
import hashlib
from collections import Counter
from datetime import UTC, datetime
from functools import cache

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from pipeline.formats.manifest import Manifest
from pipeline.formats.oci_repository import OciRepository
from pipeline.host import shipped
from pipeline.report.filter import filter_of
from pipeline.report.grid import Grid, grids_of
from pipeline.resolve.assessment import EvidenceGrade
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.hardware import Hardware
from pipeline.text.markdown import as_markdown, code_span

_FOLDER = shipped.IMAGES / "report"
# These always show, so that a reader sees when no pair has reached one.
_LEVELS = (EvidenceGrade.GPU, EvidenceGrade.VM, EvidenceGrade.STATIC)


def render_html(
    manifest: Manifest, registry: OciRepository | None = None, *, link_files: bool = True
) -> str:
    """Render the manifest as one self-contained HTML page.

    `link_files` is for a page that lies beside the manifest, whose paths are relative.
    """
    manifest = with_branch_facts(manifest, Hardware(manifest))
    grids = grids_of(manifest)
    choices, profiles = filter_of(manifest, [tile for grid in grids for tile in grid.tiles])
    style = (_FOLDER / "page.css").read_text("utf-8")
    script = (_FOLDER / "page.js").read_text("utf-8")
    return _template("page.html.j2").render(
        _template_variables(manifest, registry, grids),
        choices=choices,
        profiles=profiles,
        link_files=link_files,
        style=Markup(style),
        script=Markup(script),
        policy=f"default-src 'none'; style-src {_csp_hash(style)}; script-src {_csp_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'",
    )


def render_markdown(manifest: Manifest, registry: OciRepository | None = None) -> str:
    """Render the manifest's grids as Markdown."""
    manifest = with_branch_facts(manifest, Hardware(manifest))
    return _template("page.md.j2").render(
        _template_variables(manifest, registry, grids_of(manifest))
    )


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
    environment.filters.update(utc=_utc, code=code_span)
    return environment.get_template(name)


def _template_variables(
    manifest: Manifest, registry: OciRepository | None, grids: list[Grid]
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


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _csp_hash(source: str) -> str:
    """Return the hash by which a Content-Security-Policy allows an inline style or script."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
