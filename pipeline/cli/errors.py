"""Turns errors and signals into messages and exit codes, in one place."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from invoke.exceptions import Exit

from pipeline.cli.terminal import show_error, tell
from pipeline.host.foreign_errors import TRACEBACK_VARIABLE, to_user_error

INTERRUPTED = 130


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Show an error as a message, and exit with its code. Only our own faults get a traceback."""
    # A cancelled CI job or a closed terminal should clean up as Ctrl-C does. nohup is respected.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        tell("interrupted; finished steps stay in the cache")
        raise Exit(code=INTERRUPTED) from None
    except BrokenPipeError:
        raise Exit(code=128 + signal.SIGPIPE) from None
    except Exception as caught:
        error = to_user_error(caught)
        if error is None:
            raise
        if os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exc()
        show_error(error)
        raise Exit(code=error.exit_code) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_with(code: int) -> None:
    if code:
        raise Exit(code=code)
