"""Pins the packages of an image whose features bring repositories or packages of their own.

The image keeps every package that the base alone would give it, in the base's version, unless a
feature names it under `replaces`.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from debian.deb822 import Deb822

from pipeline.archives.apt import PREFERRED, REFUSED, Apt, AptIndex, UnknownPackagesError
from pipeline.errors import InputError
from pipeline.formats.catalog import AptRepository
from pipeline.formats.lock import Pin, Pins, parse_listed_pin
from pipeline.host import process

_HOW_TO_REPLACE = (
    "To give up the base's package, list it under `replaces` in the feature's info.yaml."
)


def pin_as_package(download: Pin, file: Path, arch: str, where: str) -> Pin:
    """Return a downloaded .deb's pin under the package's own name and version."""
    subject = f"{where}: download {download.name}"
    try:
        control = Deb822(process.run(["dpkg-deb", "--field", file]))
        name, version, own_arch = (control[key] for key in ("Package", "Version", "Architecture"))
    except (process.CommandError, KeyError):
        raise InputError(
            f"{subject} is not a Debian package", "Check its `url`, or set its `format`."
        ) from None
    if own_arch not in (arch, "all"):
        raise InputError(f"{subject} is a package for {own_arch}, not {arch}", "Check its `url`.")
    if download.version.removeprefix("v") not in version:
        raise InputError(
            f"{subject} has `version: {download.version}`, and the package is {name} {version}",
            "Correct its `version` or its `url`.",
        )
    return parse_listed_pin(**dict(download) | {"name": name, "version": version})


class FeaturePackages:
    """Resolves one image. `debs` has the file of each downloaded package, by its pin."""

    def __init__(
        self,
        apt: Apt,
        arch: str,
        of_base: Sequence[AptRepository],
        of_features: Sequence[AptRepository],
        debs: Mapping[Pin, Path],
        replaces: Sequence[str],
    ) -> None:
        self._base = apt.index(of_base, arch)
        self._all = apt.index([*of_base, *of_features], arch)
        self._own = apt.index(of_features, arch) if of_features else None
        self._base_archives = {repository.archive for repository in of_base}
        self._debs = debs
        self._replaces = set(replaces)

    def pin(self, essential: Sequence[str], packages: Sequence[str]) -> Pins:
        """Pin the packages and all that they depend on. A package may be `name=version`.

        `essential` is looked up in the base alone, so that no repository can add to it.
        """
        base_names = set(self._base.names(""))
        if unknown := sorted(self._replaces - base_names):
            raise InputError(
                f"a feature `replaces` {unknown[0]}, which is no package of the base",
                "Correct the name in its info.yaml, or remove it.",
            )
        own_names = set(self._own.names("")) if self._own else set()
        from_base = [name for name in packages if name in base_names - self._replaces]
        baseline = [pin.name for pin in self._base.pin_with_dependencies([*essential, *from_base])]

        downloaded = {pin.name for pin in self._debs}
        left_out = (self._replaces - own_names) | downloaded
        # By name, so that a package with a version in pkg.include keeps it.
        wanted = {entry.partition("=")[0]: entry for entry in (*baseline, *packages)}
        preferences = self._preferences(sorted(own_names & base_names | self._replaces))
        try:
            pins = self._all.pin_with_dependencies(
                [entry for name, entry in wanted.items() if name not in left_out],
                files=list(self._debs.values()),
                preferences=preferences,
            )
        except UnknownPackagesError:
            raise
        except InputError as error:
            raise InputError(error.message, f"{error.hint} {_HOW_TO_REPLACE}") from None
        pins = tuple(sorted((*pins, *self._debs), key=lambda pin: pin.name))
        self._refuse_replacements([pin for pin in pins if pin.name in base_names - self._replaces])
        return pins

    def _preferences(self, contested: Sequence[str]) -> list[tuple[str, str, int]]:
        """Return a priority for versions of the packages that the features may have a rival for."""
        of_base = _offers(self._base, contested)
        of_features = _offers(self._own, contested) - of_base
        of_features |= {(pin.name, pin.version) for pin in self._debs if pin.name in self._replaces}
        priorities = {offer: REFUSED for offer in of_base if offer[0] in self._replaces}
        for name, version in of_features:
            priorities[name, version] = PREFERRED if name in self._replaces else REFUSED
        return [(*offer, priority) for offer, priority in sorted(priorities.items())]

    def _refuse_replacements(self, pins: Sequence[Pin]) -> None:
        """Raise unless each of these packages comes from the base."""
        of_base = _offers(self._base, [pin.name for pin in pins])
        for pin in pins:
            if pin.archive not in self._base_archives or (pin.name, pin.version) not in of_base:
                raise InputError(
                    f"{pin.name} {pin.version} from {pin.archive} would replace the base's package",
                    _HOW_TO_REPLACE,
                )


def _offers(index: AptIndex | None, names: Sequence[str]) -> set[tuple[str, str]]:
    return set(index.offers(names)) if index and names else set()
