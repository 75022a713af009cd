"""A pool's labels, taints and limits on disruption, and the settings of its installers' pods."""

import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)

from pipeline.formats.kubernetes_names import LABEL_KEY, LABEL_VALUE, Label
from pipeline.formats.user_file.fields import Many, UserFileModel, matching, to_lower_case
from pipeline.text.plain import trim
from pipeline.text.secrets import quoted

# EKS takes no more.
MAX_TAINTS = 49
MAX_LABELS = 40

_RESERVED_DOMAINS = r"(.*\.)?(kubernetes\.io|k8s\.io|karpenter\.sh|karpenter\.k8s\.aws)|gpubake"
_MANAGERS_DOMAINS = ("eks.amazonaws.com", "worker.gardener.cloud")
# Labels that follow from another key of the pool.
_OWN_LABELS = {
    "nvidia.com/mig.config": "mig",
    "nvidia.com/device-plugin.config": "time_slices",
    "vpc.amazonaws.com/efa.present": "efa",
}
_GPU_TAINT_KEY = "nvidia.com/gpu"
_EFFECTS = {name.lower(): name for name in ("NoSchedule", "PreferNoSchedule", "NoExecute")}
_TAINT = re.compile(
    rf"(?P<key>{LABEL_KEY})(=(?P<value>{LABEL_VALUE})?)?(:(?P<effect>\w+))?", re.ASCII
)


def check_label_domain(key: str) -> str:
    if "/" in key and re.fullmatch(_RESERVED_DOMAINS, key.partition("/")[0]):
        raise ValueError(f"the domain of {key} is reserved; use one of your own")
    return key


def _parse_labels(given: Any) -> dict[str, str]:
    """Take a mapping, or `key=value` texts as kubectl does."""
    if isinstance(given, str):
        given = [part for part in given.split(",") if trim(part)]
    if isinstance(given, list) and all(isinstance(item, str) and "=" in item for item in given):
        pairs = [item.split("=", 1) for item in given]
    elif isinstance(given, dict):
        pairs = [[key, "" if value is None else value] for key, value in given.items()]
    else:
        raise ValueError("write them as keys and values, such as {team: research}")
    if len(pairs) > MAX_LABELS:
        raise ValueError(f"there are {len(pairs)}, and the limit is {MAX_LABELS}")
    labels = {}
    for key, value in pairs:
        if not isinstance(value, str) or not re.fullmatch(
            f"({LABEL_VALUE})?", trim(value), re.ASCII
        ):
            raise ValueError(
                f"the value of {quoted(key)} must be up to 63 letters, digits, dashes, dots and "
                "underscores"
            )
        if trim(key) in labels:
            raise ValueError(f"{trim(key)} is given twice")
        labels[_check_label_key(trim(key))] = str(trim(value))
    return labels


def _check_label_key(key: str) -> str:
    if not re.fullmatch(LABEL_KEY, key, re.ASCII):
        raise ValueError(f"{quoted(key)} is not the key of a label")
    if key in _OWN_LABELS:
        raise ValueError(f"gpubake sets {key}; use the pool's `{_OWN_LABELS[key]}`")
    if "/" in key and key.partition("/")[0] in _MANAGERS_DOMAINS:
        raise ValueError(f"the domain of {key} is reserved; use one of your own")
    return check_label_domain(key)


def _tidy_toleration(text: str) -> str:
    """Return `key`, `key=value` or either with `:Effect`, with the effect as Kubernetes has it."""
    if not (match := _TAINT.fullmatch(trim(text))):
        raise ValueError(f"{quoted(text)} is not of the form key=value:NoSchedule")
    tidied = f"{match['key']}={match['value']}" if match["value"] else match["key"]
    if not match["effect"]:
        return tidied
    if not (effect := _EFFECTS.get(match["effect"].lower().replace("_", ""))):
        raise ValueError(f"the effect of {tidied} must be one of {', '.join(_EFFECTS.values())}")
    return f"{tidied}:{effect}"


def _as_text(given: Any) -> Any:
    """Take a taint as a Node object has it too."""
    if not isinstance(given, dict):
        return given
    if not {"key", "effect"} <= given.keys() <= {"key", "value", "effect"}:
        raise ValueError("write each as key=value:NoSchedule")
    return f"{given['key']}={given.get('value') or ''}:{given['effect']}"


