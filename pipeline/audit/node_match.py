"""Which images and installers of a manifest a node may be running.

A node does not tell its flavor, and may not tell its OS version, driver or revision.
"""

from collections.abc import Sequence

from pipeline.audit import fallback_match
from pipeline.audit.finding import NodeFinding
from pipeline.audit.fleet import AlikeNodes, NodeFacts
from pipeline.audit.requested_driver import STALE_LABEL, without_revision
from pipeline.audit.stock_nodes import is_its_release, requested_tag, running_on, stock_pairs
from pipeline.formats.built_pairs import BuiltPair, built_pairs, images_of, installers_of
from pipeline.formats.kubernetes import minor_in
from pipeline.formats.manifest import Image, Installer, Manifest, Pair
from pipeline.formats.naming import image_id
from pipeline.formats.vendors import IN_TREE, NVIDIA, TITLES
from pipeline.formats.versions import os_order, starts_with
from pipeline.project.features.model import names_in
from pipeline.resolve.fit import AUTODRIVER, gpu_obstacle
from pipeline.resolve.hardware import Hardware


class NodeMatch:
    """The part of a manifest that one kind of node may be running.

    A node is adopted if it runs an image of this manifest, or is a stock node that gets its
    installer from it. `manifest` and `built_pairs` are narrowed to the node's architecture and its
    likeliest `flavors`. `images` and `os_versions` are those that it may be running now.
    `kubernetes` is the minor version of its cluster.
    """

    def __init__(
        self, manifest: Manifest, hardware: Hardware, facts: NodeFacts, kubernetes: str | None
    ) -> None:
        self.facts = facts
        self.kubernetes = kubernetes
        self.request = facts.hardware.requirements(hardware, facts.arch)
        self.has_gpu = facts.has_gpu or bool(self.request.all_gpus)

        self.vendor = facts.vendor(hardware) or manifest.vendor
        is_its_vendors = self.vendor == manifest.vendor
        stock_for_os = stock_pairs(manifest, facts) if self.has_gpu and is_its_vendors else []
        stock_for_kernel = [built.pair for built in running_on(stock_for_os, facts)]
        self.whole_manifest = manifest
        # The fallback installers that it may be running, in place of any pair's.
        self.fallbacks = fallback_match.under_operator(manifest, facts)
        self.is_stock = bool(stock_for_kernel or (stock_for_os and facts.requested_driver))
        self.is_stock |= bool(self.fallbacks) and not facts.os_version and not manifest.images
        is_labelled = bool(facts.os_version) or (facts.is_from_pools and not stock_for_os)
        has_our_image = is_labelled and facts.image_name in (None, manifest.name)
        if not is_its_vendors:
            has_our_image = is_labelled and facts.image_name == manifest.name
        self.is_adopted = self.is_stock or has_our_image

        for_arch = [pair for pair in manifest.pairs if facts.arch in ("", pair.arch)]
        if self.is_stock:
            running = stock_for_kernel or [built.pair for built in stock_for_os]
        elif self.is_adopted:
            running = [pair for pair in for_arch if not pair.is_stock and self._may_run(pair)]
        else:
            running = []
        self.flavors = self._likeliest_flavors(manifest, running or for_arch)

        pairs = tuple(pair for pair in for_arch if pair.flavor in self.flavors)
        self.manifest = manifest.model_copy(update={"pairs": pairs})
        self.built_pairs = built_pairs(self.manifest)
        self.images = [
            image
            for image in manifest.images
            if not self.is_stock
            and self._may_run(image)
            and image.flavor in self.flavors
            and facts.arch in ("", image.arch)
        ]
        entries: list[Image | Pair] = [*self.images, *stock_for_kernel]
        self.os_versions = sorted({entry.os_version for entry in entries}, key=os_order)
        if manifest.fallbacks and self.is_adopted and self.picks_at_boot and not self.fallbacks:
            own = [built for built in self.built_pairs if built.pair.os_version in self.os_versions]
            gpus = self.request.all_gpus
            self.fallbacks = fallback_match.picked_at_boot(manifest, facts, own, gpus)

    @property
    def os_version(self) -> str | None:
        """The node's OS version, if the node is adopted and there is no doubt which it is."""
        if not self.is_adopted:
            return None
        if self.is_stock and self.facts.release and self.os_version_caveats():
            return None
        if self.facts.os_version:
            return self.facts.os_version
        return self.os_versions[0] if len(self.os_versions) == 1 else None

    @property
    def drivers(self) -> list[str]:
        """The driver that the pool asks for, and then the loaded one if that is another."""
        if self.manifest.vendor != NVIDIA:
            return [IN_TREE] if self.is_adopted and self.has_gpu else []
        requested = self.facts.requested_driver
        loaded = self.facts.loaded_driver
        if requested and loaded and not starts_with(loaded, without_revision(requested)):
            return [requested, loaded]
        if requested and "." in requested:
            return [requested]
        # At most a branch is asked for, so the loaded version is the more exact.
        driver = loaded or requested
        return [driver] if driver else []

    @property
    def picks_at_boot(self) -> bool:
        """Whether the node picks its own driver. `pools` names one for every other node."""
        if self.manifest.vendor != NVIDIA:
            return False
        has_autodriver = any(AUTODRIVER in names_in(flavor) for flavor in self.flavors)
        can_pick = not self.is_stock and (self.facts.is_from_pools or has_autodriver)
        return can_pick and not self.facts.requested_driver and not self.facts.asked_fallback

    @property
    def has_secure_boot(self) -> bool:
        return (
            self.is_adopted
            and bool(self.images)
            and all(image.certificate for image in self.images)
        )

    def images_of(self, os_version: str) -> list[Image]:
        """Return the images that the node may get on another OS version."""
        if self.vendor_fault():
            return []
        return images_of(built for built in self.built_pairs if built.pair.os_version == os_version)

    def has_driver(self, built: BuiltPair, driver: str) -> bool:
        """Whether the pair has the driver that one of the node's labels names.

        The operator starts a tag with a pool's full version, so that means revision 1 unless it
        names another.
        """
        requested = self.facts.requested
        if driver == requested.version and "." in driver and requested.has_revision:
            return built.driver_version == driver
        return built.has_driver(driver)

    def foreign_reason(self) -> str:
        """Say what a node that is not adopted runs."""
        system = self.facts.image_name or self.facts.system or "another system"
        return f"it runs {system}, with no label of an image of this manifest"

    def vendor_fault(self) -> NodeFinding | None:
        """Return a finding if its GPUs are not of the manifest's vendor."""
        if self.vendor == self.manifest.vendor:
            return None
        its_gpu = f"its GPU is {TITLES[self.vendor]}'s"
        if self.is_adopted:
            reason = f"{its_gpu}, and it runs an image for {TITLES[self.manifest.vendor]}'s"
            return NodeFinding("impossible", (reason,))
        reason = f"{its_gpu}, and no manifest is for that vendor; pass its store as --manifest too"
        return NodeFinding("unknown", (reason,))

    def missing_fallback(self) -> NodeFinding | None:
        """Return a finding if it is to compile its driver, with no installer of the manifest."""
        asked = self.facts.asked_fallback
        # On a foreign node, somebody else's object may well name a copy of NVIDIA's own image.
        if not asked or self.fallbacks or (asked.is_doubtful and not self.is_adopted):
            return None
        for old in self.whole_manifest.pruned_fallbacks:
            if old.installer_version == asked.version:
                reason = f"its fallback installer was withdrawn and pruned: {old.withdrawal.reason}"
                return NodeFinding("withdrawn", (reason,))
        reason = "its NVIDIADriver is not precompiled, and names no fallback installer here"
        return NodeFinding("unknown", (reason,))

    def other_loaded_driver(self) -> str | None:
        """Say so if the loaded driver is not that of its fallback installer."""
        loaded = self.facts.loaded_driver
        if not loaded or any(each.driver == loaded for each in self.fallbacks):
            return None
        return f"{loaded} is loaded, and the pool asks for {self.fallbacks[-1].version}"

    def os_version_caveats(self) -> list[str]:
        """Say how the OS version was inferred, if the node does not state it."""
        if self.facts.os_version or not self.is_adopted:
            return []
        versions = " or ".join(self.os_versions)
        if self.is_stock and self.facts.release:
            if any(is_its_release(version, self.facts) for version in self.os_versions):
                return []
            return [f"the manifest lacks {self.facts.release}, which has the kernel of {versions}"]
        return [f"no label gives its OS version, and by its kernel that is {versions}"]

    def doubt(self) -> NodeFinding | None:
        """Return a finding if the labels point to an image or kernel that the manifest lacks."""
        facts = self.facts
        images = self.images
        if self.is_stock:
            return None if self.os_versions or self.fallbacks else self._missing_installer_finding()
        if not images and not facts.os_version:
            reason = f"no label gives its OS version, and no image has its kernel {facts.kernel}"
            return NodeFinding("unknown", (reason.strip(),))
        if not images:
            version = str(facts.os_version)
            ids = {
                image_id(self.manifest.name, flavor, facts.arch, version) for flavor in self.flavors
            }
            if any(entry.id in ids for entry in self.manifest.pruned):
                return NodeFinding("withdrawn", (f"OS version {version} was pruned",))
            reason = f"the manifest has no image of OS version {version}"
            built_for = {each.arch for each in self.manifest.images if each.os_version == version}
            if built_for and facts.arch not in ("", *built_for):
                reason += f" for {facts.arch}"
            return NodeFinding("unknown", (reason,))
        if facts.kernel and all(image.kernel.lower() != facts.kernel for image in images):
            reason = f"it runs kernel {facts.kernel}, and {images[0].id} has {images[0].kernel}"
            return NodeFinding("unknown", (reason,))
        return None

    def artifacts(self) -> tuple[Sequence[Image | Installer], str | None]:
        """Return the images and installers that the node may be running.

        The second value says why it may also run something that the manifest lacks, or is None.
        """
        if not self.is_adopted:
            return (), self.foreign_reason()
        if doubt := self.doubt():
            return (), doubt.reasons[0]
        if not self.has_gpu:
            return self.images, None
        if self.fallbacks:
            gap = self.other_loaded_driver() or self._unconfirmed_driver()
            return [*self.images, *self.fallbacks], gap
        if fault := self.missing_fallback():
            return self.images, fault.reasons[0]
        candidates = [
            built for built in self.built_pairs if built.pair.os_version in self.os_versions
        ]
        if not self.drivers:
            fitting = (
                built for built in candidates if not gpu_obstacle(built, self.request.all_gpus)
            )
            if installers := installers_of(fitting):
                # Only its user data says whether it is pinned to a driver that it must compile.
                fallbacks = fallback_match.for_its_system(self.manifest, self.facts)
                return [*self.images, *installers, *(fallbacks if self.picks_at_boot else ())], None
            return self.images, "no label names its driver, and none of the manifest fits it"
        matches = {
            name: [built for built in candidates if self.has_driver(built, name)]
            for name in self.drivers
        }
        chosen = (built for with_driver in matches.values() for built in with_driver)
        absent = next((name for name, with_driver in matches.items() if not with_driver), None)
        gap = f"its driver {absent} is not from the manifest" if absent else None
        return [*self.images, *installers_of(chosen)], gap or self._other_installer()

    def _other_installer(self) -> str | None:
        """Say why the node may run another installer than the one that its driver names."""
        fault = self.facts.requested.fault
        return fault[1] if fault else self._unconfirmed_driver()

    def _unconfirmed_driver(self) -> str | None:
        """Say why the node may not run the driver that its pool is taken to ask for."""
        if not self.facts.requested.has_revision and not self.facts.loaded_driver:
            return STALE_LABEL
        return self.facts.unfinished_change

    def _missing_installer_finding(self) -> NodeFinding:
        facts = self.facts
        if not facts.kernel:
            return NodeFinding("unknown", ("it does not tell its kernel",))
        reason = (
            f"no installer is for its kernel: the operator asks for {requested_tag(facts)}. Build "
            f"and publish {facts.release or 'an OS version with that kernel'}"
        )
        return NodeFinding("impossible", (reason,))

    def _may_run(self, entry: Pair | Image) -> bool:
        """Whether the node may be on the entry's OS version.

        Without Node Feature Discovery, only the kernel that the kubelet reports hints at it.
        """
        if self.facts.os_version:
            return entry.os_version == self.facts.os_version
        return entry.kernel.lower() == self.facts.kernel

    def _suits_kubelet(self, image: Image) -> bool:
        """Whether an image goes with the node's kubelet, as far as that is known."""
        kubelet = self.facts.kubelet_minor
        if not kubelet:
            return True
        if self.is_adopted:
            return minor_in(image.components.get("kubelet")) in (None, kubelet)
        return self.request.hardware.kubernetes.judge(image, kubelet).answer != "no"

    def _likeliest_flavors(self, manifest: Manifest, pairs: Sequence[Pair]) -> list[str]:
        """Return the pairs' flavors that best match the node's cloud, manager and kubelet."""
        facts = self.facts
        flavors = {pair.flavor for pair in pairs}
        unsuited = {image.id for image in manifest.images if not self._suits_kubelet(image)}
        suited = {pair.flavor for pair in pairs if pair.image not in unsuited}
        clouds = [facts.cloud] if facts.cloud else [each.cloud for each in self.request.machines]
        signs = {*facts.features, *clouds}
        picks = facts.is_from_pools and not facts.requested_driver

        def score(flavor: str) -> tuple[int, bool, bool]:
            features = set(names_in(flavor))
            # A stock node on a cloud has the cloud kernel.
            matches = len((signs | {"cloud"}) & features)
            return matches, flavor in suited, (AUTODRIVER in features) == picks

        best = max(map(score, flavors), default=None)
        return [flavor for flavor in sorted(flavors) if score(flavor) == best]


# The groups of one pool, each with what it may be running.
Members = Sequence[tuple[AlikeNodes, NodeMatch]]
