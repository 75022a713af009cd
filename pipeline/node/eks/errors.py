"""Why a node cannot join."""


class JoinError(Exception):
    """The message says what is wrong and what to do."""