def _tidy_taint(text: str) -> str:
    tidied = _tidy_toleration(text)
    if ":" not in tidied:
        raise ValueError(f"{tidied} has no effect; write {tidied}:NoSchedule")
    return tidied


def parts_of(taint: str) -> dict[str, str]:
    """Return the `key` of a taint or a toleration, and its `value` and `effect` if it has them."""
    pair, _, effect = taint.partition(":")
    key, _, value = pair.partition("=")
    parts = {"key": key, "value": value, "effect": effect}
    return {name: part for name, part in parts.items() if part}


def _check_taints(taints: tuple[str, ...]) -> tuple[str, ...]:
    if len(taints) > MAX_TAINTS:
        raise ValueError(f"there are {len(taints)}, and the limit is {MAX_TAINTS}")
    keys = [parts_of(taint)["key"] for taint in taints]
    if _GPU_TAINT_KEY in keys:
        raise ValueError(f"every pool has the taint {_GPU_TAINT_KEY} already; leave it out")
    # The cluster autoscaler's tags hold one taint for each key.
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} is given twice")
    return taints


def _parse_node_share(given: Any) -> int | str:
    text = str(given).replace(" ", "")
    if re.fullmatch(r"[0-9]{1,5}|0%", text):
        return int(text.removesuffix("%"))
    if re.fullmatch(r"([1-9][0-9]?|100)%", text):
        return text
    raise ValueError(f"{quoted(text)} is not a number of nodes or a share, such as 2 or 25%")


def _respell_capacity(value: Any) -> Any:
    """Take AWS's own spellings too."""
    if not isinstance(value, str):
        return value
    name = re.sub(r"[_ ]", "-", value.lower())
    return {"ondemand": "on-demand", "capacity-block": "block"}.get(name, name)


NodeLabels = Annotated[
    dict[str, str],
    PlainValidator(_parse_labels),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number"]}}),
]
_Taint = Annotated[str, BeforeValidator(_as_text), AfterValidator(_tidy_taint)]
Taints = Annotated[Many[_Taint], AfterValidator(_check_taints)]
NodeShare = Annotated[
    int | str, PlainValidator(_parse_node_share), WithJsonSchema({"type": ["string", "integer"]})
]
Capacity = Annotated[
    Literal["on-demand", "spot", "reserved", "block"], BeforeValidator(_respell_capacity)
]
ReservationId = Annotated[
    str, matching(r"cr-[0-9a-f]{8,17}", "a reservation's id, such as cr-0123456789abcdef0")
]
PlacementGroup = Annotated[
    str, matching(r"\w[\w.:/ -]{0,254}", "the name or id of a placement group", tidy=str)
]
LocalDisks = Annotated[Literal["raid0"], BeforeValidator(to_lower_case)]


class DriverPod(UserFileModel):
    """How the GPU Operator runs a pool's installers, and changes them."""

    never_blank = ("automatic", "parallel", "wait_minutes")

    tolerations: Many[Annotated[str, AfterValidator(_tidy_toleration)]] = Field(
        (),
        description="Taints that others put on the nodes, and that must not keep the installer or "
        "the operator's other pods off: `key`, `key=value` or `key=value:NoSchedule`. The pool's "
        "own `taints` are always tolerated.",
    )
    automatic: bool = Field(
        True,
        description="Whether the operator rolls a changed driver out. If not, a node keeps its "
        "installer until you delete that pod or replace the node.",
    )
    parallel: int = Field(
        1, ge=1, le=1000, description="How many of the pool's nodes change their driver at once."
    )
    wait_for: Many[Label] = Field(
        (),
        description="The labels of pods that may finish before a node's driver changes, such as "
        "`[job-type=training]`. Other GPU pods are evicted.",
    )
    wait_minutes: int = Field(
        0, ge=0, le=100_000, description="How long to wait for those pods. 0 sets no limit."
    )

    @property
    def has_upgrade_settings(self) -> bool:
        return bool(self.model_dump(exclude={"tolerations"}, exclude_defaults=True))

    @model_validator(mode="after")
    def _check_wait(self) -> "DriverPod":
        if self.wait_minutes and not self.wait_for:
            raise ValueError("`wait_minutes` limits the wait for the pods in `wait_for`; name them")
        return self
