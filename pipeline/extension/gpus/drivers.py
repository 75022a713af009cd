"""Chooses one pool's driver, and judges the one that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline.errors import GpubakeError, InputError
from pipeline.extension.gpus.hardware import GpuPool
from pipeline.extension.gpus.images import NodeSystem, identify
from pipeline.extension.gpus.maintenance import ComingUpdate
from pipeline.extension.gpus.problem import PoolError, Reason, ShootProblem, in_sentences
from pipeline.extension.gpus.state import PoolDriver
from pipeline.extension.release import VerifiedRelease
from pipeline.extension.shoot import MachineImage
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Channel, Manifest
from pipeline.pools.exporters.operator_values import can_run_cuda_test
from pipeline.pools.fallback import mirror_warnings
from pipeline.project.features.model import names_in
from pipeline.resolve.caveats import driver_root_caveat, gate_caveat
from pipeline.resolve.fit import AUTODRIVER, unlisted_gpus
from pipeline.resolve.no_match import NothingFits, explain_no_match, no_fallback_fits
from pipeline.resolve.request import NodeRequirements
from pipeline.resolve.resolver import fitting_pairs, resolution_of


@dataclass(frozen=True)
class OlderNodes:
    """What a pool's nodes may still have while Gardener replaces them."""

    images: Sequence[MachineImage]
    machines: Sequence[str]


