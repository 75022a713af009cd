"""Tries again what may work the next time."""

from collections.abc import Callable
from typing import TypeVar

from pipeline.host import interrupt
from pipeline.model.errors import HostError

T = TypeVar("T")

PAUSES_SECONDS: tuple[float, ...] = (1, 2, 4, 8)


class TransientError(HostError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "Check the network, and run this again.")


def retrying(attempt: Callable[[], T]) -> T:
    for pause in PAUSES_SECONDS:
        try:
            return attempt()
        except TransientError:
            interrupt.sleep(pause)
    return attempt()
