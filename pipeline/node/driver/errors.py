"""How the entry point speaks."""

import sys


class DriverError(Exception):
    """The message says what is there and what would fit."""


def say(text: str) -> None:
    print(f"nvidia-driver: {text}", file=sys.stderr, flush=True)
