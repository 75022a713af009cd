"""Something that keeps a pool from having working GPUs, now or soon."""

from dataclasses import dataclass
from enum import Enum

from pipeline.errors import GpubakeError
from pipeline.resolve.no_match import NothingFits


class Reason(Enum):
    """The reason of the Shoot's condition, from the gravest down."""

    NO_DRIVER = "NoDriverFits"
    WITHDRAWN = "DriverWithdrawn"
    NOT_APPLIED = "ObjectsNotApplied"
    UNHEALTHY = "OperatorUnhealthy"
    UNSUPPORTED = "PoolUnsupported"
    MAINTENANCE = "MaintenanceWithoutDriver"
    NO_MANIFEST = "NoManifest"
    STALE_MANIFEST = "ManifestOutdated"
    PROGRESSING = "ObjectsProgressing"


@dataclass(frozen=True)
class ShootProblem:
    reason: Reason
    # What is wrong, and then what to do.
    text: str


class PoolError(GpubakeError):
    """A pool cannot be given a driver. It is no error of the Shoot as a whole."""


def in_sentences(error: GpubakeError) -> str:
    """Return an error on one line, as a condition's message takes it."""
    cause = error.message
    if isinstance(error, NothingFits):
        reasons = "; ".join(f"{driver} {reason}" for driver, reason in error.reasons.items())
        cause = f"nothing fits {error.subject}" + (f": {reasons}" if reasons else "")
    return " ".join(f"{cause}. {error.hint}".split())
