"""Reads the tasks' flags as people type and paste them.

Invoke's parser would take the next flag for a missing value, an unset shell variable for the
default, and all after `--` for nothing. Each of those would run a task with another meaning.
"""

import os
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from invoke.parser.context import ParserContext

from pipeline.errors import InputError, suggest
from pipeline.formats.user_file.messages import lookalike_hint
from pipeline.host.files import expand_user
from pipeline.project.load import DEFAULT_MATRIX
from pipeline.text.plain import CURLY_QUOTES, LONG_DASHES, lookalike_in, trim
from pipeline.text.secrets import quoted

# Invoke's own flags that mean something after a task.
_INVOKES_FLAGS = ("--debug", "--dry", "-R", "--help", "-h")
# A sentence for people, in which any character may stand.
_FREE_TEXT = ("--override", "--reason")
# These may be repeated, and a comma is part of one value.
_KEEP_COMMAS = ("--manifest", "--nodes", "--package")
# A workflow passes blanks where it has no bucket, key, cache or store. `audit` judges its own.
_MAY_BE_BLANK = ("--bucket", "--remote-cache", "--secure-boot-key", "--upgrade-to")
_STORE_IS_OPTIONAL = ("build", "merge", "plan", "update")
# Each works on what the one before it has left in --out.
_SHARE_OUTPUT = ("build", "convert", "merge", "publish", "smoke")

_FLAG = re.compile(rf"[-{LONG_DASHES}]{{1,2}}([A-Za-z][\w{LONG_DASHES}-]*)(?:=(.*))?", re.DOTALL)


@dataclass
class TaskCall:
    """One task of the command line. A switch, which takes no value, is in `values` with none."""

    parser: ParserContext
    values: dict[str, list[str]] = field(default_factory=dict)
    invokes_flags: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.parser.name)

    def takes_value(self, flag: str) -> bool:
        return flag in self.parser.flags and self.parser.flags[flag].takes_value

    def may_repeat(self, flag: str) -> bool:
        return flag in self.parser.flags and self.parser.flags[flag].kind is list


def read_calls(words: Sequence[str], tasks: Mapping[str, ParserContext]) -> list[TaskCall]:
    """Split a command line into its tasks, each with its flags. It begins with a task's name."""
    calls: list[TaskCall] = []
    pending = deque(words)
    last_flag = ""
    while pending:
        word = trim(pending.popleft())
        if word in tasks and not (calls and _may_continue_text(calls[-1], last_flag)):
            calls.append(TaskCall(tasks[word]))
            last_flag = ""
        elif not calls:
            raise _not_a_task(word, tasks)
        elif word in _INVOKES_FLAGS:
            calls[-1].invokes_flags.append(word)
        elif match := _FLAG.fullmatch(word):
            last_flag = _known_flag(calls[-1], match[1], word)
            _record_flag(calls[-1], last_flag, match[2], pending)
        else:
            raise _stray_word(word, calls[-1], last_flag)
    for call in calls:
        _refuse_blanks(call)
    readers = [call for call in calls if call.takes_value("--matrix")]
    _refuse_for_only_some("--matrix", DEFAULT_MATRIX, readers)
    _refuse_for_only_some("--out", Path("dist"), [c for c in calls if c.name in _SHARE_OUTPUT])
    return calls


def _may_continue_text(call: TaskCall, last_flag: str) -> bool:
    """Say if a free text may go on: in `--reason failed smoke`, the last word is no task."""
    # A text with a space was quoted, and so is complete.
    return last_flag in _FREE_TEXT and " " not in call.values[last_flag][0]


def _known_flag(call: TaskCall, name: str, word: str) -> str:
    """Return the task's flag of this name. Letter case and the kind of dash make no difference."""
    flag = "--" + re.sub(f"[_{LONG_DASHES}]", "-", name.lower())
    if flag not in call.parser.flag_names():
        raise InputError(
            f"{call.name} has no flag {word.partition('=')[0]}",
            suggest(flag, [*call.parser.flag_names(), "--help"]),
        )
    return flag


def _record_flag(call: TaskCall, flag: str, attached: str | None, pending: deque[str]) -> None:
    """Record a flag with its value, which is `attached` by an equals sign or is the next word."""
    values = call.values.setdefault(flag, [])
    if not call.takes_value(flag):
        if attached is not None:
            raise _takes_no_value(flag)
        return
    value = _tidy(flag, _next_value(flag, pending) if attached is None else attached)
    if call.may_repeat(flag):
        values += _split_at_commas(flag, value)
    elif values and values != [value]:
        raise InputError(f"{flag} is given twice", f"{call.name} takes one. Remove the other.")
    else:
        values[:] = [value]


