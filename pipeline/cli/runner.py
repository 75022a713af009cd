"""`--runner`, which the tasks that need the host's tools have."""

import inspect
import os
from collections.abc import Callable, Mapping

from pipeline.cli.errors import exit_with
from pipeline.cli.help import with_dashes
from pipeline.cli.output import TERMINAL
from pipeline.container.settings import RUNNER_VARIABLE
from pipeline.errors import InputError, suggest

RUNNERS = ("native", "docker")
RUNNER_FLAG = inspect.Parameter("runner", inspect.Parameter.KEYWORD_ONLY, default="")


def choose_runner(flag: str) -> str:
    name = (flag or os.environ.get(RUNNER_VARIABLE, "")).strip().lower() or "native"
    if name not in RUNNERS:
        where = "--runner" if flag else RUNNER_VARIABLE
        raise InputError(f"{where} {name!r} is not a runner", suggest(name, RUNNERS))
    return name


def run_in_container(
    body: Callable[..., None], flags: Mapping[str, object], *, is_dry: bool
) -> None:
    """Run one task's command line in the builder container. If it fails, exit with its code."""
    # Imported here: the SDK would slow the start of every task.
    from pipeline.container.run import run_in_builder

    words = [with_dashes(body.__name__), *_to_words(inspect.signature(body), flags)]
    if is_dry:
        words.append("--dry")
    exit_with(run_in_builder(words, flags, TERMINAL))


def _to_words(signature: inspect.Signature, flags: Mapping[str, object]) -> list[str]:
    """Return the flags that give these values. Our own command line may hold other tasks too."""
    words = []
    for name, value in flags.items():
        if value == signature.parameters[name].default:
            continue
        if isinstance(value, bool):
            words.append(f"--{'' if value else 'no-'}{with_dashes(name)}")
        elif isinstance(value, list):
            for item in value:
                words += [f"--{with_dashes(name)}", str(item)]
        else:
            words += [f"--{with_dashes(name)}", str(value)]
    return words
