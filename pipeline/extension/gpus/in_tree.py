"""Judges the image of a pool with AMD's or Intel's GPUs.

Its driver is in that image, so there is none to choose. The extension can only say what is wrong.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from pipeline.errors import GpubakeError
from pipeline.extension.gpus.hardware import GpuPool
from pipeline.extension.gpus.images import identify
from pipeline.extension.gpus.maintenance import coming_update
from pipeline.extension.gpus.problem import Reason, ShootProblem, in_sentences
from pipeline.extension.release import VerifiedRelease
from pipeline.extension.shoot import MachineImage, Shoot, entry_with
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Channel
from pipeline.resolve.no_match import explain_no_match
from pipeline.resolve.request import NodeRequirements


@dataclass(frozen=True)
class InTreeJudge:
    """Answers for one pool, from its vendor's manifest."""

    pool: GpuPool
    release: VerifiedRelease
    channel: Channel
    own_names: Sequence[str]
    shoot: Shoot

    def problems(self, now: datetime) -> Iterator[ShootProblem]:
        """Yield what is wrong with the pool's image, or will be after Gardener's maintenance."""
        for reason, text in (*self._present_faults(), *self._coming_faults(now)):
            yield ShootProblem(reason, f"Pool {self.pool.name}: {text}")

    def _present_faults(self) -> Iterator[tuple[Reason, str]]:
        worker = self.pool.worker
        try:
            built = self._pair_on(worker.image, "deprecated")
        except GpubakeError as error:
            yield Reason.NO_DRIVER, in_sentences(error)
            return
        advice = "Give the pool another OS version."
        if withdrawal := built.pair.withdrawal:
            yield Reason.WITHDRAWN, f"{worker.image} is withdrawn: {withdrawal.reason}. {advice}"
        elif not built.is_in(self.channel):
            text = f"{worker.image} is only in the {built.pair.channel} channel."
            yield Reason.UNSUPPORTED, f"{text} {advice}"
        judgement = self.release.hardware.kubernetes.judge(built.image, worker.kubernetes)
        if judgement.answer == "no":
            text = f"{worker.image} does not serve Kubernetes {worker.kubernetes}"
            yield Reason.UNSUPPORTED, f"{text}: {judgement.reason}. {advice}"

    def _coming_faults(self, now: datetime) -> Iterator[tuple[Reason, str]]:
        worker = entry_with(self.shoot.workers, "name", self.pool.name)
        update = coming_update(self.shoot, worker, now) if worker else None
        for version in update.versions if update else ():
            image = self.shoot.machine_image(worker["machine"]["image"]["name"], version)
            try:
                self._pair_on(image, self.channel)
            except GpubakeError as error:
                text = f"maintenance may move it to {image}, and {in_sentences(error)}"
                yield Reason.MAINTENANCE, text

    def _pair_on(self, image: MachineImage, channel: Channel) -> BuiltPair:
        """Return the image's pair. Raises if it is unknown, or does not run the pool's GPUs."""
        node = self.pool.node
        system = identify(
            image,
            self.release,
            own_names=self.own_names,
            flavor=self.pool.config.flavor,
            provider=self.shoot.provider,
            arch=node.machine.arch,
        )
        request = NodeRequirements(
            gpus=node.gpus_beside_machines,
            machines=(node.machine,),
            os_version=system.os_version,
            flavor=system.flavor,
            channel=channel,
            hardware=self.release.hardware,
        )
        if fitting := self.release.fitting(request, None):
            return fitting[0]
        raise explain_no_match(self.release.manifest, request)
