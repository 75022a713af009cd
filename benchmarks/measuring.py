"""Rows, and how their two sides are measured."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

Measure = Callable[[], float]


@dataclass(frozen=True)
class Row:
    name: str
    ours: float
    baseline: float
    target: float
    unit: str = "s"
    details: dict[str, object] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        return self.ours / self.baseline


def seconds_of(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def alternating(name: str, target: float, ours: Measure, baseline: Measure, runs: int) -> Row:
    """In turns, so that a busy spell of the machine hits both sides."""
    samples: dict[str, list[float]] = {"ours": [], "baseline": []}
    for run in range(1, runs + 1):
        for side, measure in (("ours", ours), ("baseline", baseline)):
            samples[side].append(round(measure(), 3))
            print(f"{name}, run {run}, {side}: {samples[side][-1]} s", file=sys.stderr)
    return row_of(name, target, samples)


def row_of(name: str, target: float, samples: dict[str, list[float]]) -> Row:
    ours, baseline = median(samples["ours"]), median(samples["baseline"])
    return Row(name, ours, baseline, target, details={"samples": samples})