@dataclass(frozen=True)
class PoolResolver:
    """Answers for one pool, from one manifest."""

    pool: GpuPool
    release: VerifiedRelease
    channel: Channel
    own_names: Sequence[str]
    provider: str
    # The names under the Shoot's `fallback.mirrors`.
    mirrors: Sequence[str] = ()

    def system_of(self, image: MachineImage) -> NodeSystem:
        """Raises `PoolError` if the manifest does not know the image, or it takes no operator."""
        system = identify(
            image,
            self.release,
            own_names=self.own_names,
            flavor=self.pool.config.flavor,
            provider=self.provider,
            arch=self.pool.node.machine.arch,
            may_compile=self.pool.config.fallback != "never",
        )
        if AUTODRIVER in names_in(system.flavor):
            raise PoolError(
                f"{image} is for nodes that pick their own driver",
                "Set `pickDriver: true` in the providerConfig of the pool's image.",
            )
        return system

    def offers(self, image: MachineImage, present: PoolDriver | None) -> list[BuiltPair]:
        """Return the pairs that the pool may get on an image, the best first. Raises if none.

        A change between the two kinds of installer replaces the NVIDIADriver, which takes the
        driver from all nodes at once. So `if-needed` keeps the kind of the `present` driver.
        """
        request = self._request(self.system_of(image))
        use = self.pool.config.fallback
        pairs = [] if use == "always" else self._fitting(request, is_fallback=False)
        fallbacks = [] if use == "never" else self._fitting(request, is_fallback=True)
        fitting = pairs or fallbacks
        if not fitting:
            raise self._no_match(request)
        if present and use == "if-needed":
            fitting = fallbacks if present.is_fallback else pairs
            if not fitting:
                raise _only_the_other_kind_fits(image, present)
        offers = [built for built in fitting if not self._missing_profile(built)]
        if not offers:
            raise PoolError(self._missing_profile(fitting[0]), "Take another profile or driver.")
        return offers

    def choose(self, older: OlderNodes, keep: str | None, present: PoolDriver | None) -> PoolDriver:
        """Return the best driver, or the version `keep` if that is as good for the pool.

        It prefers one that also serves the `older` nodes. If there is none, the new nodes count.
        """
        if not self.release.repository:
            raise PoolError(
                "the manifest names no registry",
                "The landscape's operator must publish with --registry, or set `registry`.",
            )

        def merit(built: BuiltPair) -> tuple[bool, ...]:
            version = built.installer.version
            unserved = self._unserved(older, version, built.is_fallback)
            return not built.pair.withdrawal, not unserved, version == keep

        # Of equals, `max` takes the first.
        best = max(self.offers(self.pool.worker.image, present), key=merit)
        others = (
            self._pair_on(image, best.installer.version, best.is_fallback) for image in older.images
        )
        request = self._request(self.system_of(self.pool.worker.image))
        module_type = resolution_of(best, request).module_type
        completed = self.pool.node.pool_on(best)
        return PoolDriver(
            repository=self.release.repository.reference,
            version=best.installer.version,
            modules=completed.modules,
            parameters=completed.module_parameters,
            extra_gpus={
                gpu.pci_id: module_type
                for built in (best, *filter(None, others))
                for gpu in unlisted_gpus(built, self.pool.node.gpus)
            },
            runs_cuda_test=can_run_cuda_test(best, self.pool.node, self.release.hardware),
            fallback_version=best.installer.operator_version if best.is_fallback else None,
        )

    def problems(self, driver: PoolDriver) -> Iterator[ShootProblem]:
        """Yield what is wrong with the driver that the pool has."""
        image = self.pool.worker.image
        subject = f"Pool {self.pool.name}: driver {driver.version}"
        built = self._pair_on(image, driver.version, driver.is_fallback)
        if built and (withdrawal := built.pair.withdrawal):
            successor = f"; its successor is {withdrawal.successor}" if withdrawal.successor else ""
            text = f"{subject} on {image} is withdrawn: {withdrawal.reason}{successor}."
            yield ShootProblem(Reason.WITHDRAWN, f"{text} {self._way_out(driver)}")
        elif not built:
            text = f"{subject} does not serve {image}, or is not what the pool asks for."
            yield ShootProblem(Reason.NO_DRIVER, f"{text} {self._way_out(driver)}")
        elif not built.is_in(self.channel):
            text = f"{subject} on {image} is only in the {built.pair.channel} channel."
            yield ShootProblem(Reason.UNSUPPORTED, f"{text} {self._way_out(driver)}")
        if built and built.image:
            kubernetes = self.pool.worker.kubernetes
            judgement = self.release.hardware.kubernetes.judge(built.image, kubernetes)
            if judgement.answer == "no":
                yield ShootProblem(
                    Reason.UNSUPPORTED,
                    f"Pool {self.pool.name}: {image} does not serve Kubernetes {kubernetes}: "
                    f"{judgement.reason}. Give the pool a newer image.",
                )

    def older_node_problems(self, driver: PoolDriver, older: OlderNodes) -> list[ShootProblem]:
        return [
            ShootProblem(
                Reason.NO_DRIVER,
                f"Pool {self.pool.name}: driver {driver.version} {gap}. They may lose their GPUs "
                "before Gardener replaces them. Let the roll finish.",
            )
            for gap in self._unserved(older, driver.version, driver.is_fallback)
        ]

    def update_problems(
        self, driver: PoolDriver, update: ComingUpdate, images: Sequence[MachineImage]
    ) -> list[ShootProblem]:
        """Return a problem if the pool could have no driver after Gardener's maintenance."""
        when = f"after {update.expiry:%Y-%m-%d}" if update.expiry else "in its next window"
        for image in images:
            try:
                self.offers(image, driver)
            except GpubakeError as error:
                verb = "may" if len(images) > 1 else "will"
                text = f"Pool {self.pool.name}: maintenance {verb} move it to {image} {when}, and"
                return [ShootProblem(Reason.MAINTENANCE, f"{text} {in_sentences(error)}")]
        return []

    def describe(self, driver: PoolDriver) -> dict[str, object]:
        """Describe the pool's driver for the status, with the warnings that `pools` would print."""
        description: dict[str, object] = {"name": self.pool.name, "driver": driver.version}
        mirrors = self.mirrors if driver.is_fallback else ()
        if built := self._pair_on(self.pool.worker.image, driver.version, driver.is_fallback):
            request = self._request(self.system_of(self.pool.worker.image))
            resolution = resolution_of(built, request)
            description["installer"] = f"{driver.repository}:{built.installer.tag}"
            description["modules"] = resolution.module_type
            past_gate = gate_caveat(self.release.manifest) if driver.is_fallback else None
            description["warnings"] = [
                *resolution.warnings,
                *filter(None, [driver_root_caveat(built), past_gate]),
                *mirror_warnings(self.release.manifest, mirrors),
            ]
        return description

    def _unserved(self, older: OlderNodes, version: str, is_fallback: bool) -> list[str]:
        """Say which of the older nodes a driver leaves out."""
        gaps = [
            f"has no installer for {image}, which its older nodes run"
            for image in older.images
            if not self._pair_on(image, version, is_fallback)
        ]
        return gaps + [
            f"is not known to serve {machine}, which its older nodes are"
            for machine in older.machines
            if not self._serves_machine(machine, version, is_fallback)
        ]

    def _serves_machine(self, name: str, version: str, is_fallback: bool) -> bool:
        if not (machine := self.release.hardware.find_machine(name)):
            return False
        request = self._request(self.system_of(self.pool.worker.image))
        request = replace(request, machines=(machine,), gpus=(), mig=None, channel="deprecated")
        fitting = self._fitting(request, is_fallback)
        return any(built.installer.version == version for built in fitting)

    def _way_out(self, driver: PoolDriver) -> str:
        try:
            best = self.offers(self.pool.worker.image, driver)[0]
        except GpubakeError as error:
            return f"The pool keeps it, since {in_sentences(error)}"
        if best.pair.withdrawal:
            return "No other driver fits. Give the pool another OS version, or publish a driver."
        return (
            f"Driver {best.installer.version} fits, and the pool changes at the Shoot's next "
            "reconcile. To begin now, annotate the Shoot with gardener.cloud/operation=reconcile."
        )

    def _pair_on(self, image: MachineImage, version: str, is_fallback: bool) -> BuiltPair | None:
        """Return the pair of this driver on an image if it fits the pool, in whichever channel."""
        try:
            request = replace(self._request(self.system_of(image)), channel="deprecated")
        except PoolError:
            return None
        for built in self._fitting(request, is_fallback):
            if built.installer.version == version and not self._missing_profile(built):
                return built
        return None

    def _fitting(self, request: NodeRequirements, is_fallback: bool) -> list[BuiltPair]:
        if is_fallback:
            return fitting_pairs(self._fallbacks(request), request)
        return self.release.fitting(request, self.pool.config.modules)

    def _fallbacks(self, request: NodeRequirements) -> Manifest:
        arch, modules = self.pool.node.machine.arch, self.pool.config.modules
        return self.release.fallbacks_for(arch, request.os_version, modules)

    def _no_match(self, request: NodeRequirements) -> NothingFits:
        config = self.pool.config
        no_pair = explain_no_match(self.release.manifest_for(config.modules), request)
        if config.fallback == "never":
            return no_pair
        view = self._fallbacks(request)
        asked = no_pair if config.fallback == "if-needed" else None
        return no_fallback_fits(asked, explain_no_match(view, request), has_any=bool(view.pairs))

    def _missing_profile(self, built: BuiltPair) -> str:
        return next(self.pool.node.profiles_missing_from(built.driver.branch), "")

    def _request(self, system: NodeSystem) -> NodeRequirements:
        node = self.pool.node
        # The image is Gardener's choice. Whether it can join is no reason to withhold a driver.
        return NodeRequirements(
            gpus=node.gpus_beside_machines,
            machines=(node.machine,),
            cuda=node.pool.cuda,
            driver=node.pool.driver,
            os_version=system.os_version,
            flavor=system.flavor,
            channel=self.channel,
            mig=node.mig_use,
            needs_device_plugin=True,
            under_operator=True,
            rejects_vm_failure=True,
            has_joined=True,
            hardware=self.release.hardware,
        )


def _only_the_other_kind_fits(image: MachineImage, present: PoolDriver) -> InputError:
    kind, use = ("precompiled", "never") if present.is_fallback else ("fallback", "always")
    return InputError(
        f"only a {kind} installer fits {image}, and a change to that takes the driver from all of "
        "the pool's nodes at once",
        f"Drain the pool, and then give it `fallback: {use}`.",
    )
