"""The one clock of all that changes a store."""

from datetime import UTC, datetime


def now() -> datetime:
    """Return the time as manifests record it: in UTC, to the second."""
    return datetime.now(UTC).replace(microsecond=0)
