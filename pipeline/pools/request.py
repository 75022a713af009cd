"""What a node needs of a pair."""

from dataclasses import dataclass

from pipeline.model.features import names_in
from pipeline.model.hardware import Cloud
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

    @property
    def all_gpus(self) -> tuple[Gpu, ...]:
        return tuple(dict.fromkeys((*self.gpus, *(machine.gpu for machine in self.machines))))

    def is_native(self, pair: Pair) -> bool:
        """Whether its image is for the node's cloud, as far as that is known."""
        clouds = {machine.cloud for machine in self.machines} or {self.cloud} - {None}
        return clouds <= set(features_of(pair.flavor))

    def takes_image_of(self, pair: Pair) -> bool:
        return (
            self.os_version in (None, pair.os_version)
            and self.flavor in (None, pair.flavor)
            and set(self.features) <= set(features_of(pair.flavor))
            and set(self.unwanted_features).isdisjoint(features_of(pair.flavor))
            and all(machine.arch == pair.arch for machine in self.machines)
        )

    def takes(self, target: Target) -> bool:
        return self.takes_image_of(target.pair) and target.is_in(self.channel)

    def misfit(self, target: Target) -> str | None:
        """Why its driver will not do, whatever the image and the channel."""
        if grid := [machine.name for machine in self.machines if machine.needs_grid]:
            return f"is not the GRID driver that {grid[0]} needs"
        if cause := gpu_misfit(target, self.all_gpus):
            return cause
        if not self.is_met_by_cuda(level := target.driver.max_cuda):
            return f"offers CUDA {level}, not {self.cuda}" if level else "has no known CUDA level"
        if self.driver and not target.has_driver(self.driver):
            return f"is not the {self.driver} that was asked for"
        return None

    def is_met_by_cuda(self, level: str | None) -> bool:
        return not self.cuda or bool(level and VersionRange.parse(f">={self.cuda}").contains(level))


def features_of(flavor: str) -> list[str]:
    """Those that it names. The manifest does not say which others they include."""
    return names_in(flavor)
