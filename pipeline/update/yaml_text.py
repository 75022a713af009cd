"""Edits YAML text in place, so that the user's comments and layout are kept.

YAML has two styles: "flow" is `[a, b]` or `{a: b}`, and "block" has one entry to a line.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import yaml

from pipeline.formats.user_file.yaml_loader import Loader

Value = str | Sequence[str] | Mapping[str, str]

_BREAK = r"\r\n|\r|\n"
_NULLS = ("", "~", "null", "Null", "NULL")


class UneditableError(Exception):
    """The text is laid out in a way that this module cannot edit."""


@dataclass
class Span:
    """A YAML node, and where it starts and ends in the text.

    PyYAML's own tree will not do: it replaces an alias by the node that it refers to.
    """

    event: yaml.Event
    start: int
    end: int
    children: list["Span"] = field(default_factory=list)

    @property
    def is_flow(self) -> bool:
        return bool(getattr(self.event, "flow_style", False))

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.event, yaml.MappingStartEvent)

    @property
    def quote(self) -> str:
        style = getattr(self.event, "style", None)
        return style if style in ("'", '"') else ""

    @property
    def is_empty(self) -> bool:
        if not isinstance(self.event, yaml.ScalarEvent):
            return False
        value = self.event.value.strip()
        if self.event.style:
            # In quotes, "null" is a word like any other.
            return value == ""
        return value in _NULLS

    def get(self, key: str) -> "Span | None":
        """Return the value of a mapping's key, however the key is capitalised."""
        if not self.is_mapping:
            return None
        for name, value in zip(self.children[::2], self.children[1::2], strict=True):
            if getattr(name.event, "value", "").strip().lower() == key:
                return value
        return None


def append_row(text: str, key: str, row: Mapping[str, Value], like: int) -> str:
    """Add a row to the end of a top-level list, styled as the row at `like` is."""
    rows = _find_list(text, key)
    model = _non_empty(rows)[like]
    last = rows.children[-1]
    entries = [f"{name}: {_format_value(value, model.get(name))}" for name, value in row.items()]
    padding = " " if text.startswith("{ ", model.start) else ""
    flow = f"{{{padding}{', '.join(entries)}{padding}}}"
    if rows.is_flow:
        return _append_in_flow(text, rows, flow, last)
    dash = re.compile(r"(?<![^\r\n])( *)-( *)").search(text, _line_start(text, rows.start))
    if not dash:
        raise UneditableError
    indent, gap = dash.groups()
    lead = f"{indent}-{gap or ' '}"
    newline = _newline(text, last.end)
    is_block = model.is_mapping and not model.is_flow
    body = (newline + " " * len(lead)).join(entries) if is_block else flow
    return _insert(text, _after_entry(text, last.end, len(indent) + 1), newline + lead + body)


def set_value(text: str, key: str, index: int, name: str, value: str) -> str:
    """Give one row of a top-level list a value of its own."""
    row = _non_empty(_find_list(text, key))[index]
    if not row.is_mapping:
        raise UneditableError
    if old := row.get(name):
        # An anchor stays, so that its aliases still lead somewhere.
        anchor = re.compile(r"(&\S+\s+)?").match(text, old.start, old.end)
        start = anchor.end() if anchor else old.start
        # A key without a value has no space after its colon yet.
        gap = " " if old.start == old.end else ""
        return text[:start] + gap + _format_value(value, old) + text[old.end :]
    if row.is_flow:
        return _append_in_flow(text, row, f"{name}: {value}", row.children[-2])
    first = row.children[0].start
    column = first - _line_start(text, first)
    line = f"{_newline(text, row.end)}{' ' * column}{name}: {value}"
    return _insert(text, _after_entry(text, row.end, column + 1), line)


def remove_rows(text: str, key: str, indexes: Collection[int]) -> str:
    """Take rows out of a top-level list, each with the comments on and under its lines."""
    rows = _find_list(text, key)
    filled = _non_empty(rows)
    last_kept = max(set(range(len(filled))) - set(indexes))
    # Work from the end, so that the positions of the earlier rows stay valid.
    for index in sorted(indexes, reverse=True):
        row = filled[index]
        if not rows.is_flow:
            start, end = _block_entry(text, rows, row)
        elif line := _line_of_its_own(text, row):
            start, end = line
        elif index < last_kept:
            # Take the comma after the row with it.
            start = row.start
            end = _match_end(r"\s*,?[ \t]*", text, row.end)
        else:
            # No row that stays comes after it, so take the comma before it.
            start = len(text[: row.start].rstrip(", \t"))
            end = row.end
        text = text[:start] + text[end:]
    return text


def rows_with_anchors(text: str, key: str) -> set[int]:
    """Return the indexes of the rows with an anchor, which an alias elsewhere may refer to."""

    def has_anchor(span: Span) -> bool:
        is_named = getattr(span.event, "anchor", None) is not None
        is_alias = isinstance(span.event, yaml.AliasEvent)
        return (is_named and not is_alias) or any(map(has_anchor, span.children))

    return {index for index, row in enumerate(_non_empty(_find_list(text, key))) if has_anchor(row)}


