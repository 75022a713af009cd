"""Lets worker threads notice that the run is being stopped. Only the main thread gets signals."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

POLL_SECONDS = 0.1

_stopping = threading.Event()


def check() -> None:
    if _stopping.is_set():
        raise KeyboardInterrupt


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """A pool whose work ends promptly on Ctrl-C, and has ended when the block is left."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    except KeyboardInterrupt:
        _stopping.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        if threading.current_thread() is threading.main_thread():
            _stopping.clear()
