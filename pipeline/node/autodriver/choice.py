"""Which installer a node runs. A new node gets what `gpubake resolve` says."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.node.autodriver.errors import PickError
from pipeline.node.autodriver.release import CHANNELS, Offer, Release
from pipeline.node.driver.errors import DriverError
from pipeline.node.driver.fit import choose_module_type
from pipeline.node.driver.machine import PciDevice
from pipeline.node.gpus import ModuleType


@dataclass(frozen=True)
class Wish:
    gpus: Sequence[PciDevice]
    kernel: str
    channel: str
    pin: str | None
    fabric: Sequence[str] = ()


@dataclass(frozen=True)
class Kept:
    """The installer that last brought the driver up, and the pin that it was chosen under."""

    digest: str
    pin: str | None


@dataclass(frozen=True)
class Choice:
    offer: Offer
    module_type: ModuleType
    why: str


class _MisfitError(Exception):
    pass


def choose(release: Release, wish: Wish, kept: Kept | None) -> Choice:
    fitting: list[tuple[Offer, ModuleType]] = []
    misfits: dict[str, str] = {}
    for offer in sorted(release.offers, key=lambda offer: _rank(offer, wish), reverse=True):
        try:
            fitting.append((offer, _fit(offer, wish)))
        except _MisfitError as cause:
            misfits[offer.digest] = f"{offer.version} {cause}"
    if not fitting:
        raise PickError(
            f"no installer of {release.image.id} fits at serial {release.serial}: "
            f"{'; '.join(misfits.values()) or 'the manifest has no pair of this image'}. "
            "Publish or promote one that does, or change `channel` or `driver`"
        )

    why = "the newest that fits"
    if kept:
        same = next((entry for entry in fitting if entry[0].digest == kept.digest), None)
        if kept.pin != wish.pin:
            why += ", as the pin has changed"
        elif not same:
            why += f", as {misfits.get(kept.digest, 'the earlier one is no longer listed')}"
        elif same[0].withdrawn_because is not None:
            why += f", as {same[0].version} is withdrawn"
        elif _starts_fabric(fitting[0][0], wish) and not _starts_fabric(same[0], wish):
            why += f", as {same[0].version} cannot start the NVSwitches"
        else:
            return Choice(*same, "kept from before")
    return Choice(*fitting[0], why)


def _rank(offer: Offer, wish: Wish) -> tuple[object, ...]:
    """A withdrawn pair is the last resort, however new."""
    numbers = tuple(map(int, re.findall(r"[0-9]+", offer.installer.driver)))
    return offer.withdrawn_because is None, _starts_fabric(offer, wish), numbers, offer.revision


def _starts_fabric(offer: Offer, wish: Wish) -> bool:
    return set(wish.fabric) <= set(offer.fabric)


def _fit(offer: Offer, wish: Wish) -> ModuleType:
    installer = offer.installer
    if installer.kernel != wish.kernel:
        raise _MisfitError(f"is for kernel {installer.kernel}, not {wish.kernel}")
    if offer.has_other_signer:
        raise _MisfitError("is not signed with this image's Secure Boot key")
    if unknown := sorted({gpu.pci_id for gpu in wish.gpus} - set(installer.gpus)):
        raise _MisfitError(f"does not support GPU {' and '.join(unknown)}")
    try:
        kind = choose_module_type(installer, wish.gpus, {})
    except DriverError:
        raise _MisfitError("has no one module type for all the GPUs") from None
    if "fabricmanager" in offer.fabric and not _starts_fabric(offer, wish):
        raise _MisfitError("has no nvlsm, which NVLink 5 needs")
    if wish.pin and not _is_pinned(offer, wish.pin):
        raise _MisfitError(f"is not the {wish.pin} that `driver` asks for")
    if CHANNELS.index(offer.channel) < CHANNELS.index(wish.channel):
        if offer.withdrawn_because is not None:
            raise _MisfitError(f"is withdrawn ({offer.withdrawn_because})")
        raise _MisfitError(f"is in channel {offer.channel}, not {wish.channel}")
    return kind


def _is_pinned(offer: Offer, pin: str) -> bool:
    version, _, revision = pin.partition("-r")
    is_within = f"{offer.installer.driver}.".startswith(f"{version}.")
    return is_within and revision in ("", str(offer.revision))