def _next_value(flag: str, pending: deque[str]) -> str:
    if not pending:
        raise InputError(f"{flag} needs a value", "`gpubake TASK --help` says which.")
    if _FLAG.fullmatch(following := trim(pending[0])):
        raise InputError(
            f"{flag} needs a value, and is followed by the flag {following.partition('=')[0]}",
            f"Is a shell variable unset? For a value that begins with a dash, write {flag}=VALUE.",
        )
    return pending.popleft()


def _tidy(flag: str, value: str) -> str:
    """Trim a value, and refuse characters that a paste from a web page has brought with it."""
    if flag in _FREE_TEXT:
        if re.search("[\ud800-\udfff]", value):
            raise InputError(f"{flag} is not UTF-8 text", "Set a UTF-8 locale, or keep to ASCII.")
        return trim(value)
    if not _new_part(value):
        return value
    value = trim(value)
    # A key in place of its file's name must not be quoted below. Its reader refuses it.
    if "-----BEGIN" in value:
        return value
    if lookalike := lookalike_in(_new_part(value)):
        raise InputError(f"{flag} {quoted(value)} holds {lookalike}", "Type it again by hand.")
    return value


def _new_part(value: str) -> str:
    """Return the part of a path that does not exist yet. An existing name may hold anything."""
    path = expand_user(value)
    if os.path.lexists(path):
        return ""
    for parent in path.parents:
        if parent != Path() and os.path.lexists(parent):
            return str(path.relative_to(parent))
    return value


def _split_at_commas(flag: str, value: str) -> list[str]:
    if flag in _KEEP_COMMAS or not _new_part(value):
        return [value]
    return [part.strip() for part in value.split(",") if part.strip()] or [""]


def _refuse_blanks(call: TaskCall) -> None:
    allowed = set(_MAY_BE_BLANK)
    if call.name in _STORE_IS_OPTIONAL and not any(call.values.get("--manifest", ())):
        allowed |= {"--manifest", "--public-key"}
    for flag, values in call.values.items():
        if "" in values and flag not in allowed:
            raise InputError(
                f"{flag} is empty", "Is a shell variable unset? Give it a value, or leave it out."
            )


def _refuse_for_only_some(flag: str, default: Path, calls: Sequence[TaskCall]) -> None:
    """Refuse `lock build --matrix FILE`, in which `lock` would work on the default matrix."""
    without = [call.name for call in calls if flag not in call.values]
    values = [value for call in calls for value in call.values.get(flag, ())]
    given = {os.path.realpath(expand_user(value)) for value in values}
    if without and given and os.path.realpath(default) not in given:
        raise InputError(
            f"{flag} is given, but not to {without[0]}",
            "A flag belongs to the task before it. Repeat it after each task.",
        )


def _not_a_task(word: str, tasks: Mapping[str, ParserContext]) -> InputError:
    if _FLAG.fullmatch(word):
        return InputError(
            f"{word.partition('=')[0]} stands before the task", "Write `gpubake TASK [flags]`."
        )
    return InputError(
        f"there is no task {word!r:.80}", lookalike_hint(word) or suggest(word, tasks)
    )


def _stray_word(word: str, call: TaskCall, last_flag: str) -> InputError:
    follows_switch = last_flag and not call.takes_value(last_flag)
    if follows_switch and word.lower() in ("true", "false", "yes", "no", "on", "off", "0", "1"):
        return _takes_no_value(last_flag)
    if last_flag in _FREE_TEXT:
        hint = f"Put the whole text of {last_flag} in quotes."
        if any(quote in call.values[last_flag][0] for quote in CURLY_QUOTES):
            hint += " Curly quotes mean nothing to the shell."
    elif lookalike_hint(word):
        hint = lookalike_hint(word)
    elif re.match(r"--\S+ ", word):
        hint = "A flag and its value are two words. Take the quotes off the flag."
    elif call.may_repeat(last_flag):
        hint = f"Repeat {last_flag} for each value, and quote one that has a space."
    elif call.takes_value(last_flag):
        hint = f"{last_flag} takes one value. Quote it if it has a space."
    elif word.endswith((".yaml", ".yml")) and call.takes_value("--matrix"):
        hint = "Write --matrix before a matrix."
    else:
        hint = f"Every value follows its flag. See `gpubake {call.name} --help`."
    return InputError(f"{call.name} does not expect {quoted(word)}", hint)


def _takes_no_value(flag: str) -> InputError:
    return InputError(f"{flag} takes no value", "Write it alone, or leave it out.")
