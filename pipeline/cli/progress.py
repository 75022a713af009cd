"""Progress on stderr: live on a terminal, plain lines elsewhere."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from pipeline.host.progress import Progress


class _Lines:
    def note(self, text: str) -> None:
        sys.stderr.write(f"{text}\n")

    def started(self, name: str) -> None:
        self.note(f"start   {name}")

    def finished(self, name: str, seconds: float, succeeded: bool) -> None:
        self.note(f"{'done  ' if succeeded else 'failed'}  {name} ({seconds:.0f} s)")


class _Live(_Lines):
    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._rows: dict[str, rich.progress.TaskID] = {}

    def note(self, text: str) -> None:
        self._display.console.print(text, markup=False, highlight=False, emoji=False)

    def started(self, name: str) -> None:
        self._rows[name] = self._display.add_task(name, total=None)

    def finished(self, name: str, seconds: float, succeeded: bool) -> None:
        self._display.remove_task(self._rows.pop(name))
        super().finished(name, seconds, succeeded)


@contextmanager
def terminal_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty() or os.environ.get("CI"):
        yield _Lines()
        return
    with rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield _Live(display)
