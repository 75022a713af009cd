"""Versions are text. They become numbers only to be compared."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass

Numbers = tuple[int, ...]

_OPERATORS: dict[str, Callable[[Numbers, Numbers], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_NUMBERS = r"[0-9]{1,9}(?:\.[0-9]{1,9})*"
_CLAUSE = re.compile(rf"\s*(<=|>=|==|!=|<|>|)\s*({_NUMBERS})\s*")


def numbers_of(version: str) -> Numbers:
    """The leading dotted numbers: (6, 12, 117) of 6.12.117+deb13-cloud-amd64."""
    match = re.match(_NUMBERS, version)
    return tuple(int(part) for part in match[0].split(".")) if match else ()


def os_order(version: str) -> tuple[object, ...]:
    """Sorts 13.1.0-rc2, 13.1.0-rc10, 13.1.0, 13.1.0-r2, 13.1.0-r10."""
    label = version.partition("-")[2]
    pieces = [int(p) if n % 2 else p for n, p in enumerate(re.split(r"([0-9]+)", label))]
    return numbers_of(version), not label or is_further_image(version), pieces, version


def is_further_image(os_version: str) -> bool:
    """As `update` names another image from the same suite."""
    return re.fullmatch(r"[^-]+-r[0-9]+", os_version) is not None


def suite_of(os_version: str) -> str:
    return os_version.partition("-")[0]


def starts_with(version: str, prefix: str) -> bool:
    """Whether 550.163.01 is within 550. It is not within 55."""
    return re.match(rf"{re.escape(prefix)}(?![0-9])", version) is not None


def branch_of(driver_version: str) -> str:
    return driver_version.partition(".")[0]


@dataclass(frozen=True)
class VersionRange:
    """Clauses that must all hold, such as `>=6.12.97,<6.13`.

    A bound is compared on as many parts as it has, so `<=550` takes in 550.163.01.
    """

    clauses: tuple[tuple[str, Numbers], ...]

    @classmethod
    def parse(cls, text: str) -> "VersionRange":
        clauses = []
        for clause in text.split(","):
            match = _CLAUSE.fullmatch(clause)
            if not match:
                raise ValueError(
                    f"{text!r} is not a version or range; write 550, '<560' or '>=6.12,<6.13'"
                )
            clauses.append((match[1] or "==", numbers_of(match[2])))
        return cls(tuple(clauses))

    def contains(self, version: str) -> bool:
        numbers = numbers_of(version)
        return all(
            _OPERATORS[sign]((numbers + (0,) * len(bound))[: len(bound)], bound)
            for sign, bound in self.clauses
        )

    def contains_all(self, prefix: str) -> bool | None:
        """The verdict on every version that starts with `prefix`; None if later parts decide."""
        numbers = numbers_of(prefix)
        undecided = False
        for sign, bound in self.clauses:
            if len(numbers) < len(bound) and bound[: len(numbers)] == numbers:
                undecided = True
            elif not VersionRange(((sign, bound),)).contains(prefix):
                return False
        return None if undecided else True
