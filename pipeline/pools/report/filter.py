"""The page's filter, worked out in advance so that it cannot disagree with `resolve`.

There are thousands of names and may be hundreds of pairs, but few kinds of either. So the table
has one verdict for each kind of machine and each profile of a pair.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from pipeline.model.manifest import Manifest
from pipeline.model.targets import Target
from pipeline.pools.hardware import Gpu, Hardware
from pipeline.pools.report.grid import Tile
from pipeline.pools.request import Request
from pipeline.pools.verdict import Grade, verdict_of

_Key = TypeVar("_Key", bound=Hashable)
_Support = dict[str, frozenset[tuple[str, str]]]
_UNUSABLE = (Grade.MISFIT, Grade.WITHDRAWN, Grade.BROKEN)


def filter_of(
    manifest: Manifest, tiles: Sequence[Tile]
) -> tuple[dict[str, object], dict[str, int]]:
    """The table for the page's script, and by its anchor the profile of each built pair."""
    numbers: dict[Hashable, int] = {}
    profiles = {t.anchor: _number(numbers, _profile(t, t.target)) for t in tiles if t.target}
    samples = {profiles[tile.anchor]: tile.target for tile in tiles if tile.target}
    weights = Counter(profiles.values())

    support = _support(manifest)
    verdicts: dict[tuple[Grade, str | None], int] = {}
    kind_numbers: dict[Hashable, int] = {}
    kinds: list[dict[str, object]] = []
    names = []
    for name, gpu_name, request in _choices(manifest):
        key, general = _generalised(request, support)
        if (kind := _number(kind_numbers, key)) == len(kinds):
            shown = [_shown(target, general) for target in samples.values()]
            grades = Counter(g for n, (g, _) in enumerate(shown) for _ in range(weights[n]))
            listed = [_number(verdicts, verdict) for verdict in shown]
            lacking = sum(
                weights[n]
                for n, target in enumerate(samples.values())
                if shown[n][0] not in _UNUSABLE and general.fabric_gap(target)
            )
            kinds.append({"summary": _summary(request, grades, lacking), "verdicts": listed})
        names.append((name, kind, gpu_name))
    table: dict[str, object] = {
        "names": names,
        "kinds": kinds,
        "verdicts": [{"grade": grade.key, "note": note} for grade, note in verdicts],
        "grades": {grade.key: (grade.sign, grade.title) for grade in Grade},
    }
    return table, profiles


def _number(numbers: dict[_Key, int], key: _Key) -> int:
    return numbers.setdefault(key, len(numbers))


def _choices(manifest: Manifest) -> Iterator[tuple[str, str, Request]]:
    """Each name that can be typed, the GPU behind it if it does not say, and what it needs."""
    hardware = Hardware(manifest)
    machines = hardware.machines.values()
    listed = [(row.name, row.pci_id) for driver in manifest.drivers for row in driver.gpus]
    ids = [*(machine.gpu.pci_id for machine in machines), *(pci_id for _, pci_id in listed)]
    gpus = {pci_id: hardware.gpu_with_id(pci_id) for pci_id in dict.fromkeys(ids)}

    models = {gpu.model for gpu in gpus.values() if gpu.model != gpu.name}
    for model in sorted(models):
        yield model, "", Request(hardware.find_gpus(model))
    for machine in machines:
        yield machine.name, machine.gpu.name, Request(machines=(machine,))
    by_name: dict[str, dict[Gpu, None]] = defaultdict(dict)
    for name, pci_id in [*((gpu.name, gpu.pci_id) for gpu in gpus.values()), *listed]:
        by_name[name][gpus[pci_id]] = None
    for name in sorted(by_name):
        yield name, "", Request(tuple(by_name[name]))
    for pci_id in sorted(gpus):
        yield pci_id, gpus[pci_id].name, Request((gpus[pci_id],))


def _support(manifest: Manifest) -> _Support:
    """By PCI id, each driver and module type that runs it."""
    support: dict[str, set[tuple[str, str]]] = defaultdict(set)
    for driver in manifest.drivers:
        for row in driver.gpus:
            support[row.pci_id].update((driver.version, kind) for kind in row.module_types)
    return {pci_id: frozenset(entries) for pci_id, entries in support.items()}


def _generalised(request: Request, support: _Support) -> tuple[Hashable, Request]:
    """All of a request that a verdict depends on, and one that can speak for all of that kind."""
    gpus = request.all_gpus
    traits = {
        (g.architecture.name if g.architecture else g.pci_id, g.first_branch, support.get(g.pci_id))
        for g in gpus
    }
    if len(traits) > 1:
        # Its variants differ, and the verdict must name them.
        return gpus, request
    gpu = replace(gpus[0], name="this GPU", model="this GPU")
    machines = tuple(replace(machine, name="this type", gpu=gpu) for machine in request.machines)
    kind = (*traits, *((m.arch, m.fabric, m.needs_grid, m.is_bios_only) for m in machines))
    return kind, Request((gpu,), machines)


def _profile(tile: Tile, target: Target) -> Hashable:
    """All of a pair that a verdict depends on."""
    runs = tuple(
        (r.level, r.result, r.module_type, r.gpu_model, r.instance_type)
        + ((r.reason, r.checks) if r.result == "failed" else ())
        for r in tile.runs
    )
    installer, image = target.installer, target.image
    parts = (installer.version, installer.module_types, installer.fabric, installer.arch)
    signers = (bool(image.certificate), image.signed_by, installer.signed_by) if image else None
    return *parts, signers, tile.grade, repr(runs)


def _shown(target: Target, request: Request) -> tuple[Grade, str | None]:
    verdict = verdict_of(target, request)
    if target.pair.withdrawal and verdict.grade != Grade.MISFIT:
        return Grade.WITHDRAWN, None
    return verdict.grade, verdict.note


def _summary(request: Request, grades: Counter[Grade], lacking: int) -> str:
    """`lacking` counts the pairs that fit, but cannot start the machine's NVSwitches."""
    usable = grades.total() - sum(grades[g] for g in _UNUSABLE)
    if not usable:
        return "no pair can serve it. Run “gpubake resolve” to see what to add to the matrix."
    if lacking == usable:
        return "it has NVSwitches, and no pair that fits has all that CUDA needs to start there."
    text = f"{usable - lacking} of {grades.total()} built pairs can serve it"
    is_switched = any(machine.has_nvswitch for machine in request.machines)
    place = "NVSwitches of its generation" if is_switched else "a GPU of its architecture"
    return f"{text}, and {grades[Grade.GPU] or 'none'} passed on {place}."
