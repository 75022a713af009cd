"""The tasks that only a checkout has."""

import os
import sys

from invoke.context import Context

from pipeline.cli.declare import refuse_dry, task
from pipeline.model.errors import InputError
from pipeline.project import shipped


def test(context: Context, fast: bool = False, full: bool = False, only: str = "") -> None:
    """Run the tests, with a real build and boot."""
    refuse_dry(context)
    if fast and full:
        raise InputError("pass --fast or --full, not both")
    marks = "" if full else "not real and not slow" if fast else "not full"
    os.chdir(shipped.ROOT)
    # An emulated guest keeps one processor busy. The full tests start several by themselves.
    workers = () if full or only else ("--numprocesses=2", "--dist=loadgroup")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", "-m", marks, "-k", only, *workers])


if not shipped.IS_INSTALLED:
    task(
        fast="Leave out the real build and boot.",
        full="Add the checks that are too long for CI.",
        only="Only tests whose names match this pytest expression.",
    )(test)
