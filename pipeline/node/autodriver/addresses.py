"""The addresses of a store and of a repository, kept apart from their credentials."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote

_HOST = r"(?:[a-z0-9][a-z0-9._-]*|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"
# An @ in the path is most likely the end of a password that holds a slash.
_STORE = re.compile(rf"(https?://)(?:([^/\s]+)@)?({_HOST}(?:/[^\s@?#]*)?)", re.I)
_REPOSITORY = re.compile(rf"(?:(https?)://)?({_HOST})((?:/[a-z0-9][a-z0-9._-]*)*)/?")
_LOOPBACK = re.compile(r"(localhost|127(\.[0-9]+){3}|\[::1\])(:[0-9]+)?")
_DEFAULT_PATH = "/nvidia-driver"


@dataclass(frozen=True)
class Login:
    user: str = field(repr=False)
    password: str = field(repr=False)


@dataclass(frozen=True)
class Store:
    url: str
    login: Login | None

    @classmethod
    def parse(cls, text: str) -> "Store":
        if not (match := _STORE.fullmatch(text)) or not match[3].isascii():
            raise ValueError(
                "is not the http or https address of a store; it takes no query, and a / in its "
                "password is written %2F"
            )
        user, _, password = (match[2] or "").partition(":")
        url = re.sub(r"/manifest(\.dsse)?\.json$", "", match[1] + match[3].rstrip("/"))
        return cls(url, Login(unquote(user), unquote(password)) if match[2] else None)


@dataclass(frozen=True)
class Repository:
    reference: str
    is_plain_http: bool

    @classmethod
    def parse(cls, text: str) -> "Repository":
        """As `publish --registry` reads it."""
        match = _REPOSITORY.fullmatch(text.lower())
        if not match or not (re.search(r"[.:]", match[2]) or match[2] == "localhost"):
            raise ValueError(
                "is not a repository; give its host and path with no tag or password, such as "
                "registry.example.com/nvidia-driver"
            )
        is_plain = match[1] == "http" if match[1] else bool(_LOOPBACK.fullmatch(match[2]))
        return cls(match[2] + (match[3] or _DEFAULT_PATH), is_plain)
