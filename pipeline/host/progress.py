"""How long-running work reports on itself, without knowing the terminal."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

_WORTH_SHOWING_BYTES = 1 << 19


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def started(self, name: str) -> None: ...

    def advanced(self, name: str, count: int, total: int) -> None: ...

    def finished(self, name: str, seconds: float, succeeded: bool) -> None: ...


@contextmanager
def activity(progress: Progress, name: str) -> Iterator[None]:
    progress.started(name)
    begin, succeeded = time.monotonic(), False
    try:
        yield
        succeeded = True
    finally:
        progress.finished(name, time.monotonic() - begin, succeeded)


@contextmanager
def transfer(progress: Progress, name: str, size: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each further count of bytes."""
    if size < _WORTH_SHOWING_BYTES:
        yield lambda count: None
        return
    with activity(progress, name):
        yield lambda count: progress.advanced(name, count, size)
