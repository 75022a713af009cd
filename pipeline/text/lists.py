"""Shortens a list of names for a sentence."""

from collections.abc import Iterable


def first_few(names: Iterable[str], most: int = 3) -> str:
    """Return the first few distinct names, as in "a, b, c and 2 more"."""
    listed = list(dict.fromkeys(names))
    text = ", ".join(listed[:most])
    if len(listed) > most:
        text += f" and {len(listed) - most} more"
    return text
