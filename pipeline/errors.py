"""The errors a user sees. Each says what went wrong, where, and what to do."""

import difflib
from collections.abc import Iterable, Sequence

from pipeline.text.plain import one_line
from pipeline.text.secrets import without_secrets

_ERRORS_SHOWN = 20
# Starts a further line of a message or a hint. Any other line break came in with outside text,
# such as a server's answer, and is printed as a space.
DETAIL = "\n    "


class GpubakeError(Exception):
    """An error that is shown without a traceback. `hint` says what to do about it.

    A message often quotes what the user typed, so it is cleared of secrets.
    """

    exit_code = 1

    def __init__(self, message: str, hint: str = "") -> None:
        self.message = without_secrets(message)
        super().__init__(self.message)
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message

    def lines(self) -> list[str]:
        """Return the lines to print: the message, its details, and the hint."""
        lines = _with_details("", self.message)
        if self.hint:
            lines += _with_details("  ", self.hint)
        return lines


def _with_details(indent: str, text: str) -> list[str]:
    first, *details = map(one_line, text.split(DETAIL))
    return [indent + first, *(f"    {detail}" for detail in details)]


class BuildError(GpubakeError):
    """A build, test or check failed."""


class InputError(GpubakeError):
    """A file or flag from the user is wrong."""

    exit_code = 2


class HostError(GpubakeError):
    """The environment failed: a tool, the network, the disk."""

    exit_code = 3


class ManyInputErrors(InputError):  # noqa: N818 - it holds several errors
    """Several faults of one input, which are printed together."""

    def __init__(self, errors: Sequence[InputError]) -> None:
        super().__init__("\n".join(map(str, errors)))
        self._errors = errors

    def lines(self) -> list[str]:
        return [line for error in self._errors for line in error.lines()]


def raise_all(errors: Iterable[InputError]) -> None:
    """Raise all these errors as one, so that one edit can mend them all. Do nothing if empty."""
    distinct = list({str(error): error for error in errors}.values())
    if len(distinct) > _ERRORS_SHOWN:
        distinct[_ERRORS_SHOWN:] = [InputError(f"and {len(distinct) - _ERRORS_SHOWN} more")]
    if distinct:
        raise ManyInputErrors(distinct)


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for a `word` that is not known: the closest known one, or else all of them."""
    choices = sorted(set(known))
    # 13.10 is more likely the start of 13.10.0 than a slip for 13.1.0.
    if longer := [choice for choice in choices if choice.startswith(f"{word}.")]:
        return f"Did you mean {' or '.join(map(repr, longer[:3]))}?"
    if close := difflib.get_close_matches(word, choices, n=1, cutoff=0.7):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."
