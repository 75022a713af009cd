"""Reads the output of `kubectl get nodes,nvidiadrivers -o json`."""

import json
import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidationError,
)

from pipeline.errors import InputError
from pipeline.text.plain import lookalike_in, trim

# Kubernetes takes 5,000 nodes, and one with its list of images is about 30 KiB.
MAX_BYTES = 256 << 20
_HINT = "Save it with `kubectl get nodes -o json`."


def _normalize(value: Any) -> Any:
    """Put an object's keys in lower case, trim its text, and drop its empty values."""
    if not isinstance(value, dict):
        return value
    normalized = {trim(key).lower(): _normalize_value(entry) for key, entry in value.items()}
    return {key: entry for key, entry in normalized.items() if entry not in (None, "")}


def _normalize_value(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return " ".join(trim(value).split()) if isinstance(value, str) else value


def _normalize_labels(value: Any) -> Any:
    """As `_normalize`, but keep the labels with no value, by which a selector may go."""
    if not isinstance(value, dict):
        return value
    return dict.fromkeys((trim(key).lower() for key in value), "") | _normalize(value)


_Model = TypeVar("_Model", bound=BaseModel)
_Normalized = BeforeValidator(_normalize)
_Selectable = Annotated[dict[str, str], BeforeValidator(_normalize_labels)]
# What an API server allows. Any other value was edited in, and would split a pool or hide a GPU.
_LabelValue = Annotated[
    str, StringConstraints(pattern=r"^[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?$")
]


class _NodeInfo(BaseModel):
    architecture: str = ""
    kernelversion: str = ""
    osimage: str = ""
    kubeletversion: str = ""
    containerruntimeversion: str = ""


class _NodeCondition(BaseModel):
    type: str = ""
    status: str = ""
    lastheartbeattime: str = ""
    lasttransitiontime: str = ""


def _without_blanks(value: Any) -> Any:
    return [entry for entry in value if entry] if isinstance(value, list) else value


class _NodeStatus(BaseModel):
    allocatable: Annotated[dict[str, str], _Normalized] = {}
    conditions: Annotated[
        tuple[Annotated[_NodeCondition, _Normalized], ...], BeforeValidator(_without_blanks)
    ] = ()
    capacity: Annotated[dict[str, str], _Normalized] = {}
    nodeinfo: Annotated[_NodeInfo, _Normalized] = _NodeInfo()


class _NodeSpec(BaseModel):
    providerid: str = ""


class _NodeMetadata(BaseModel):
    name: str
    # Every kubelet labels its node. A list without labels would pass for one without GPUs.
    labels: Annotated[dict[str, _LabelValue], _Normalized]
    all_labels: _Selectable = Field({}, validation_alias=AliasPath("labels"))


class _DriverMetadata(BaseModel):
    name: str
    deletiontimestamp: str = ""


class _DriverSpec(BaseModel):
    version: str = ""
    repository: str = ""
    useprecompiled: bool = False
    default: bool = False
    nodeselector: _Selectable = {}


class DriverObject(BaseModel):
    """The parts of an NVIDIADriver that an audit reads. Keys are in lower case."""

    metadata: Annotated[_DriverMetadata, _Normalized]
    spec: Annotated[_DriverSpec, _Normalized]

    @property
    def may_be_ours(self) -> bool:
        """Whether it may name gpubake's installers. A mirror can have them under any name."""
        return self.spec.useprecompiled and self._names_another_than_nvidias

    @property
    def may_be_our_fallback(self) -> bool:
        return not self.spec.useprecompiled and self._names_another_than_nvidias

    @property
    def _names_another_than_nvidias(self) -> bool:
        return bool(self.spec.version) and not self.spec.repository.startswith("nvcr.io/nvidia")


class NodeObject(BaseModel):
    """The parts of a Kubernetes Node that an audit reads. Keys are in lower case."""

    metadata: Annotated[_NodeMetadata, _Normalized]
    spec: Annotated[_NodeSpec, _Normalized] = _NodeSpec()
    status: Annotated[_NodeStatus, _Normalized] = _NodeStatus()
    # The NVIDIADrivers that select it. None if the list has no such objects at all.
    selected_by: tuple[DriverObject, ...] | None = None


def parse_node_list(name: str, content: bytes) -> list[NodeObject]:
    """Parse a list of nodes, which may hold NVIDIADrivers too, or a single node.

    `name` is what errors call the input.
    """
    nodes: dict[str, NodeObject] = {}
    drivers: dict[str, DriverObject] = {}
    for number, item in enumerate(_items_of(name, _parse_json(name, content)), 1):
        if not item:
            continue
        place, fields = f"{name}: item {number}", _normalize(item)
        if not isinstance(fields, dict):
            raise InputError(f"{place} is not a node", _HINT)
        if str(fields.get("kind")).lower() == "nvidiadriver":
            driver = _parse_object(DriverObject, place, fields)
            drivers[driver.metadata.name] = driver
            continue
        _require_kind(place, fields, "node")
        node = _parse_object(NodeObject, place, fields)
        first_of_that_name = nodes.setdefault(node.metadata.name, node)
        if first_of_that_name != node:
            raise InputError(
                f"{name}: item {number} is a second, different node {node.metadata.name!r:.80}",
                "Give each cluster a file of its own, and repeat --nodes.",
            )
    if not nodes:
        raise InputError(f"{name} lists no nodes", "Check the context and selector of kubectl.")
    return [
        node.model_copy(update={"selected_by": _selecting(node, list(drivers.values()))})
        for node in nodes.values()
    ]


def _selecting(node: NodeObject, drivers: list[DriverObject]) -> tuple[DriverObject, ...] | None:
    """Return the drivers that select a node, by the GPU Operator's rule."""
    if not drivers:
        return None
    live = [driver for driver in drivers if not driver.metadata.deletiontimestamp]
    matching = tuple(
        driver
        for driver in live
        if not driver.spec.default
        and driver.spec.nodeselector.items() <= node.metadata.all_labels.items()
    )
    return matching or tuple(driver for driver in live if driver.spec.default)


def _parse_json(name: str, content: bytes) -> Any:
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{name}: larger than the limit of {MAX_BYTES >> 20} MiB",
            "List a part of the cluster with kubectl's --selector.",
        )
    if not content.strip():
        raise InputError(f"{name} is empty", _HINT)
    try:
        # Numbers stay as they were typed: 1877.10 is not 1877.1.
        return json.loads(content, parse_float=str, parse_int=str)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}:{error.lineno}: not valid JSON: {_describe_json_error(error)}", _HINT
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{name}: byte {error.start} is not UTF-8 or UTF-16", _HINT) from None
    except RecursionError:
        raise InputError(f"{name}: nested too deeply for a list of nodes", _HINT) from None


