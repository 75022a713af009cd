"""Holds a request to stop until the program is ready for it, so that no step is left half done."""

import os
import select
import signal
from collections.abc import Sequence


class StopRequested(BaseException):
    """Leaves a long wait. It is no failure."""


class Stop:
    def __init__(self) -> None:
        self._requested, notify = os.pipe()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: os.write(notify, b"!"))

    def wait(self, seconds: float | None = None, unless: Sequence[int] = ()) -> bool:
        """Whether a stop was requested. A readable descriptor in `unless` also ends the wait."""
        return self._requested in select.select([self._requested, *unless], [], [], seconds)[0]
