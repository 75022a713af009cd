"""Turns errors and signals into messages and exit codes, in one place."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from invoke.exceptions import Exit

from pipeline.host.files import explain_os_error
from pipeline.model.errors import GpubakeError

INTERRUPTED = 130


@contextmanager
def reporting_errors() -> Iterator[None]:
    # A CI system cancels with SIGTERM, which should clean up as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        print("interrupted; finished steps stay in the cache", file=sys.stderr)
        raise Exit(code=INTERRUPTED) from None
    except BrokenPipeError:
        raise Exit(code=128 + signal.SIGPIPE) from None
    except (GpubakeError, OSError) as caught:
        error = caught if isinstance(caught, GpubakeError) else explain_os_error(caught)
        print(f"error: {error}", file=sys.stderr)
        raise Exit(code=error.exit_code) from None
    finally:
        signal.signal(signal.SIGTERM, previous)


def exit_with(code: int) -> None:
    if code:
        raise Exit(code=code)
