"""How far a pair can be trusted, in general and on one kind of machine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum

from pipeline.model.manifest import Evidence
from pipeline.model.targets import Target
from pipeline.pools.fit import fabric_evidence, gpu_evidence, module_type_for
from pipeline.pools.request import Request


class Grade(Enum):
    """The sign and the words carry the meaning, and colour only repeats it."""

    GPU = ("●●●", "GPU", "Ran CUDA on the GPU models named.")
    VM = ("●●○", "VM", "Boots and links the driver, with no GPU.")
    STATIC = ("●○○", "Static", "The parts fit. Not booted.")
    UNCHECKED = ("○○○", "Unchecked", "It was built, and no check has passed on these bytes.")
    BROKEN = ("▲", "Test failed", "It was built, and a test of it failed.")
    WITHDRAWN = ("▼", "Withdrawn", "It was published and then taken back.")
    FAILED = ("✕", "Build failed", "It did not build, or failed a static check.")
    EXCLUDED = ("⊘", "Excluded", "The matrix leaves it out.")
    MISFIT = ("≠", "Does not fit", "It cannot run this machine.")
    ABSENT = ("·", "Not built", "The manifest has no such pair.")

    def __init__(self, sign: str, title: str, meaning: str) -> None:
        self.sign, self.title, self.meaning = sign, title, meaning

    @property
    def key(self) -> str:
        return self.name.lower()


# From the best to the least.
_LEVELS = (Grade.GPU, Grade.VM, Grade.STATIC, Grade.UNCHECKED)


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    note: str


def verdict_of(target: Target, request: Request) -> Verdict:
    """For the modules that the installer would pick there, whatever the pair's channel."""
    gpus = request.all_gpus
    if other := next((m.arch for m in request.machines if m.arch != target.pair.arch), None):
        return Verdict(Grade.MISFIT, f"the image is not for {other}")
    if (cause := request.misfit(target)) or not (kind := module_type_for(target, gpus)):
        return Verdict(Grade.MISFIT, f"driver {target.installer.version} {cause}")

    runs = [run for run in ranked_runs(target) if run.module_type == kind]
    near = [run for run in runs if run.level != "gpu" or _bears_on(run, target, request)]
    if failure := failure_of(near):
        return Verdict(Grade.BROKEN, failure)
    grade = grade_of([run for run in runs if run.level != "gpu"])
    if gap := request.fabric_gap(target):
        return Verdict(grade, f"the {kind} modules fit, but there is {gap}")
    switched = [fabric_evidence(target, m, kind) for m in request.machines if m.has_nvswitch]
    if not all(switched):
        return Verdict(grade, f"the {kind} modules fit, and never ran on such NVSwitches")
    if all(proofs := [*switched, *(gpu_evidence(target, gpu, kind) for gpu in gpus)]):
        models = {str(run.gpu_model or run.instance_type) for run in proofs if run}
        return Verdict(Grade.GPU, f"the {kind} modules passed on {', '.join(sorted(models))}")
    return Verdict(grade, f"the {kind} modules fit, and never ran on such a GPU")


def ranked_runs(target: Target) -> tuple[Evidence, ...]:
    """From the highest level down."""
    return tuple(sorted(target.last_runs(), key=_place_of))


def grade_of(runs: Sequence[Evidence]) -> Grade:
    if any(run.result == "failed" for run in runs):
        return Grade.BROKEN
    passed = {run.level for run in runs if run.result == "passed"}
    return next((grade for grade in _LEVELS if grade.key in passed), Grade.UNCHECKED)


def failure_of(runs: Sequence[Evidence]) -> str | None:
    """The first failure, for every module type that shared it."""
    failed = [(_failure(run), run.module_type) for run in runs if run.result == "failed"]
    if not failed:
        return None
    (test, cause), _ = failed[0]
    kinds = dict.fromkeys(kind for failure, kind in failed if failure == (test, cause))
    return f"the {test} failed with the {' and '.join(kinds)} modules: {cause}"


def _failure(run: Evidence) -> tuple[str, str]:
    test = f"test on {run.gpu_model}" if run.gpu_model else f"{run.level} test"
    checks = "; ".join(f"{c.name}: {c.detail}" for c in run.checks if c.result == "failed")
    return test, run.reason or checks or "no reason"


def _bears_on(run: Evidence, target: Target, request: Request) -> bool:
    """A failure counts for just those GPUs for which a pass would have counted."""
    passed = target.pair.model_copy(
        update={"evidence": (run.model_copy(update={"result": "passed"}),)}
    )
    supposed = replace(target, pair=passed)
    return any(gpu_evidence(supposed, gpu, run.module_type) for gpu in request.all_gpus)


def _place_of(run: Evidence) -> tuple[object, ...]:
    rank = _LEVELS.index(Grade[run.level.upper()])
    return rank, run.module_type, run.gpu_model or "", run.instance_type or ""
