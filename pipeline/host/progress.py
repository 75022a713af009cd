"""How long-running work reports on itself, without knowing the terminal."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Progress(Protocol):
    def note(self, text: str) -> None: ...

    def started(self, name: str) -> None: ...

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
