"""Turns what the system and the libraries raise into errors that a user can act on."""

import json
import traceback
from pathlib import Path

import yaml
from pydantic import ValidationError

from pipeline.errors import GpubakeError, HostError, InputError
from pipeline.host.files import as_user_error
from pipeline.text.plain import one_line

TRACEBACK_VARIABLE = "GPUBAKE_TRACEBACK"

_PACKAGE = Path(__file__).parents[1]
_REFUSED_BY_A_LIBRARY = (
    ValidationError,
    yaml.YAMLError,
    json.JSONDecodeError,
    UnicodeError,
    RecursionError,
)


def to_user_error(error: Exception) -> GpubakeError | None:
    """Return the error to show, or None for a fault of gpubake's own."""
    if _is_lack_of_memory(error):
        return HostError("out of memory", "Raise the limit (`ulimit -v`), or pass fewer --jobs.")
    if isinstance(error, GpubakeError | OSError):
        return as_user_error(error)
    if isinstance(error, _REFUSED_BY_A_LIBRARY):
        # The last resort: the code that reads an input should name it in an error of its own.
        return InputError(
            f"an input cannot be read: {one_line(_cause_of(error))} (in {_reader_of(error)})",
            f"Check the files, flags and servers of this task. {TRACEBACK_VARIABLE}=1 shows more.",
        )
    return None


def _is_lack_of_memory(error: Exception) -> bool:
    """Under a limit of address space, a thread's stack or a library may be what does not fit."""
    if isinstance(error, RuntimeError | ImportError):
        return "can't start new thread" in str(error) or "failed to map segment" in str(error)
    return isinstance(error, MemoryError)


def _cause_of(error: Exception) -> str:
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        place = " > ".join(map(str, (error.title, *fault["loc"])))
        return f"{place}: {fault['msg'].removeprefix('Value error, ')}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error}"
    if isinstance(error, UnicodeError):
        return f"not valid text: {error}"
    return f"not valid YAML: {error}"


def _reader_of(error: Exception) -> str:
    """Name our innermost function in the traceback, which tells what was being read."""
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)][-1]
    return f"{Path(last.filename).relative_to(_PACKAGE)}, {last.name}"
