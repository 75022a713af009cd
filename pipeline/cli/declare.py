"""Makes a function a task."""

import functools
import inspect
from collections.abc import Callable

from invoke.collection import Collection
from invoke.context import Context
from invoke.tasks import Task

from pipeline.cli.errors import reporting_errors
from pipeline.cli.help import SHARED_FLAGS, TaskHelp, describe_flag, with_dashes
from pipeline.cli.runner import RUNNER_FLAG, choose_runner, run_in_container
from pipeline.cli.terminal import write_utf8
from pipeline.errors import InputError

Body = Callable[..., None]

namespace = Collection()
help_by_task: dict[str, TaskHelp] = {}

# These get --runner.
_NEED_HOST_TOOLS = ("build", "doctor", "export_feature", "lock", "smoke", "update")
# Invoke accepts --dry after any task. These need no dry run, and so do not refuse it.
_ONLY_READ = ("audit", "doctor", "plan", "resolve", "verify")
# Invoke passes this to every task, before its flags.
_CONTEXT = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)


def task(example: str, /, **help_by_flag: str) -> Callable[[Body], Body]:
    """Declare a task, with an example command line and the help of its own flags.

    Each parameter is a flag. One of type `list[str] | None` may be repeated.
    """
    texts = SHARED_FLAGS | help_by_flag

    def declare(body: Body) -> Body:
        flags = list(inspect.signature(body).parameters.values())
        if body.__name__ in _NEED_HOST_TOOLS:
            flags.append(RUNNER_FLAG)
        repeated = [flag.name for flag in flags if flag.annotation == list[str] | None]
        described = {
            flag.name: describe_flag(flag, texts[flag.name], repeats=flag.name in repeated)
            for flag in flags
        }

        @functools.wraps(body)
        def run(context: Context, **given: object) -> None:
            values = {flag.name: given.get(flag.name, flag.default) for flag in flags}
            with reporting_errors():
                _run(body, values, is_dry=bool(context.config.run.dry))

        # Invoke makes the flags from this.
        vars(run)["__signature__"] = inspect.Signature([_CONTEXT, *flags])
        declared: Task[Body] = Task(
            run,
            help={name: flag.text for name, flag in described.items()},
            iterable=repeated,
            auto_shortflags=False,
        )
        namespace.add_task(declared)
        help_by_task[with_dashes(body.__name__)] = TaskHelp(
            inspect.getdoc(body) or "", tuple(described.values()), example
        )
        return body

    return declare


def _run(body: Body, flags: dict[str, object], *, is_dry: bool) -> None:
    """Act on the flags that mean the same for every task. `is_dry` is Invoke's own --dry."""
    if flags.get("json"):
        write_utf8()
    if is_dry and "dry_run" in flags:
        flags["dry_run"] = True
    if "runner" in flags and choose_runner(str(flags.pop("runner"))) == "docker":
        run_in_container(body, flags, is_dry=is_dry)
    elif is_dry and "dry_run" not in flags and body.__name__ not in _ONLY_READ:
        raise InputError("this task has no dry run", "`gpubake plan` shows what a build would do.")
    else:
        body(**flags)
