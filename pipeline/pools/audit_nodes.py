"""Judges one kind of node against a manifest: as it runs now, or on another OS version."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, get_args

from pipeline.model.manifest import Channel, Image, Installer, Manifest
from pipeline.model.naming import image_id
from pipeline.model.targets import Target, built_targets, images_of, installers_of
from pipeline.model.versions import branch_of, numbers_of, starts_with
from pipeline.node.gpus import ModuleType
from pipeline.pools.fleet import Traits
from pipeline.pools.fleet_verdict import Grade, verdict_of
from pipeline.pools.hardware import Hardware
from pipeline.pools.refusal import refusal
from pipeline.pools.request import Request, features_of
from pipeline.pools.resolver import fitting_targets, resolution_of

# From the best to the worst.
Status = Literal["no-gpu", "covered", "untested", "unknown", "withdrawn", "impossible"]


def rank(status: Status) -> int:
    return get_args(Status).index(status)


@dataclass(frozen=True)
class Finding:
    status: Status
    reasons: tuple[str, ...] = ()
    target: Target | None = None
    module_type: ModuleType | None = None

    def noting(self, *reasons: str, at_best: Status = "no-gpu") -> "Finding":
        status = max(self.status, at_best, key=rank)
        return replace(self, status=status, reasons=(*self.reasons, *reasons))


class Judge:
    """A node does not tell its flavor, and may not tell its revision. The worst of those counts."""

    def __init__(
        self, manifest: Manifest, hardware: Hardware, traits: Traits, channel: Channel, today: date
    ) -> None:
        self._traits, self._today = traits, today
        self.request = replace(traits.hardware_in(hardware), channel=channel)
        self.has_gpu = traits.has_gpu or bool(self.request.all_gpus)
        self.is_adopted = bool(traits.os_version) and traits.image_name in (None, manifest.name)
        own = [pair for pair in manifest.pairs if traits.arch in ("", pair.arch)]
        running = {p.flavor for p in own if self.is_adopted and p.os_version == traits.os_version}
        self._flavors = self._likeliest(running or {pair.flavor for pair in own})
        pairs = tuple(pair for pair in own if pair.flavor in self._flavors)
        self._manifest = manifest.model_copy(update={"pairs": pairs})
        self._targets = built_targets(self._manifest)

    def as_it_runs(self) -> Finding:
        traits = self._traits
        if not self.is_adopted:
            return self._if_adopted(None)
        if doubt := self._doubt_of_image():
            return doubt
        finding = self._on(str(traits.os_version), self._drivers(), is_running=True)
        if len(self._drivers()) > 1:
            drift = (
                f"{traits.loaded_driver} is loaded, and the pool asks for {traits.wanted_driver}"
            )
            return finding.noting(drift)
        return finding

    def after_upgrade(self, os_version: str) -> Finding:
        """The node keeps its driver, since an NVIDIADriver spans OS versions."""
        if not self.is_adopted:
            return self._if_adopted(os_version)
        return self._on(os_version, self._drivers()[:1], is_running=False)

    def artifacts(self) -> tuple[Sequence[Image | Installer], str | None]:
        """All of the manifest that the node may be running, and why it may run more than that."""
        if not self.is_adopted:
            return (), self._foreign()
        if doubt := self._doubt_of_image():
            return (), doubt.reasons[0]
        own = [t for t in self._targets if t.pair.os_version == self._traits.os_version]
        images = self._images()
        if not self.has_gpu:
            return images, None
        matches = {name: [t for t in own if self._is(t, name)] for name in self._drivers()}
        chosen = [target for targets in matches.values() for target in targets] if matches else own
        absent = next((name for name, targets in matches.items() if not targets), None)
        gap = f"its driver {absent} is not from the manifest" if absent else None
        return [*images, *installers_of(chosen)], gap

    def _likeliest(self, flavors: set[str]) -> list[str]:
        signs = {*self._traits.features, *(machine.cloud for machine in self.request.machines)}
        scores = {flavor: len(signs & set(features_of(flavor))) for flavor in sorted(flavors)}
        return [flavor for flavor, score in scores.items() if score == max(scores.values())]

    def _drivers(self) -> list[str]:
        """The one that the pool asks for, then the loaded one if that is another."""
        wanted, loaded = self._traits.wanted_driver, self._traits.loaded_driver
        if wanted and loaded and not starts_with(loaded, wanted.partition("-r")[0]):
            return [wanted, loaded]
        if wanted and "." in wanted:
            return [wanted]
        return [name] if (name := loaded or wanted) else []

    def _is(self, target: Target, driver: str) -> bool:
        """A pool's full version starts a tag, so it means revision 1 unless it names another."""
        if driver == self._traits.wanted_driver and "." in driver:
            return target.installer.version == driver
        return target.has_driver(driver)

    def _images(self) -> list[Image]:
        traits = self._traits
        return [
            image
            for image in self._manifest.images
            if image.os_version == traits.os_version
            and image.flavor in self._flavors
            and traits.arch in ("", image.arch)
        ]

    def _doubt_of_image(self) -> Finding | None:
        traits, version = self._traits, str(self._traits.os_version)
        if not (images := self._images()):
            ids = {image_id(self._manifest.name, f, traits.arch, version) for f in self._flavors}
            if any(entry.id in ids for entry in self._manifest.pruned):
                return Finding("withdrawn", (f"OS version {version} was pruned",))
            return Finding("unknown", (f"the manifest has no image of OS version {version}",))
        if traits.kernel and all(image.kernel.lower() != traits.kernel for image in images):
            found = f"it runs kernel {traits.kernel}, and {images[0].id} has {images[0].kernel}"
            return Finding("unknown", (found,))
        return None

    def _foreign(self) -> str:
        system = self._traits.image_name or self._traits.system or "another system"
        return f"it runs {system}, with no label of an image of this manifest"

    def _if_adopted(self, os_version: str | None) -> Finding:
        """What the manifest has to offer a node that runs something else."""
        request = replace(self.request, os_version=os_version, driver=self._traits.wanted_driver)
        finding = self._offer(request)
        finding = replace(finding, reasons=(self._foreign(), *finding.reasons))
        if not finding.target:
            return finding
        # Today this node works. It is no upgrade if its jobs then stop.
        at_best: Status = "impossible" if os_version else "untested"
        loaded, offered = self._traits.loaded_driver or "", finding.target.driver
        if numbers_of(branch_of(loaded)) > numbers_of(offered.branch):
            loss = f"{loaded} is loaded, and jobs may need more CUDA than {offered.version} has"
            finding = finding.noting(loss, at_best=at_best)
        if any(machine.has_nvswitch for machine in request.machines):
            finding = finding.noting(at_best=at_best)
        return finding

    def _offer(self, request: Request) -> Finding:
        if not self._manifest.pairs:
            return Finding("impossible", (f"the manifest has no {self._traits.arch} image",))
        if not request.all_gpus:
            return Finding("unknown", (self._unknown_gpu(),))
        if targets := fitting_targets(self._manifest, request):
            finding = self._pair(targets[0])
            return replace(finding, reasons=(f"it would get {targets[0]}", *finding.reasons))
        refused = refusal(self._manifest, request)
        reasons = (f"{driver} {reason}" for driver, reason in refused.reasons.items())
        return Finding("impossible", (*reasons, refused.hint))

    def _on(self, os_version: str, drivers: Sequence[str], *, is_running: bool) -> Finding:
        if not self._flavors:
            return self._offer(self.request)
        finding = _worst(
            self._image(flavor, os_version, drivers, is_running) for flavor in self._flavors
        )
        if len(self._flavors) > 1:
            return finding.noting(f"it may be {' or '.join(self._flavors)}; --flavor tells which")
        return finding

    def _image(
        self, flavor: str, os_version: str, drivers: Sequence[str], is_running: bool
    ) -> Finding:
        request = replace(self.request, flavor=flavor, os_version=os_version)
        own = [target for target in self._targets if request.takes_image_of(target.pair)]
        if self.has_gpu and drivers:
            finding = _worst(self._driver(request, own, name, is_running) for name in drivers)
        elif not own:
            finding = Finding("impossible", (f"{flavor} {os_version} has no built pair",))
        elif self.has_gpu:
            anywhere = replace(request, channel="deprecated")
            is_offered = not is_running or fitting_targets(self._manifest, request)
            finding = self._offer(request if is_offered else anywhere)
            finding = finding.noting("no label names its driver", at_best="untested")
        elif is_running or any(target.is_in(request.channel) for target in own):
            finding = Finding("no-gpu")
        else:
            absence = f"{own[0].image.id} is not in the {request.channel} channel"
            finding = Finding("impossible", (absence,))
        withdrawals = [target.pair.withdrawal for target in own if target.pair.withdrawal]
        if own and len(withdrawals) == len(own) and finding.status != "withdrawn":
            reason = f"{images_of(own)[0].id} is withdrawn: {withdrawals[0].reason}"
            return finding.noting(reason, at_best="withdrawn")
        return finding

    def _driver(
        self, request: Request, own: Sequence[Target], driver: str, is_running: bool
    ) -> Finding:
        matching = [target for target in own if self._is(target, driver)]
        if is_running and matching:
            return _worst(map(self._pair, matching))
        if offered := [target for target in matching if target.is_in(request.channel)]:
            return _worst(map(self._pair, offered))
        if matching:
            finding, channel = self._pair(matching[-1]), matching[-1].pair.channel
            if finding.status != "withdrawn":
                absence = f"{matching[-1]} is only in the {channel} channel"
                finding = finding.noting(absence, at_best="impossible")
        else:
            # A driver that no pool asks for came from elsewhere, and it did load.
            is_foreign = is_running and not starts_with(driver, self._traits.wanted_driver or "-")
            finding = Finding("untested" if is_foreign else "impossible")
            finding = finding.noting(self._gap(request, driver))
        if request.all_gpus and (others := fitting_targets(self._manifest, request)):
            return finding.noting(f"driver {others[0].installer.version} would fit there")
        return finding

    def _gap(self, request: Request, driver: str) -> str:
        subject = f"{request.flavor} {request.os_version} with {driver}"
        for pair in filter(request.takes_image_of, self._manifest.pairs):
            if pair.status != "built" and starts_with(pair.driver, driver.partition("-r")[0]):
                verb = "is excluded" if pair.status == "excluded" else "failed to build"
                return f"{subject} {verb}: {pair.reason}"
        return f"the manifest has no {subject}"

    def _pair(self, target: Target) -> Finding:
        if not self.request.all_gpus:
            finding = Finding("unknown", (self._unknown_gpu(),), target)
            if withdrawal := target.pair.withdrawal:
                reason = f"{target} is withdrawn: {withdrawal.reason}"
                return finding.noting(reason, at_best="withdrawn")
            return finding
        verdict = verdict_of(target, self.request)
        if verdict.grade == Grade.MISFIT:
            return Finding("impossible", (verdict.note,), target)
        resolved = resolution_of(target, self.request, self._today)
        finding = Finding("untested", resolved.warnings, target, resolved.module_type)
        if verdict.grade == Grade.GPU:
            finding = replace(finding, status="covered").noting(verdict.note)
        if target.pair.withdrawal:
            return finding.noting(at_best="withdrawn")
        return finding.noting(at_best="impossible") if verdict.grade == Grade.BROKEN else finding

    def _unknown_gpu(self) -> str:
        if product := self._traits.product:
            return f"no table has its GPU, {product}"
        return (
            "nothing names its GPU; run GPU feature discovery, or label it nvidia.com/gpu.product"
        )


def _worst(findings: Iterable[Finding]) -> Finding:
    return max(findings, key=lambda finding: rank(finding.status))
