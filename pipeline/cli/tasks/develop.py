"""The tasks that only a checkout has."""

from importlib import import_module

from pipeline.cli.declare import task
from pipeline.host import shipped
from pipeline.host.tasks.test import run_tests


def test(fast: bool = False, full: bool = False, only: str = "", shard: str = "") -> None:
    """Run the tests, with a real build and boot."""
    run_tests(fast=fast, full=full, only=only, shard=shard)


def bench(
    only: list[str] | None = None,
    runs: str = "3",
    cache: str = "",
    jobs: str = "",
    json: bool = False,
) -> None:
    """Compare gpubake's speed with the usual way of building."""
    # By name, as the wheel has no such package.
    import_module("benchmarks.running").run_bench(only or (), runs, cache, jobs, as_json=json)


if not shipped.IS_INSTALLED:
    task(
        "gpubake test --fast",
        fast="Leave out the real build and boot.",
        full="Add the checks that are too long for CI.",
        only="EXPRESSION: Only tests whose names match this pytest expression.",
        shard="K/N: Only part K of N of the tests, so that N machines can share them.",
    )(test)
    task(
        "gpubake bench --only modules --runs 1",
        only="ROW: Measure only this row of the results table, such as modules.",
        runs="N: How many times to run each side of a comparison. Default: 3.",
    )(bench)
