import shlex
import subprocess
import sys

import pytest

from pipeline.cli.declare import task
from pipeline.cli.flags import read_calls
from pipeline.cli.help import TASK_GROUPS
from pipeline.cli.tasks import help_by_task, namespace
from tests.support.files import REPOSITORY


def help_lines(*words):
    # In a process of its own, as Invoke uses a task's help texts up when it first parses.
    command = [sys.executable, "-m", "pipeline.cli", *words, "--help"]
    shown = subprocess.check_output(command, text=True, cwd=REPOSITORY)
    return [" ".join(line.split()) for line in shown.splitlines()]


def parsers():
    return {context.name: context for context in namespace.to_contexts()}


def test_every_task_is_in_one_group():
    grouped = [name for names in TASK_GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(namespace.task_names), "Add the task to TASK_GROUPS."


def test_the_tasks_are_listed_in_the_order_of_work():
    first_words = [line.partition(" ")[0] for line in help_lines()]
    work = ["init", "build", "smoke", "publish", "pools", "prune"]
    assert sorted(work, key=first_words.index) == work


def test_a_task_shows_its_example_and_names_each_value():
    lines = help_lines("merge")
    assert lines[0] == "Usage: gpubake merge [flags]"
    assert lines[lines.index("Example:") + 1] == "gpubake merge --from results"
    for start in ("--from FOLDER A shard's", "--manifest LOCATION A", "--no-files Join"):
        assert any(line.startswith(start) for line in lines)


@pytest.mark.parametrize("name", sorted(help_by_task))
def test_the_example_parses(name, here):
    program, *words = shlex.split(help_by_task[name].example)
    assert program == "gpubake"
    assert [call.name for call in read_calls(words, parsers())] == [name]


@pytest.mark.parametrize("name", sorted(help_by_task))
def test_the_help_agrees_with_the_parser(name):
    parser = parsers()[name]
    assert len(help_by_task[name].flags) == len(parser.flags)
    for described in help_by_task[name].flags:
        flag, _, value = described.usage.partition(" ")
        argument = parser.flags[parser.inverse_flags.get(flag, flag)]
        assert bool(value) == argument.takes_value
        assert described.text.endswith("May be repeated.") == (argument.kind is list)


def test_a_value_without_a_name_is_refused():
    def paint(colour: str = "") -> None:
        """Paint."""

    with pytest.raises(ValueError, match="--colour must first name its value"):
        task("gpubake paint", colour="The colour.")(paint)
