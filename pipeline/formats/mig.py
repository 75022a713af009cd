"""MIG layouts as people write them, and whether one fits on a GPU."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema

from pipeline.formats.hardware import Placement
from pipeline.formats.user_file.fields import UserFileModel

MAX_GPUS = 64
WHOLE = "all-disabled"
BALANCED = "all-balanced"

# With +me a device gets the GPU's media engines, with -me none of them, and with +gfx graphics.
_PROFILE = r"[1-7]g\.[0-9]{1,3}gb(?:[+.](?:me\.all|me|gfx)|-me)?"
_WHOLE_WORDS = (WHOLE, "none", "off", "false", "no", "disabled")

# How many devices of each profile one GPU holds. With none, the GPU is whole.
Devices = Mapping[str, int]


def _parse_layout(value: Any) -> str | Devices:
    """Return a layout's name, such as `all-1g.5gb`, or its counts by profile."""
    if isinstance(value, str):
        if value.lower() in _WHOLE_WORDS:
            return WHOLE
        if match := re.fullmatch(rf"(?:all-)?({_PROFILE}|balanced)", value.lower()):
            return f"all-{name_of(match[1])}"
        if value.lower() == "all-enabled":
            raise ValueError(
                "all-enabled makes no device, so nodes would offer none; name a layout"
            )
    if not isinstance(value, dict) or not value:
        raise ValueError(
            f"{value!r:.60} is not a MIG layout; "
            "write all-1g.5gb, all-balanced or counts such as {1g.5gb: 2, 3g.20gb: 1}"
        )
    for profile, count in value.items():
        if not re.fullmatch(_PROFILE, profile):
            raise ValueError(f"{profile!r:.60} is not a MIG profile, such as 1g.5gb")
        if not re.fullmatch(r"[1-7]", str(count)):
            raise ValueError(f"{profile} takes a count from 1 to 7, not {count or ''!r:.60}")
    devices = {profile_in(profile): int(count) for profile, count in sorted(value.items())}
    if len(devices) < len(value):
        raise ValueError("a profile is given twice")
    return devices


def name_of(profile: str) -> str:
    """Spell a profile for a label or a resource, which cannot have a plus: 1g.5gb.me."""
    return profile.replace("+", ".")


def profile_in(name: str) -> str:
    """Return the profile that a layout's name stands for, as the driver spells it: 1g.5gb+me."""
    return name.removeprefix("all-").replace("gb.", "gb+")


def _has_media_engines(profile: str) -> bool:
    """Only one device of a GPU can have them."""
    return "+me" in profile


def _parse_indexes(value: Any) -> tuple[int, ...]:
    """Return the GPU indexes that a value such as `4`, `0-3,6` or `[0, 2]` names."""
    parts = value if isinstance(value, list) else str(value).split(",")
    indexes: list[int] = []
    for part in parts:
        match = re.fullmatch(r"([0-9]{1,2})(?:-([0-9]{1,2}))?", str(part).replace(" ", ""))
        run = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not run or run[-1] >= MAX_GPUS:
            raise ValueError(f"{part!r:.60} is not a GPU's index or a run of them, such as 0-3")
        indexes += run
    if not indexes:
        raise ValueError("the list is empty; name a GPU by its index, from 0")
    return tuple(sorted(indexes))


_LAYOUT_SCHEMA = [
    {"type": "string"},
    {"type": "object", "additionalProperties": {"type": "integer", "minimum": 1, "maximum": 7}},
]


class MigGroup(UserFileModel):
    """The MIG layout of some of a node's GPUs. GPUs that no group names stay whole."""

    never_blank = ("gpus",)

    gpus: (
        Annotated[
            tuple[int, ...],
            PlainValidator(_parse_indexes),
            WithJsonSchema({"type": ["array", "string", "integer"]}),
        ]
        | None
    ) = Field(
        None,
        description="The GPUs' indexes, from 0, such as `4`, `0-3` or `[0, 2]`. Default: all GPUs.",
    )
    layout: Annotated[
        str | Devices, PlainValidator(_parse_layout), WithJsonSchema({"anyOf": _LAYOUT_SCHEMA})
    ] = Field(
        description="How to split each of these GPUs: `all-1g.5gb`, `all-balanced`, or counts by "
        "profile, such as `{1g.5gb: 2, 3g.20gb: 1}`."
    )


def _as_groups(value: Any) -> Any:
    """Read a lone group, or a bare layout for all GPUs, as a list of one group."""
    if isinstance(value, list):
        return value
    if isinstance(value, dict) and ("gpus" in value or "layout" in value):
        return [value]
    return [{"layout": _parse_layout(value)}]


Mig = Annotated[
    tuple[MigGroup, ...],
    BeforeValidator(_as_groups, json_schema_input_type=list[MigGroup] | str | dict[str, int]),
]


def devices_of(layout: str | Devices, offer: Mapping[str, Placement]) -> Devices:
    """Return the devices that a layout puts on one GPU, as the GPU Operator's defaults do.

    `offer` has the GPU's profiles. It must include the one that the layout names.
    """
    if not isinstance(layout, str):
        return layout
    if layout == WHOLE:
        return {}
    if layout == BALANCED:
        return _balanced_devices(offer)
    profile = profile_in(layout)
    return {profile: 1 if _has_media_engines(profile) else len(offer[profile].starts)}


def _balanced_devices(offer: Mapping[str, Placement]) -> Devices:
    """Return two devices of one slice, one of two and one of three, where the GPU has them."""
    devices = {}
    for slices, count in ((1, 2), (2, 1), (3, 1)):
        profiles = [profile for profile in offer if _slices_of(profile) == slices]
        if profiles:
            # Of two profiles with as many slices, the one with less memory is listed first.
            devices[profiles[0]] = count
    return devices


def _slices_of(profile: str) -> int:
    """Return how many compute slices a profile takes: 3 for 3g.20gb."""
    return int(profile[0])


def fits(devices: Devices, offer: Mapping[str, Placement]) -> bool:
    """Whether one GPU can hold all these devices at once.

    Counting slices is not enough, because each profile can start only at some memory slots.
    """
    available_slices = max(_slices_of(profile) for profile in offer)
    needed_slices = sum(_slices_of(profile) * count for profile, count in devices.items())
    if needed_slices > available_slices:
        return False
    if sum(count for profile, count in devices.items() if _has_media_engines(profile)) > 1:
        return False
    placements: list[Placement] = []
    for profile, count in devices.items():
        placements += [offer[profile] for _ in range(count)]
    placements.sort(key=lambda placement: placement.slots, reverse=True)
    return _can_place(placements, taken=frozenset())


def _can_place(placements: Sequence[Placement], taken: frozenset[int]) -> bool:
    """Whether each placement has a start that overlaps no other, and no slot in `taken`."""
    if not placements:
        return True
    first, *rest = placements
    for start in first.starts:
        slots = range(start, start + first.slots)
        if taken.isdisjoint(slots) and _can_place(rest, taken.union(slots)):
            return True
    return False
