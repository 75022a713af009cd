"""Pydantic's refusals, in words for the person who wrote the value."""

from collections.abc import Iterator

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from pipeline.text.plain import lookalike_in
from pipeline.text.secrets import quoted

# Where, what is wrong, and what to do.
Fault = tuple[tuple[str | int, ...], str, str]

_EXPECTED = {
    "tuple_type": "a list",
    "dict_type": "keys and values",
    "model_type": "keys and values",
    "string_type": "a single value",
    "int_parsing": "a whole number",
    "int_parsing_size": "a smaller number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "float_type": "a number",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "greater_than_equal": "{ge} or more",
    "less_than_equal": "{le} or less",
    "literal_error": "{expected}",
}


def faults_of(invalid: ValidationError, *, as_flags: bool = False) -> Iterator[Fault]:
    """Yield each of pydantic's complaints as a fault in plain words.

    With `as_flags`, the values came from the command line, and are named `--like-this`.
    """
    for fault in invalid.errors():
        place = fault["loc"]
        context = fault.get("ctx", {})
        value = fault["input"]
        keys = [part for part in place if isinstance(part, str) and part != "[key]"]
        subject = f"`{keys[-1]}`" if keys else "the file"
        if as_flags and keys:
            subject = "--" + keys[-1].replace("_", "-")
        if fault["type"] == "bad_keys":
            for key, (message, hint) in context["faults"].items():
                yield (*place, key), message, lookalike_hint(key) or hint
        elif fault["type"] == "missing" or value is None:
            yield place, f"{subject} is missing or empty", "Give it a value."
        elif fault["type"] == "value_error":
            yield place, f"{subject}: {context['error']}", lookalike_hint(value)
        elif expected := _EXPECTED.get(fault["type"]):
            takes = f"{subject}: it takes" if as_flags else f"{subject} takes"
            message = f"{takes} {expected.format_map(context)}, not {_describe_value(value)}"
            yield place, message, lookalike_hint(value) or _likely_mistake_hint(fault)
        else:
            yield (
                place,
                f"{subject}: {fault['msg']}, not {_describe_value(value)}",
                lookalike_hint(value),
            )


def lookalike_hint(value: object) -> str:
    """Return a hint if the value has a character that only looks like ASCII, or else no text."""
    if isinstance(value, str) and (lookalike := lookalike_in(value)):
        return f"It holds {lookalike}. Type it again by hand."
    return ""


def _describe_value(value: object) -> str:
    if isinstance(value, dict):
        return "keys and values"
    if isinstance(value, str):
        return quoted(value, 60)
    return "a list" if isinstance(value, list) else f"{value!r:.60}"


def _likely_mistake_hint(fault: ErrorDetails) -> str:
    kind, value = fault["type"], fault["input"]
    if kind == "tuple_type":
        return "Begin each entry with a dash and a space."
    if kind == "string_type" and isinstance(value, dict):
        return "Put text that holds a colon or braces in quotes."
    if kind in ("dict_type", "model_type") and isinstance(value, str) and ":" in value:
        return "Put a space after each colon."
    if kind == "int_parsing":
        return "Write digits only, with no unit or separator."
    return ""
