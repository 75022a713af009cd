"""What a node needs of a pair."""

from dataclasses import dataclass

from pipeline.model.features import names_in
from pipeline.model.hardware import Cloud, fabric_gap
from pipeline.model.manifest import Channel, Pair
from pipeline.model.targets import Target
from pipeline.model.versions import VersionRange
from pipeline.pools.fit import gpu_misfit
from pipeline.pools.hardware import Gpu, Machine


@dataclass(frozen=True)
class Request:
    """All its GPUs, and those of its machines, are taken to be in one node."""

    gpus: tuple[Gpu, ...] = ()
    machines: tuple[Machine, ...] = ()
    cuda: str | None = None
    os_version: str | None = None
    driver: str | None = None
    flavor: str | None = None
    features: tuple[str, ...] = ()
    channel: Channel = "supported"
    unwanted_features: tuple[str, ...] = ()
    cloud: Cloud | None = None
    needs_image: bool = False

    @property
    def all_gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys((*self.gpus, *(machine.gpu for machine in self.machines))))

    def is_native(self, pair: Pair) -> bool:
        """Whether its image is for the node's cloud, as far as that is known."""
        if pair.is_stock:
            return pair.flavor == "cloud"
        clouds = {machine.cloud for machine in self.machines} or {self.cloud} - {None}
        return clouds <= set(names_in(pair.flavor))

    def takes_image_of(self, pair: Pair) -> bool:
        # A stock pair's flavor is a kernel's, and says nothing of the image's features.
        has_features = (
            not self.needs_image
            if pair.is_stock
            else set(self.features) <= set(names_in(pair.flavor))
        )
        return (
            self.os_version in (None, pair.os_version)
            and self.flavor in (None, pair.flavor)
            and has_features
            and set(self.unwanted_features).isdisjoint(names_in(pair.flavor))
            and all(machine.arch == pair.arch for machine in self.machines)
        )

    def takes(self, target: Target) -> bool:
        return self.takes_image_of(target.pair) and target.is_in(self.channel)

    def misfit(self, target: Target) -> str | None:
        """Why it will not do, whatever its flavor and channel. The words follow a driver's name."""
        return self.driver_misfit(target) or self.boot_misfit(target)

    def boot_misfit(self, target: Target) -> str | None:
        if not (image := target.image):
            return None
        if image.certificate and (old := [m.name for m in self.machines if m.is_bios_only]):
            return f"is on a Secure Boot image, and {old[0]} has only a BIOS"
        if image.signed_by not in (None, target.installer.signed_by):
            return "is not signed with the Secure Boot key of its image"
        return None

    def fabric_gap(self, target: Target) -> str | None:
        """With no fabric manager at all the driver still loads, so that is no misfit."""
        needed = [part for machine in self.machines for part in machine.fabric]
        return fabric_gap(needed, target.installer.fabric)

    def driver_misfit(self, target: Target) -> str | None:
        if grid := [machine.name for machine in self.machines if machine.needs_grid]:
            return f"is not the GRID driver that {grid[0]} needs"
        if cause := gpu_misfit(target, self.all_gpus):
            return cause
        if "fabricmanager" in target.installer.fabric and (gap := self.fabric_gap(target)):
            return f"has {gap}, and would refuse to start there"
        if not self.is_met_by_cuda(level := target.driver.max_cuda):
            return f"offers CUDA {level}, not {self.cuda}" if level else "has no known CUDA level"
        if self.driver and not target.has_driver(self.driver):
            return f"is not the {self.driver} that was asked for"
        return None

    def is_met_by_cuda(self, level: str | None) -> bool:
        return not self.cuda or bool(level and VersionRange.parse(f">={self.cuda}").contains(level))
