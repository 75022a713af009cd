"""Turns errors and signals into messages and exit codes, in one place."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from invoke.exceptions import Exit

from pipeline.host.files import explained
from pipeline.model.errors import GpubakeError

INTERRUPTED = 130


@contextmanager
def reporting_errors() -> Iterator[None]:
    # A cancelled CI job or a closed terminal should clean up as Ctrl-C does. nohup is respected.
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    except KeyboardInterrupt:
        print("interrupted; finished steps stay in the cache", file=sys.stderr)
        raise Exit(code=INTERRUPTED) from None
    except BrokenPipeError:
        raise Exit(code=128 + signal.SIGPIPE) from None
    except (GpubakeError, OSError) as caught:
        error = explained(caught)
        print(f"error: {error}", file=sys.stderr)
        raise Exit(code=error.exit_code) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def exit_with(code: int) -> None:
    if code:
        raise Exit(code=code)
