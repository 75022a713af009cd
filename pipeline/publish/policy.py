"""Copies the matrix's `valid_days` and `gate` into the manifest.

The store remembers them, since a writer may run with no matrix. So a key that the matrix lacks
changes nothing, and each has a word that turns it off.
"""

from pipeline.formats.manifest import AcceptedRisk, Gate, Manifest
from pipeline.formats.settings.gate import GateSettings
from pipeline.formats.settings.publish import PublishSettings


def with_policy(manifest: Manifest, settings: PublishSettings) -> Manifest:
    changes: dict[str, object] = {}
    if settings.valid_days:
        changes["valid_days"] = None if settings.valid_days == "forever" else settings.valid_days
    if settings.gate:
        changes["gate"] = _gate_of(settings.gate)
    return manifest.model_copy(update=changes)


def _gate_of(settings: GateSettings) -> Gate | None:
    if settings.fail_on == "never":
        return None
    return Gate(
        fail_on=settings.fail_on,
        ignore_unfixed=settings.ignore_unfixed,
        max_scan_days=settings.max_scan_days,
        accepted=tuple(AcceptedRisk(**dict(risk)) for risk in settings.accepted),
    )
