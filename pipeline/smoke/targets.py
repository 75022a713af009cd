"""The pairs of a manifest that a run is about."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.model.errors import InputError, suggest
from pipeline.model.manifest import Driver, Image, Installer, Manifest, Pair
from pipeline.model.versions import starts_with


@dataclass(frozen=True)
class Target:
    pair: Pair
    image: Image
    installer: Installer
    driver: Driver


def targets_of(
    manifest: Manifest, os_versions: Sequence[str], drivers: Sequence[str]
) -> list[Target]:
    images = {image.id: image for image in manifest.images}
    installers = {installer.id: installer for installer in manifest.installers}
    tables = {driver.version: driver for driver in manifest.drivers}
    built = [
        Target(pair, images[pair.image], installers[pair.installer], tables[pair.driver])
        for pair in manifest.pairs
        if pair.status == "built" and pair.image and pair.installer
    ]
    known_os, known_drivers = {t.pair.os_version for t in built}, {t.pair.driver for t in built}
    for version in set(os_versions) - known_os:
        raise InputError(f"no built pair has --os {version}", suggest(version, known_os))
    for version in drivers:
        if not any(starts_with(known, version) for known in known_drivers):
            raise InputError(
                f"no built pair has --driver {version}", suggest(version, known_drivers)
            )
    chosen = [
        target
        for target in built
        if (not os_versions or target.pair.os_version in os_versions)
        and (not drivers or any(starts_with(target.pair.driver, version) for version in drivers))
    ]
    if not chosen:
        raise InputError("the manifest has no built pair to test", "Run `gpubake build` first.")
    return chosen
