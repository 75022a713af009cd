"""YAML as people write it: every scalar is text, and every value knows its line."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from pipeline.errors import InputError, raise_all
from pipeline.formats.user_file.messages import faults_of
from pipeline.formats.user_file.yaml_loader import Loader
from pipeline.text.plain import trim

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000

# The keys and list indexes that lead to a value.
Place = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_COLON = re.compile(r"\s*:")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Unquoted(str):
    """Text that was written without quotes, and so may be meant as a number or a boolean."""

    __slots__ = ()


@dataclass(frozen=True)
class Document:
    """A parsed YAML file, which remembers the line of each value."""

    name: str
    data: Any
    lines: dict[Place, int] = field(repr=False)

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        """Return an error that starts with the file and the line of `place`, or of its parent."""
        while place and place not in self.lines:
            place = place[:-1]
        return InputError(f"{self.name}:{self.lines.get(place, 1)}: {message}", hint)

    def validate(self, model: type[Model]) -> Model:
        """Return the data as `model`, or raise every fault at once, each with its line."""
        if not self.data and any(field.is_required() for field in model.model_fields.values()):
            raise self.error((), "the file is empty")
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            raise_all(self.error(*fault) for fault in faults_of(invalid))
            raise


def parse_document(name: str, content: bytes, verbatim: Collection[str] = ()) -> Document:
    """Parse YAML into dicts, lists and strings, so that 1877.10 stays 1877.10.

    Keys are put in lower case, and empty list entries are dropped. Below a key in `verbatim`, the
    content is for another program: keys keep their case, and unquoted text is `Unquoted`.
    """
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        root = _compose(name, content)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        began = ""
        if error.context_mark:
            began = f" ({error.context}, line {error.context_mark.line + 1})"
        raise InputError(
            f"{name}:{line}: not valid YAML: {error.problem}{began}",
            _syntax_hint(content, error),
        ) from None
    except (OverflowError, ValueError):
        raise InputError(
            f"{name}: a \\U escape names no character", "Type the character."
        ) from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{name}: not text: {error.reason} at position {error.position}", "Save it as UTF-8."
        ) from None
    reader = _NodeReader(name, verbatim)
    data = reader.read(root, ()) if root else None
    return Document(name, {} if data is None else data, reader.lines)


def _syntax_hint(content: bytes, error: yaml.MarkedYAMLError) -> str:
    """Guess the cause of a syntax error. Text pasted from a web page brings hard-to-see ones."""
    if conflict := re.search(rb"^<{7} ", content, re.MULTILINE):
        line = content.count(b"\n", 0, conflict.start()) + 1
        return f"Resolve the merge conflict on line {line}."
    if "'\\t'" in (error.problem or ""):
        return "Indent with spaces, not tabs."
    for pasted, noun in (("\u00a0".encode(), "no-break space"), (b"```", "Markdown fence")):
        if pasted in content:
            line = content.count(b"\n", 0, content.index(pasted)) + 1
            return f"Remove the {noun} on line {line}."
    if error.problem == "mapping values are not allowed here":
        return (
            "Line it up with the keys beside it, put a space after the colon on the line before, "
            "and quote text that holds a colon."
        )
    return "Indent with spaces, close brackets and quotes, and quote a value such as '>=6.19'."


def _compose(name: str, content: bytes) -> yaml.Node | None:
    """Return the root node of the file's only document, or None if the file is empty."""
    # The composer recurses, so measure the depth on the event stream first.
    depth = 0
    for event in yaml.parse(content, Loader=Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        line = event.start_mark.line + 1 if event.start_mark else 1
        if depth > MAX_DEPTH:
            raise InputError(f"{name}:{line}: nested deeper than the limit of {MAX_DEPTH} levels")
        # The composer drops a lone `!`, and `! 550` would be 550.
        if getattr(event, "tag", None) == "!":
            raise InputError(f"{name}:{line}: YAML reads '!' as a tag", "Write '!=550', in quotes.")
    # A stray `---` at either end makes an empty document, which says nothing.
    roots = [node for node in yaml.compose_all(content, Loader) if node.tag != _NULL]
    if len(roots) > 1:
        raise InputError(
            f"{name}:{roots[1].start_mark.line + 1}: a second YAML document begins",
            "Keep one document to a file.",
        )
    return roots[0] if roots else None


class _NodeReader:
    """Turns YAML nodes into plain values, and notes the line of each."""

    def __init__(self, name: str, verbatim: Collection[str]) -> None:
        self.name = name
        self.verbatim = frozenset(verbatim)
        self.lines: dict[Place, int] = {}
        self.count = 0

    def read(self, node: yaml.Node, place: Place, depth: int = 0) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES} values and {MAX_DEPTH} levels"
            raise self._error(node, f"past the limit of {limits}, with aliases expanded")
        self.lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self._read_mapping(node, place, depth)
        if isinstance(node, yaml.SequenceNode):
            items = [item for item in node.value if not _is_empty(item)]
            return [self.read(item, (*place, i), depth + 1) for i, item in enumerate(items)]
        if node.tag.startswith("!"):
            hint = "Put the value in quotes."
            if not self.verbatim.isdisjoint(place):
                hint += " Write CloudFormation's !Ref NAME as {Ref: NAME}."
            raise self._error(node, f"YAML reads {node.tag!r} as a tag", hint)
        if isinstance(node, yaml.ScalarNode) and node.style in (">", "|") and not node.value:
            raise self._error(node, "YAML reads this as empty text", "Quote a range, as in '>6'.")
        if _SURROGATE.search(node.value):
            raise self._error(node, "an escape here names no character", "Type the character.")
        is_verbatim = node.tag != _NULL and not self.verbatim.isdisjoint(place)
        if is_verbatim and isinstance(node, yaml.ScalarNode):
            return node.value if node.style else Unquoted(node.value)
        return None if _is_empty(node) else node.value.strip()

    def _read_mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(key_node, "a key must be a plain word")
            if key_node.tag == _MERGE:
                is_list = isinstance(value_node, yaml.SequenceNode)
                sources = value_node.value if is_list else [value_node]
                for source in sources:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._error(source, "`<<` merges keys and values only")
                    merged = self.read(source, place, depth + 1) | merged
                continue
            key = trim(key_node.value)
            if self.verbatim.isdisjoint(place):
                key = key.lower()
            self._refuse_accidental_key(node, key_node)
            if key in own:
                hint = f"Merge it with the one on line {self.lines[*place, key]}."
                if place and isinstance(place[-1], int) and not node.flow_style:
                    hint = f"If a new entry begins here, put `- ` before it. Else: {hint}"
                raise self._error(key_node, f"duplicate key {key!r}", hint)
            self.lines[*place, key] = key_node.start_mark.line + 1
            own[key] = self.read(value_node, (*place, key), depth + 1)
        return merged | own

    def _refuse_accidental_key(self, parent: yaml.MappingNode, key: yaml.ScalarNode) -> None:
        """Refuse text that YAML takes for a key, where the writer meant something else."""
        # With two or more no-break spaces, the line looks indented but belongs to an outer level.
        # A single stray one misleads nobody.
        if not parent.flow_style and not key.style and re.match(r"\s\s", key.value):
            raise self._error(key, "the line is indented with no-break spaces", "Use plain spaces.")
        if parent.flow_style and not _has_colon(key):
            if ":" in key.value:
                hint = "Put a space after the colon."
            else:
                hint = (
                    "Between braces a comma ends a value. Write a list as [535, 550], "
                    "and put text or a range that holds a comma in quotes."
                )
            raise self._error(key, f"YAML reads {key.value!r:.60} as a key", hint)

    def _error(self, node: yaml.Node, message: str, hint: str = "") -> InputError:
        return InputError(f"{self.name}:{node.start_mark.line + 1}: {message}", hint)


def _has_colon(key: yaml.Node) -> bool:
    return _COLON.match(key.end_mark.buffer or "", key.end_mark.pointer) is not None


def _is_empty(node: yaml.Node) -> bool:
    if not isinstance(node, yaml.ScalarNode) or node.tag.startswith("!"):
        return False
    return node.tag == _NULL or not node.value.strip()
