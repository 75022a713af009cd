"""Runs steps side by side. A step that fails takes down only those that need it."""

import functools
import heapq
import traceback
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from pathlib import Path

from pipeline.archives.golang import module_proxies
from pipeline.errors import BuildError, GpubakeError
from pipeline.formats.lock import GO_ARCHIVE
from pipeline.host import interrupt
from pipeline.host.cache import Cache, Outputs
from pipeline.host.downloads import Locate
from pipeline.host.files import as_user_error
from pipeline.host.progress import activity
from pipeline.host.workspace import Workspace
from pipeline.steps.step import Step, StepRun
from pipeline.stores.oci.pull import fetch_from_registries

# These kinds start last. A compile can use every free slot, so it best fills the gaps that the
# other steps leave.
_COMPILES = ("conftest", "modules")


@dataclass(frozen=True)
class Failure:
    """Why a step has no outputs. `step` is the one that failed, which may be one that it needs."""

    step: Step
    error: GpubakeError


@dataclass
class Outcomes:
    """What became of each step in one run of the scheduler."""

    results: dict[Step, Outputs] = field(default_factory=dict)
    failures: dict[Step, Failure] = field(default_factory=dict)
    # The steps that ran, as opposed to those that a cache had.
    ran: set[Step] = field(default_factory=set)


def with_needs(goals: Iterable[Step]) -> list[Step]:
    """Return the goals and all that they need, each step after its own needs."""
    ordered: dict[Step, None] = {}

    def visit(step: Step) -> None:
        if step not in ordered:
            for need in step.needs.values():
                visit(need)
            ordered[step] = None

    for goal in goals:
        visit(goal)
    return list(ordered)


def cached_results(
    steps: Iterable[Step], cache: Cache, *, elsewhere: bool = False
) -> dict[Step, Outputs]:
    """Return the outputs of the steps that are cached. Each step must follow its needs.

    With `elsewhere`, only what another machine could fetch from the shared cache counts.
    """
    lookup = cache.lookup_elsewhere if elsewhere else cache.lookup
    results: dict[Step, Outputs] = {}
    for step in steps:
        # A step's key is known only once the outputs of all its needs are.
        if all(need in results for need in step.needs.values()):
            outputs = lookup(step.key(results))
            if outputs is not None:
                results[step] = outputs
    return results


class _StepQueue:
    """Hands out each step that must run, once the steps that it needs have ended."""

    def __init__(self, steps: Sequence[Step], outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._rank = {step: (step.kind in _COMPILES, index) for index, step in enumerate(steps)}
        self._sorter = TopologicalSorter({step: step.needs.values() for step in steps})
        self._sorter.prepare()
        self._ready: list[tuple[tuple[bool, int], Step]] = []

    def has_work(self) -> bool:
        self._collect_ready_steps()
        return self._sorter.is_active()

    def take(self, *, running: int, slots: int) -> Step | None:
        """Return the step to start next, or None if none is ready or enough are running."""
        if not self._ready:
            return None
        _, step = self._ready[0]
        # One step may wait for a slot while it downloads. A compile may not, or it would get
        # ahead of steps that become ready later.
        limit = slots if step.kind in _COMPILES else slots + 1
        if running >= limit:
            return None
        heapq.heappop(self._ready)
        return step

    def mark_done(self, step: Step) -> None:
        self._sorter.done(step)

    def _collect_ready_steps(self) -> None:
        """Queue the steps whose needs have ended, and pass over those that need not run."""
        while newly_ready := self._sorter.get_ready():
            for step in newly_ready:
                self._inherit_failure(step)
                if step in self._outcomes.failures or step in self._outcomes.results:
                    self._sorter.done(step)
                else:
                    heapq.heappush(self._ready, (self._rank[step], step))

    def _inherit_failure(self, step: Step) -> None:
        failures = self._outcomes.failures
        for need in step.needs.values():
            if need in failures:
                failures.setdefault(step, failures[need])


class Scheduler:
    """Runs steps in threads. `locate` gives the mirrors of a pin, and each step logs to `logs`."""

    def __init__(self, workspace: Workspace, locate: Locate, logs: Path) -> None:
        self._workspace = workspace
        self._locate = locate
        self._logs = logs

    def run(self, goals: Iterable[Step], known_failures: Mapping[Step, Failure]) -> Outcomes:
        """Bring the goals into the cache. A step in `known_failures` is not tried again."""
        steps = with_needs(goals)
        outcomes = Outcomes(cached_results(steps, self._workspace.cache), dict(known_failures))
        for step, outputs in outcomes.results.items():
            self._share(step, step.key(outcomes.results), outputs)

        queue = _StepQueue(steps, outcomes)
        running: dict[Future[Outputs], Step] = {}
        slots = self._workspace.slots.count
        # One thread more than the slots, so that the next step can download meanwhile.
        with interrupt.thread_pool(slots + 1) as pool:
            while queue.has_work():
                while next_step := queue.take(running=len(running), slots=slots):
                    running[pool.submit(self._obtain, next_step, outcomes)] = next_step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    step = running.pop(future)
                    try:
                        outcomes.results[step] = future.result()
                    except (GpubakeError, OSError) as error:
                        outcomes.failures[step] = Failure(step, as_user_error(error))
                    queue.mark_done(step)
        return outcomes

    def _obtain(self, step: Step, outcomes: Outcomes) -> Outputs:
        """Return a step's outputs, and run it unless another build has made them meanwhile."""
        cache = self._workspace.cache
        key = step.key(outcomes.results)
        notice = f"{step.name}: waiting for another build that is making it"
        with cache.lock(key, lambda: self._workspace.progress.note(notice)):
            outputs = cache.lookup(key)
            if outputs is None:
                outputs = self._execute(step, outcomes.results)
                cache.record(key, outputs, step.name)
                outcomes.ran.add(step)
        self._share(step, key, outputs)
        return outputs

    def _share(self, step: Step, key: str, outputs: Outputs) -> None:
        """Offer a step's outputs and downloads to the shared cache, if there is one."""
        downloads = (pin.blob for pin in (*step.root, *step.pins))
        self._workspace.cache.share(key, outputs, step.name, downloads)

    def _execute(self, step: Step, results: Mapping[Step, Outputs]) -> Outputs:
        """Download what a step reads, run it in a free slot, and put its outputs in the cache."""
        workspace = self._workspace
        log = self._logs / step.log_name
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)

        go_proxies = functools.cache(
            lambda: module_proxies(workspace.root(step.root, self._locate))
        )
        fetch_from_registries(step.pins, workspace)
        workspace.downloader.fetch(
            (*step.root, *step.pins),
            lambda pin: go_proxies() if pin.archive == GO_ARCHIVE else self._locate(pin),
        )
        with (
            workspace.slots.one(),
            activity(workspace.progress, step.name),
            workspace.folder() as folder,
        ):
            job = StepRun(
                step, workspace, results, workspace.root(step.root, self._locate), folder, log
            )
            _run_catching_bugs(job)
            return {file.name: workspace.cache.add(file) for file in sorted(job.out.iterdir())}


def _run_catching_bugs(job: StepRun) -> None:
    """Run a step. Even a bug of ours, such as on a file that we cannot parse, fails only it."""
    try:
        job.step.run(job)
    except (GpubakeError, OSError):
        raise
    except Exception as error:
        with job.log.open("a") as log:
            traceback.print_exc(file=log)
        raise BuildError(f"unexpected {error!r:.200}", "Please report it with the log.") from None
