"""Generated files, in YAML that Go's parsers read as Python's does."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

Object = dict[str, Any]

MANAGED = {"app.kubernetes.io/managed-by": "gpubake"}


@dataclass(frozen=True)
class ConsumerFiles:
    """What an exporter returns.

    `files` maps a name to its content. Each warning is a pool's name, or "" for all, and a text.
    """

    files: Mapping[str, str]
    warnings: list[tuple[str, str]] = field(default_factory=list)
    is_secret: bool = False
    # The images of each chart that it has values for, by the key under `charts`. None if unknown.
    chart_images: Mapping[str, Sequence[str] | None] = field(default_factory=dict)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # PyYAML leaves y, n, 1e3 and 0o7 bare, and Go reads them as booleans and numbers.
    needs_quotes = re.match(r"[yYnN]$|[-+.]?[0-9]", text)
    if "\n" in text:
        style = "|"
    elif needs_quotes:
        style = '"'
    else:
        style = None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def as_yaml(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1 << 20)


def yaml_file(purpose: str, *documents: object) -> str:
    """Return the content of a YAML file that begins with `purpose` as a comment."""
    return f"# {purpose}\n# Written by `gpubake pools`, which replaces it.\n{as_yaml(*documents)}"


def kubernetes_object(
    api_version: str,
    kind: str,
    name: str,
    *,
    namespace: str | None = None,
    labels: Mapping[str, str] | None = None,
    **body: object,
) -> Object:
    """Return an object with the given top-level fields, labelled as managed by gpubake."""
    place = {"namespace": namespace} if namespace else {}
    metadata = {"name": name, **place, "labels": {**MANAGED, **(labels or {})}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}
