"""The built pairs of a manifest, each with the entries that it names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.model.errors import InputError, suggest
from pipeline.model.manifest import Channel, Driver, Image, Installer, Manifest, Pair
from pipeline.model.versions import starts_with

# From the least trusted to the most.
CHANNELS: tuple[Channel, ...] = ("deprecated", "preview", "supported")


@dataclass(frozen=True)
class Target:
    pair: Pair
    image: Image
    installer: Installer
    driver: Driver

    def __str__(self) -> str:
        return f"{self.image.id} with {self.installer.version}"

    @property
    def ids(self) -> tuple[str, str]:
        return self.image.id, self.installer.id

    def has_driver(self, wanted: str) -> bool:
        """`wanted` is a branch, a full version, or one revision such as 550.163.01-r2."""
        version, _, revision = wanted.lower().partition("-r")
        is_revision = revision in ("", str(self.installer.revision))
        return is_revision and starts_with(self.installer.driver, version)

    def answers_to(self, name: str) -> bool:
        """By its OS version, its driver, its image's id or its installer's tag."""
        return name.lower() in (self.pair.os_version, *self.ids) or self.has_driver(name)

    def is_in(self, channel: Channel) -> bool:
        """A channel takes in those above it. A pair that is not published has none to be out of."""
        own = self.pair.channel
        return own is None or CHANNELS.index(own) >= CHANNELS.index(channel)


def built_targets(manifest: Manifest) -> list[Target]:
    images = {image.id: image for image in manifest.disks}
    installers = {installer.id: installer for installer in manifest.installers}
    tables = {driver.version: driver for driver in manifest.drivers}
    return [
        Target(pair, images[disk], installers[pair.installer], tables[pair.driver])
        for pair in manifest.pairs
        if pair.status == "built" and (disk := pair.image or pair.guest) and pair.installer
    ]


def targets_of(
    manifest: Manifest, os_versions: Sequence[str], drivers: Sequence[str]
) -> list[Target]:
    """Those that `--os` and `--driver` ask for. An empty list asks for all."""
    if not (built := built_targets(manifest)):
        raise InputError("the manifest has no built pair", "Run `gpubake build` first.")
    known_os = {target.pair.os_version for target in built}
    for version in set(os_versions) - known_os:
        raise InputError(f"no built pair has --os {version}", suggest(version, known_os))
    for version in drivers:
        if not any(target.has_driver(version) for target in built):
            known = (target.installer.version for target in built)
            raise InputError(f"no built pair has --driver {version}", suggest(version, known))
    chosen = [
        target
        for target in built
        if (not os_versions or target.pair.os_version in os_versions)
        and (not drivers or any(map(target.has_driver, drivers)))
    ]
    if not chosen:
        raise InputError("no built pair has both that --os and that --driver")
    return chosen


def images_of(targets: Iterable[Target]) -> list[Image]:
    return list({target.image.id: target.image for target in targets}.values())


def installers_of(targets: Iterable[Target]) -> list[Installer]:
    return list({target.installer.id: target.installer for target in targets}.values())
