"""The errors a user sees. Each says what went wrong, where, and what to do."""

import difflib
from collections.abc import Iterable

_ERRORS_SHOWN = 20


class GpubakeError(Exception):
    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message


class BuildError(GpubakeError):
    """A build, test or check failed."""


class InputError(GpubakeError):
    """A file or flag from the user is wrong."""

    exit_code = 2


class HostError(GpubakeError):
    """The environment failed: a tool, the network, the disk."""

    exit_code = 3


def raise_all(errors: Iterable[InputError]) -> None:
    """Report every fault at once, so that one edit can mend them all."""
    texts = list(dict.fromkeys(str(error) for error in errors))
    if len(texts) > _ERRORS_SHOWN:
        texts[_ERRORS_SHOWN:] = [f"and {len(texts) - _ERRORS_SHOWN} more"]
    if texts:
        raise InputError("\n".join(texts))


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(set(known))
    if close := difflib.get_close_matches(word, choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