def _describe_json_error(error: json.JSONDecodeError) -> str:
    lookalike = lookalike_in(error.doc[error.pos : error.pos + 1])
    return f"it holds {lookalike}" if lookalike else error.msg


def _items_of(name: str, document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    document = _normalize(document)
    if isinstance(document, dict):
        metadata = _normalize(document.get("metadata"))
        if isinstance(metadata, dict) and "continue" in metadata:
            raise InputError(f"{name} is only the first page of the nodes", _HINT)
        items = document.get("items")
        if isinstance(items, list):
            _require_kind(name, document, "list", "nodelist")
            return items
        if "items" not in document and "kind" in document:
            return [document]
    raise InputError(f"{name} is not a list of nodes", _HINT)


def _parse_object(model: type[_Model], place: str, item: dict[str, Any]) -> _Model:
    try:
        return model.model_validate(item)
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        field = ".".join(map(str, fault["loc"]))
        problems = {
            "missing": "is missing",
            "string_type": "is not text",
            "bool_parsing": "is neither true nor false",
            "string_pattern_mismatch": f"is {fault['input']!r:.80}, which no label can be",
        }
        problem = problems.get(fault["type"], "is not an object")
        raise InputError(f"{place}: {field!r:.120} {problem}", _HINT) from None


def _require_kind(place: str, item: dict[str, Any], *kinds: str) -> None:
    # The API server leaves the kind off the items of a NodeList.
    kind = item.get("kind", kinds[0])
    if str(kind).lower() not in kinds:
        raise InputError(f"{place} has kind {kind!r:.60}, and this takes nodes", _HINT)


def read_count(text: str | None) -> int:
    """Read a count, of which Kubernetes writes 1000 as 1k. Anything else counts as 0."""
    return int(text.replace("k", "000")) if text and re.fullmatch("[0-9]{1,6}k?", text) else 0
