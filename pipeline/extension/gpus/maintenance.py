"""Foresees the OS version to which Gardener's maintenance will move a worker pool.

The rules are those of pkg/controllermanager/controller/shoot/maintenance in Gardener's repository,
and a test holds them to that code.
"""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pipeline.extension.runtime.client import Object
from pipeline.extension.shoot import Shoot, entry_with, field_of
from pipeline.formats.versions import numbers_of

# How long before a version expires its successor must have a driver.
NOTICE = timedelta(days=30)

_COMPARISONS = {">=": operator.ge, "<": operator.lt}
# How many of a version's numbers an automatic update leaves alone, by the image's strategy.
_KEPT_NUMBERS = {"patch": 2, "minor": 1, "major": 0}


@dataclass(frozen=True)
class ComingUpdate:
    # Several, if gpubake cannot tell whether Gardener will pass over some of them.
    versions: Sequence[str]
    # When it is forced. None if it may come in the next maintenance window.
    expiry: datetime | None


@dataclass(frozen=True)
class _Offer:
    """A version in the CloudProfile."""

    version: str
    classification: str
    # False if Gardener may find that it does not suit the pool.
    is_certain: bool

    @property
    def order(self) -> tuple[object, ...]:
        return _semantic_order(self.version)


def coming_update(shoot: Shoot, worker: Object, now: datetime) -> ComingUpdate | None:
    """Return the update that is due for a pool now, or within `NOTICE`."""
    current = worker["machine"]["image"]
    image = entry_with(shoot.profile.get("machineImages"), "name", current["name"])
    entry = entry_with(image.get("versions"), "version", current["version"])
    is_suited = bool(entry) and _suits(entry, shoot, worker) is not False
    expiry = _expiry_of(entry) if is_suited else now

    def targets(time: datetime, *, is_forced: bool) -> list[str]:
        offers = [
            _Offer(each["version"], _classification(each, time), bool(suits))
            for each in image.get("versions", ())
            if (suits := _suits(each, shoot, worker)) is not False
        ]
        kept = _KEPT_NUMBERS[image.get("updateStrategy", "major")]
        return _possible_targets(offers, current["version"], kept, is_forced)

    is_expired = expiry is not None and expiry <= now
    is_automatic = field_of(shoot.spec, "maintenance", "autoUpdate", "machineImageVersion")
    if (is_expired or is_automatic) and (versions := targets(now, is_forced=is_expired)):
        return ComingUpdate(versions, None)
    if expiry and now < expiry <= now + NOTICE and (versions := targets(expiry, is_forced=True)):
        return ComingUpdate(versions, expiry)
    return None


def _possible_targets(offers: list[_Offer], current: str, kept: int, is_forced: bool) -> list[str]:
    """Return Gardener's target and, for as long as it may pass over that, the next one."""
    versions = []
    while target := _target(offers, current, kept, is_forced):
        versions.append(target.version)
        if target.is_certain:
            break
        offers = [offer for offer in offers if offer != target]
    return versions


def _target(offers: Sequence[_Offer], current: str, kept: int, is_forced: bool) -> _Offer | None:
    numbers = _three_numbers(current)
    higher = [
        offer
        for offer in offers
        if offer.order > _semantic_order(current) and offer.classification != "preview"
    ]
    # A patch of the same minor comes first, whatever the strategy.
    for count in (2, kept):
        near = [each for each in higher if _three_numbers(each.version)[:count] == numbers[:count]]
        alive = [each for each in near if each.classification != "expired"]
        if best := [each for each in alive if each.classification != "deprecated"] or alive:
            return max(best, key=lambda offer: offer.order)
    if not is_forced or not kept:
        return None

    # It goes on to the next minor or major, even if all of that has expired.
    series = {offer: _three_numbers(offer.version)[:kept] for offer in higher}
    later = {name for name in series.values() if name[:-1] == numbers[: kept - 1]}
    later.discard(numbers[:kept])
    following = [offer for offer in higher if later and series[offer] == min(later)]
    alive = [offer for offer in following if offer.classification != "expired"]
    return max(alive or following, key=lambda offer: offer.order, default=None)


def _suits(entry: Object, shoot: Shoot, worker: Object) -> bool | None:
    """Whether Gardener would give the pool this version. None if gpubake cannot tell."""
    flavors = entry.get("capabilityFlavors", ())
    listed = [name for flavor in flavors for name in flavor.get("architecture", ())]
    architectures = listed or entry.get("architectures")
    if architectures and worker["machine"].get("architecture", "amd64") not in architectures:
        return False
    allowed = _allows(entry.get("kubeletVersionConstraint"), shoot.kubelet_version(worker))
    has_other_conditions = (
        not architectures
        or any(set(flavor) - {"architecture"} for flavor in flavors)
        or field_of(worker, "cri", "containerRuntimes")
        or "InPlace" in worker.get("updateStrategy", "")
    )
    return None if allowed and has_other_conditions else allowed


def _allows(constraint: str | None, kubelet: str) -> bool | None:
    """Evaluate a constraint such as `>= 1.33, < 1.37`. None if it has another form."""
    if not constraint:
        return True
    answers = []
    for alternative in constraint.split("||"):
        clauses = [re.fullmatch(r" *(>=|<) *([0-9.]+) *", text) for text in alternative.split(",")]
        if not all(clauses):
            return None
        answers.append(
            all(
                _COMPARISONS[clause[1]](_three_numbers(kubelet), _three_numbers(clause[2]))
                for clause in filter(None, clauses)
            )
        )
    return any(answers)


def _stages_of(entry: Object) -> list[tuple[str, datetime | None]]:
    """Return a version's classifications in order, each with its start if it has one."""
    stages = [
        (stage["classification"], stage.get("startTime")) for stage in entry.get("lifecycle", ())
    ]
    if not stages:
        stages = [(entry.get("classification", "supported"), None)]
        if "expirationDate" in entry:
            stages.append(("expired", entry["expirationDate"]))
    return [(name, datetime.fromisoformat(start) if start else None) for name, start in stages]


def _classification(entry: Object, time: datetime) -> str:
    begun = [name for name, start in _stages_of(entry) if not start or start <= time]
    return begun[-1] if begun else "unavailable"


def _expiry_of(entry: Object) -> datetime | None:
    return next((start for name, start in _stages_of(entry) if name == "expired"), None)


def _three_numbers(version: str) -> tuple[int, ...]:
    return (*numbers_of(version), 0, 0, 0)[:3]


def _semantic_order(version: str) -> tuple[object, ...]:
    """Sort as semantic versions do, in which 13.1.0-r2 comes before 13.1.0."""
    label = version.partition("+")[0].partition("-")[2]
    parts = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in label.split(".")]
    return _three_numbers(version), not label, parts