def flow_row(row: Mapping[str, Value]) -> str:
    """Format a row as `{key: value, ...}`."""
    return (
        "{"
        + ", ".join(f"{name}: {_format_value(value, None)}" for name, value in row.items())
        + "}"
    )


def _block_entry(text: str, rows: Span, row: Span) -> tuple[int, int]:
    """Return a row's extent, from the line break before its dash to the end of its last line."""
    dashes = re.compile(rf"(?:{_BREAK})( *)-(?=\s)")
    before = _line_start(text, rows.start) - len("\r\n")
    matches = list(dashes.finditer(text, max(before, 0), row.start))
    if not matches:
        raise UneditableError
    dash = matches[-1]
    return dash.start(), _after_entry(text, row.end, len(dash[1]) + 1)


def _line_of_its_own(text: str, row: Span) -> tuple[int, int] | None:
    """Return the extent of a row's lines, if they hold nothing else but a comma and a comment."""
    start = _line_start(text, row.start)
    rest = re.compile(rf"[ \t]*,?[ \t]*(#[^\r\n]*)?(?:{_BREAK})").match(text, row.end)
    return (start, rest.end()) if rest and not text[start : row.start].strip() else None


def _match_end(pattern: str, text: str, position: int) -> int:
    match = re.compile(pattern).match(text, position)
    return match.end() if match else position


def _append_in_flow(text: str, parent: Span, entry: str, last: Span) -> str:
    """Add an entry to a flow list or mapping, on a new line if `last` starts its own line."""
    end = parent.children[-1].end
    indent = text[_line_start(text, last.start) : last.start]
    if indent.strip():
        return _insert(text, end, f", {entry}")
    line = _newline(text, end) + indent + entry
    # A comment stays on the line of the entry that it is about.
    rest = re.compile(r"[ \t]*(,?)[ \t]*(#[^\r\n]*)?(?=[\r\n])").match(text, end)
    has_comma = "," in re.sub(r"#[^\r\n]*", "", text[end : parent.end])
    if not rest or has_comma != bool(rest[1]):
        return _insert(text, end, f",{line}")
    text = _insert(text, rest.end(), line + rest[1])
    if not has_comma:
        text = _insert(text, end, ",")
    return text


def _format_value(value: Value, like: Span | None) -> str:
    """Format a value with the quotes of `like`, or with double quotes if it needs them."""
    if isinstance(value, Mapping):
        entries = (
            f"{name}: {_format_value(item, like.get(name) if like else None)}"
            for name, item in value.items()
        )
        return f"{{{', '.join(entries)}}}"
    if not isinstance(value, str):
        first = like.children[0] if like and like.children else None
        return f"[{', '.join(_format_value(item, first) for item in value)}]"
    if value in _NULLS or not re.fullmatch(r"\w[\w.+~/-]*", value, re.ASCII):
        return json.dumps(value)
    quote = like.quote if like else ""
    return quote + value + quote


def _find_list(text: str, key: str) -> Span:
    """Return the list under a top-level key."""
    events = yaml.parse(text, Loader=Loader)
    roots = (_read_span(text, e, events) for e in events if isinstance(e, yaml.NodeEvent))
    rows = next(filter(None, (root.get(key) for root in roots)), None)
    if not rows or not isinstance(rows.event, yaml.SequenceStartEvent):
        raise UneditableError
    return rows


def _non_empty(rows: Span) -> list[Span]:
    return [row for row in rows.children if not row.is_empty]


def _read_span(text: str, event: yaml.Event, events: Iterator[yaml.Event]) -> Span:
    """Read the node that starts with `event`, taking its children from `events`."""
    assert event.start_mark
    assert event.end_mark
    span = Span(event, event.start_mark.index, event.end_mark.index)
    if isinstance(event, yaml.CollectionStartEvent):
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            span.children.append(_read_span(text, inner, events))
        assert inner.end_mark
        # PyYAML's end mark of a block lies after the comments on whatever follows the block, so
        # the end of its last child is used.
        span.end = inner.end_mark.index if span.is_flow else span.children[-1].end
    else:
        span.end = span.start + len(text[span.start : span.end].rstrip())
    return span


def _after_entry(text: str, end: int, indent: int) -> int:
    """Return the end of an entry's last line, or of the comments that are indented under it."""
    pattern = re.compile(rf"[^\r\n]*(?:(?:{_BREAK}) {{{indent},}}#[^\r\n]*)*")
    match = pattern.match(text, end)
    return match.end() if match else end


def _line_start(text: str, position: int) -> int:
    return max(text.rfind("\n", 0, position), text.rfind("\r", 0, position)) + 1


def _newline(text: str, position: int) -> str:
    """Return the kind of line break that the text uses at this position."""
    match = re.compile(_BREAK).search(text, position) or re.search(_BREAK, text)
    return match[0] if match else "\n"


def _insert(text: str, position: int, addition: str) -> str:
    return text[:position] + addition + text[position:]
