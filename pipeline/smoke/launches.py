"""Which instances to launch for which pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.model.catalog import InstanceFamily
from pipeline.model.errors import InputError, suggest
from pipeline.node.gpus import ModuleType
from pipeline.remote.instances import InstanceType
from pipeline.smoke.evidence import has_passed
from pipeline.smoke.targets import Target

# The first choice and those to try when it is sold out.
_CANDIDATES = 3


@dataclass(frozen=True)
class Launch:
    target: Target
    module_type: ModuleType
    candidates: tuple[InstanceType, ...]

    def __str__(self) -> str:
        subject = f"{self.target.image.id} with {self.target.pair.driver} {self.module_type}"
        return f"{subject} on {self.candidates[0].name}" if self.candidates else subject


def plan_launches(
    targets: Sequence[Target],
    offered: Sequence[InstanceType],
    families: Mapping[str, InstanceFamily],
    asked_for: Sequence[str],
    *,
    again: bool,
) -> tuple[list[Launch], list[str]]:
    """The launches, and a note for each that is left out. One with no candidate cannot run."""
    order = {name: index for index, name in enumerate(families)}
    by_size = sorted(offered, key=lambda t: (t.gpus, t.processors, order.get(t.family, len(order))))
    by_name = {entry.name: entry for entry in offered}
    for name in set(asked_for) - set(by_name):
        raise InputError(f"this region has no amd64 NVIDIA type {name}", suggest(name, by_name))

    launches, notes = [], []
    for target in targets:
        for kind in target.installer.module_types:
            served = {gpu.pci_id for gpu in target.driver.gpus if kind in gpu.module_types}
            fitting = [
                t for t in by_size if t.family in families and families[t.family].pci_id in served
            ]
            if not asked_for:
                usable = [t for t in fitting if t.gpus == 1 or not families[t.family].nvswitch]
                options = [_smallest_of_each_family(usable)]
            else:
                options = [
                    _with_stand_ins(by_name[name], by_size) for name in dict.fromkeys(asked_for)
                ]
            for candidates in options:
                launch = Launch(target, kind, tuple(candidates[:_CANDIDATES]))
                if asked_for and candidates[0].family in families and candidates[0] not in fitting:
                    notes.append(f"{launch}: these modules do not support the {candidates[0].gpu}")
                elif not again and any(_was_run(launch, entry) for entry in launch.candidates):
                    notes.append(f"{launch}: has passed already")
                else:
                    launches.append(launch)
    return launches, notes


def _smallest_of_each_family(types: Sequence[InstanceType]) -> list[InstanceType]:
    """Never one with more GPUs than the first choice, which could cost many times as much."""
    smallest: dict[str, InstanceType] = {}
    for entry in types:
        if entry.gpus == types[0].gpus:
            smallest.setdefault(entry.family, entry)
    return list(smallest.values())


def _with_stand_ins(first: InstanceType, by_size: Sequence[InstanceType]) -> list[InstanceType]:
    """Larger sizes of its family with as many GPUs, which give the same evidence."""
    same = (t for t in by_size if (t.family, t.gpus) == (first.family, first.gpus))
    return [first, *(entry for entry in same if entry.processors > first.processors)]


def _was_run(launch: Launch, entry: InstanceType) -> bool:
    same = {"gpu_model": entry.gpu, "instance_type": entry.name}
    return has_passed(launch.target, "gpu", launch.module_type, **same)
