"""A package and the versions of it that an advisory names."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs

from debian.debian_support import version_compare
from pydantic import BaseModel

from pipeline.model.errors import InputError
from pipeline.model.lock import RUNFILE

_NAME = re.compile(r"\s*([a-z0-9][a-z0-9.+_/~-]*)\s*(.*)", re.S)
_VERSION = r"(?:[0-9]+:)?[0-9](?:[a-z0-9.+~-]*[a-z0-9.+~])?"
_CLAUSE = re.compile(rf"\s*(<=|>=|==|!=|<<|>>|<|>|=|@|)\s*(?:v|go)?({_VERSION})\s*")
_SPELLINGS = {"": "=", "==": "=", "@": "=", "<<": "<", ">>": ">"}
_MAX_LENGTH = 300
# NVIDIA's archives have shorter names than its packages, which is what advisories go by.
_ALIASES = {"pkg:generic/fabricmanager": "nvidia-fabricmanager"}
_DRIVER_PARTS = ("nvidia-driver", RUNFILE, "fabricmanager", "nvidia-fabricmanager", "nvlsm")


class Component(BaseModel, frozen=True):
    """An entry of a CycloneDX SBOM."""

    name: str
    version: str = ""
    purl: str = ""

    @property
    def names(self) -> set[str]:
        """Debian's advisories name the source package, and Go's the module."""
        address, _, qualifiers = self.purl.partition("?")
        sources = parse_qs(qualifiers).get("upstream", [])
        # The kernel comes from linux-signed-amd64, and its advisories name linux.
        sources += [re.sub(r"-signed(-\w+)?$", "", source) for source in sources]
        modules = re.findall(r"^pkg:golang/([^@]+)", address)
        alias = _ALIASES.get(address.partition("@")[0], self.name)
        return {name.lower() for name in (self.name, alias, *sources, *modules)}


@dataclass(frozen=True)
class PackageQuery:
    name: str
    clauses: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, text: str) -> "PackageQuery":
        if len(text) <= _MAX_LENGTH and (match := _NAME.fullmatch(text.lower())):
            clauses = [_CLAUSE.fullmatch(part) for part in match[2].split(",") if part.strip()]
            if all(clauses):
                return cls(
                    match[1], tuple((_SPELLINGS.get(c[1], c[1]), c[2]) for c in clauses if c)
                )
        raise InputError(
            f"--package {text!r:.80} is not a name with optional versions",
            "Write runc, libc6=2.41-12 or, in quotes, 'nvidia-container-toolkit>=1.18,<1.20.1'.",
        )

    def __str__(self) -> str:
        return self.name + ",".join(sign + bound for sign, bound in self.clauses)

    @property
    def is_of_the_driver(self) -> bool:
        """Whether a node has it from its installer alone."""
        return self.name in _DRIVER_PARTS

    def takes_in(self, component: Component) -> bool | None:
        """Whether its version is one of those asked for. None if it cannot be compared."""
        version = re.sub(r"^(v|go)", "", component.version.lower())
        if self.clauses and not re.fullmatch(_VERSION, version):
            return None
        is_debian = component.purl.startswith("pkg:deb/")
        return all(_holds(version, sign, bound, is_debian) for sign, bound in self.clauses)


def _holds(version: str, sign: str, bound: str, is_debian: bool) -> bool:
    if not is_debian:
        # In a semantic version a hyphen starts a pre-release, which dpkg spells with a tilde.
        version, bound = (text.partition("+")[0].replace("-", "~") for text in (version, bound))
    if ":" not in bound:
        # Upstream's advisories know no epoch, which would put every version above their bounds.
        version = version.rpartition(":")[2]
    if "+really" not in bound:
        # Debian's way to go back to a lower version, as in 1.3.dfsg+really1.3.1-1.
        version = re.sub(r"[^:]*\+really(?=[0-9])", "", version)
    order = version_compare(version, bound)
    # 1.19 takes in 1.19.1. 2.41-12 is whole, and 2.41-12+deb13u1 may be its fix.
    # Debian marks a repacked release with ~ds or ~dfsg.
    if "-" not in bound and re.match(rf"{re.escape(bound)}([.+-]|~ds|~dfsg)", version):
        order = 0
    below, equal, above = order < 0, order == 0, order > 0
    holds = {"<": below, "<=": not above, "=": equal, "!=": not equal, ">=": not below, ">": above}
    return holds[sign]
