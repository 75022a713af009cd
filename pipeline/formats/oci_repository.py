"""The address of a repository in an OCI registry."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from pipeline.errors import InputError
from pipeline.node.autodriver import addresses

DEFAULT_PORTS = {"http": 80, "https": 443}
_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
# Stricter than a node's pattern, so that a name that no registry takes is refused before a push.
_ADDRESS = re.compile(
    rf"(?:https?://)?(?:[a-z0-9][a-z0-9.-]*|\[::1\])(?::[0-9]{{1,5}})?(?:/{_PART})*/?"
)
_MAX_LENGTH = 255


@dataclass(frozen=True)
class OciRepository:
    scheme: str
    host: str
    path: str

    @classmethod
    def parse(cls, text: str) -> "OciRepository":
        """Plain HTTP is for loopback, as with Docker, and for an address that asks for it."""
        if re.search("[@?]", text):
            raise InputError(
                "a registry's address takes no password, token or digest", "Use `docker login`."
            )
        address = text.strip().lower()
        if len(text) <= _MAX_LENGTH and _ADDRESS.fullmatch(address):
            # A node reads the same address from the manifest, so its parser says what that means.
            with suppress(ValueError):
                parsed = addresses.Repository.parse(address)
                host, _, path = parsed.reference.partition("/")
                return cls(_scheme_of(parsed), host, path)
        raise InputError(
            f"{text!r:.80} is not a repository",
            "Give its host and path and no tag, such as ghcr.io/acme/nvidia-driver.",
        )

    @property
    def reference(self) -> str:
        """As a container runtime spells it."""
        return f"{self.host}/{self.path}"

    @property
    def plain_host(self) -> str:
        """Without a port that its scheme implies."""
        return self.host.removesuffix(f":{DEFAULT_PORTS[self.scheme]}")

    def __str__(self) -> str:
        """Return the address, with its scheme only if `parse` would otherwise assume the other."""
        if self.scheme == _scheme_of(addresses.Repository.parse(self.host)):
            return self.reference
        return f"{self.scheme}://{self.reference}"


def _scheme_of(repository: addresses.Repository) -> str:
    return "http" if repository.is_plain_http else "https"


def parse_repository_value(text: str) -> OciRepository:
    """Parse a value of a user's file. Pydantic adds the place of a ValueError."""
    try:
        return OciRepository.parse(text)
    except InputError as error:
        raise ValueError(f"{error.message}. {error.hint}") from None


RepositoryAddress = Annotated[str, AfterValidator(lambda text: str(parse_repository_value(text)))]


def mirrored(image: str, mirror: str) -> str:
    """Return an image's name, or a folder's, with the mirror in the place of its host."""
    _, slash, path = image.partition("/")
    return f"{OciRepository.parse(mirror).reference.rstrip('/')}{slash}{path}"
