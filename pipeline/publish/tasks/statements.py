"""Checks the reasons and dates that a publisher writes into the manifest."""

from datetime import date, timedelta

from pipeline.errors import InputError
from pipeline.publish.clock import now

_MAX_REASON_LENGTH = 1000
_FARTHEST_EXPIRY = timedelta(days=3650)  # AWS's limit


def check_reason(flag: str, text: str) -> str:
    """Return a reason as one line of printable text. An error names `flag`."""
    reason = " ".join(text.split())
    # A flag in place of the reason means that the reason was left out.
    if not reason or reason.startswith("--"):
        raise InputError(f"{flag} needs a reason", "Say why, for those who read the manifest.")
    if len(reason) > _MAX_REASON_LENGTH or not reason.isprintable():
        raise InputError(f"{flag} takes up to {_MAX_REASON_LENGTH} printable characters")
    return reason


def check_override(text: str | None) -> str | None:
    """Return the reason for going ahead without required tests, if one is given."""
    return None if text is None else check_reason("--override", text)


def check_expiry(text: str) -> date | None:
    """Return the images' last day of service, from YYYY-MM-DD, if one is given."""
    if not text:
        return None
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise InputError(f"--expires {text!r} is not a date", "Write it as YYYY-MM-DD.") from None
    today = now().date()
    if not today < day <= today + _FARTHEST_EXPIRY:
        raise InputError(f"--expires {day} is not within the next ten years")
    return day
