"""Holds a request to stop until the program is ready for it, so that no step is left half done."""

import os
import select
import signal


class Stop:
    def __init__(self) -> None:
        self._requested, notify = os.pipe()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            signal.signal(number, lambda *_: os.write(notify, b"!"))

    def wait(self, seconds: float | None = None) -> bool:
        return bool(select.select([self._requested], [], [], seconds)[0])
