"""Which pair of a manifest serves a node."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pipeline.model.features import names_in
from pipeline.model.hardware import fabric_gap
from pipeline.model.manifest import Evidence, Manifest
from pipeline.model.targets import Target, built_targets
from pipeline.model.versions import numbers_of, os_order
from pipeline.node.gpus import ModuleType
from pipeline.pools.fit import (
    fabric_evidence,
    gpu_evidence,
    last_runs_of,
    module_type_for,
    names_of,
    runs_of,
)
from pipeline.pools.refusal import refusal
from pipeline.pools.request import Request


@dataclass(frozen=True)
class Resolution:
    target: Target
    module_type: ModuleType
    evidence: tuple[Evidence, ...]
    warnings: tuple[str, ...]


def resolve(manifest: Manifest, request: Request, today: date | None = None) -> Resolution:
    """The newest driver that fits, on the newest OS version that has it. Raises `NothingFits`."""
    if not (targets := fitting_targets(manifest, request)):
        raise refusal(manifest, request)
    return resolution_of(targets[0], request, today)


def fitting_targets(manifest: Manifest, request: Request) -> list[Target]:
    """The best first. A withdrawn pair is the last resort, however new."""
    fitting = (t for t in built_targets(manifest) if request.takes(t) and not request.misfit(t))
    return sorted(fitting, key=lambda target: _rank(target, request), reverse=True)


def resolution_of(target: Target, request: Request, today: date | None = None) -> Resolution:
    kind = module_type_for(target, request.all_gpus)
    assert kind, "only a target that fits is resolved"
    warnings = _warnings(target, kind, request, today or datetime.now(UTC).date())
    return Resolution(target, kind, runs_of(target, kind), tuple(dict.fromkeys(warnings)))


def _rank(target: Target, request: Request) -> tuple[object, ...]:
    return (
        not target.pair.withdrawal,
        request.is_native(target.pair),
        not request.fabric_gap(target),
        target.image is not None,
        numbers_of(target.installer.driver),
        os_order(target.pair.os_version),
        target.installer.revision,
    )


def _warnings(target: Target, kind: ModuleType, request: Request, today: date) -> Iterator[str]:
    driver, image = target.driver, target.image
    if withdrawal := target.pair.withdrawal:
        successor = f"; its successor is {withdrawal.successor}" if withdrawal.successor else ""
        yield f"{target} is withdrawn: {withdrawal.reason}{successor}"
    if image and image.expires and image.expires <= today:
        yield f"image {image.id} expired on {image.expires}"
    if driver.end_of_life and driver.end_of_life <= today:
        yield f"driver branch {driver.branch} reached its end of life on {driver.end_of_life}"
    yield from _failures(target, last_runs_of(target, kind))
    for gpu in request.all_gpus:
        if not gpu_evidence(target, gpu, kind):
            where = f"{gpu.architecture.name} GPUs" if gpu.architecture else names_of([gpu])
            yield f"{target} has never passed on {where} with the {kind} modules"
    for machine in request.machines:
        if image and machine.cloud not in names_in(image.flavor):
            yield f"{image.id} is not built for {machine.cloud}"
        if not image and not request.is_native(target.pair):
            yield f"{target} is for the metal kernel, which {machine.name} is unlikely to run"
        if gap := fabric_gap(machine.fabric, target.installer.fabric):
            yield (
                f"{machine.name} has NVSwitches, and the installer has {gap}: "
                "expect CUDA to fail there with error 802"
            )
        elif machine.has_nvswitch and not fabric_evidence(target, machine, kind):
            yield f"{target} has never passed on NVSwitches like those of {machine.name}"


def _failures(target: Target, runs: Sequence[Evidence]) -> Iterator[str]:
    for run in runs:
        if run.result == "failed":
            where = f" on {run.instance_type}" if run.instance_type else ""
            yield f"{target} failed its {run.level} test{where}: {run.reason}"
