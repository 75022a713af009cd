"""How the picker speaks."""


class PickError(Exception):
    """The message says what is wrong and what to do. It never quotes a password."""


def say(text: str) -> None:
    print(text, flush=True)
