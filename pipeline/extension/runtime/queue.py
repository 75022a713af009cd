"""The objects that wait for a worker thread."""

import heapq
import itertools
import threading
import time
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class WorkQueue(Generic[Key]):
    """Holds each key at most once, and gives it to one worker at a time.

    An urgent key goes before the others that are due: Gardener waits for it.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._due: dict[Key, float] = {}
        # Two heaps, by urgency. An entry is outdated if `_due` has another time for its key.
        self._heaps: dict[bool, list[tuple[float, int, Key]]] = {True: [], False: []}
        self._urgent: set[Key] = set()
        self._busy: set[Key] = set()
        self._numbers = itertools.count()
        self._is_closed = False

    def add(self, key: Key, *, after: float = 0, is_urgent: bool = False) -> None:
        """Make a key due in `after` seconds, unless it is due sooner."""
        with self._changed:
            self._due[key] = min(time.monotonic() + after, self._due.get(key, float("inf")))
            if is_urgent:
                self._urgent.add(key)
            self._push(key)

    def take(self) -> Key | None:
        """Wait for a key that is due. Return None once the queue is closed."""
        with self._changed:
            while not self._is_closed:
                now = time.monotonic()
                firsts = [entry for urgent in (True, False) if (entry := self._first(urgent))]
                for due, key in firsts:
                    if due <= now:
                        del self._due[key]
                        self._urgent.discard(key)
                        self._busy.add(key)
                        return key
                self._changed.wait(min(due for due, _ in firsts) - now if firsts else None)
            return None

    def done(self, key: Key) -> None:
        """Give back a key from `take`. If it was added meanwhile, a worker may now have it."""
        with self._changed:
            self._busy.remove(key)
            if key in self._due:
                self._push(key)
            if self._is_closed:
                self._changed.notify_all()

    def close(self, patience_seconds: float) -> bool:
        """Hand out no more keys. Return whether all workers were done in time."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            return self._changed.wait_for(lambda: not self._busy, patience_seconds)

    def backlog(self) -> int:
        """Count the keys that are due and wait for a worker."""
        with self._changed:
            now = time.monotonic()
            return sum(due <= now for due in self._due.values())

    def _push(self, key: Key) -> None:
        entry = (self._due[key], next(self._numbers), key)
        heapq.heappush(self._heaps[key in self._urgent], entry)
        self._changed.notify_all()

    def _first(self, is_urgent: bool) -> tuple[float, Key] | None:
        heap = self._heaps[is_urgent]
        while heap:
            due, _, key = heap[0]
            if self._due.get(key) == due and key not in self._busy:
                return due, key
            heapq.heappop(heap)
        return None
