"""Judges one kind of node against a manifest: as it runs now, or on another OS version."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from pipeline.audit.fallback_judge import audit_fallback, audit_upgraded_fallback
from pipeline.audit.finding import NodeFinding, Status, worst
from pipeline.audit.hazards import (
    with_driver_root,
    with_loaded_faults,
    with_second_vendor,
    with_upgrade_hazards,
)
from pipeline.audit.node_match import NodeMatch
from pipeline.audit.offered_gpus import with_offer
from pipeline.audit.requested_driver import LIST_THE_DRIVERS, STALE_LABEL, without_revision
from pipeline.audit.stock_nodes import label_fault
from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.manifest import Channel
from pipeline.formats.vendors import NVIDIA, TITLES
from pipeline.formats.versions import branch_of, numbers_of, starts_with
from pipeline.pools.labels import GPU
from pipeline.resolve.assessment import EvidenceGrade, assess, describe_failure
from pipeline.resolve.fit import toolkit_problem, unlisted_gpus
from pipeline.resolve.no_match import explain_no_match
from pipeline.resolve.request import NodeRequirements
from pipeline.resolve.resolver import fitting_pairs, resolution_of

_UNKNOWN_NEXT_DRIVER = f"its labels do not show which driver it will keep; {LIST_THE_DRIVERS}"


class NodeAuditor:
    """Audits one kind of node. Where its labels allow several pairs, the worst one counts."""

    def __init__(self, node: NodeMatch, channel: Channel, today: date) -> None:
        self._node = node
        self._today = today
        self._facts = node.facts
        self._manifest = node.manifest
        self._request = replace(node.request, channel=channel)

    def as_it_runs(self) -> NodeFinding:
        """Audit the node with the image and the driver that it has now."""
        if fault := self._node.vendor_fault():
            return fault
        if self._node.fallbacks:
            return self._audit_fallback()
        current = self._audit_running()
        finding = with_loaded_faults(self._with_driver_source(current), self._node)
        if self._node.is_adopted and (change := self._facts.unfinished_change):
            finding = finding.with_warnings(change).at_best("untested")
        finding = with_offer(finding, self._facts.offer, self._gpu_count)
        finding = with_second_vendor(self._with_missing_fallback(finding), self._node)
        return with_driver_root(finding, self._node, current)

    def after_upgrade(self, os_version: str) -> NodeFinding:
        """Audit the node as it would be on another OS version."""
        if fault := self._node.vendor_fault():
            return fault
        if self._node.fallbacks and not self._node.picks_at_boot:
            finding = audit_upgraded_fallback(self._node, os_version, self._request.channel)
            if self._facts.requested.is_doubtful:
                finding = finding.with_reasons(_UNKNOWN_NEXT_DRIVER, at_best="unknown")
            return with_upgrade_hazards(with_second_vendor(finding, self._node), self._node)
        finding = self._audit_upgraded(os_version)
        if not self._node.has_gpu:
            return finding
        finding = with_driver_root(finding, self._node, self._audit_running())
        finding = self._with_missing_fallback(self._with_driver_source(finding))
        if self._node.is_adopted and not self._is_next_driver_known():
            finding = finding.with_reasons(_UNKNOWN_NEXT_DRIVER, at_best="unknown")
        return with_upgrade_hazards(with_second_vendor(finding, self._node), self._node)

    @property
    def _gpu_count(self) -> int:
        return max((machine.gpu_count for machine in self._request.machines), default=0)

    def _audit_fallback(self) -> NodeFinding:
        finding = with_loaded_faults(audit_fallback(self._node), self._node)
        if change := self._facts.unfinished_change:
            finding = finding.with_warnings(change)
        finding = with_offer(finding, self._facts.offer, self._gpu_count)
        return with_second_vendor(finding, self._node)

    def _with_missing_fallback(self, finding: NodeFinding) -> NodeFinding:
        """No pair's tests count for a node that is to compile its driver."""
        fault = self._node.missing_fallback()
        return finding.with_reasons(*fault.reasons, at_best=fault.status) if fault else finding

    def _with_driver_source(self, finding: NodeFinding) -> NodeFinding:
        """Add what is wrong with the node's NVIDIADriver, or not known about it."""
        requested = self._facts.requested
        if requested.fault:
            status, reason = requested.fault
            return finding.with_reasons(reason, at_best=status)
        if requested.has_revision:
            return finding
        if not self._facts.loaded_driver:
            return finding.with_reasons(STALE_LABEL, at_best="untested")
        if self._may_be_any_revision():
            reason = f"it may have any revision of {requested.version}; {LIST_THE_DRIVERS}"
            return finding.with_reasons(reason)
        return finding

    def _is_next_driver_known(self) -> bool:
        return not (self._facts.requested.is_doubtful or self._may_be_any_revision())

    def _may_be_any_revision(self) -> bool:
        """Whether the manifest has several revisions of the driver, and nothing says which runs."""
        requested = self._facts.requested
        revisions = {
            installer.revision
            for installer in self._manifest.installers
            if installer.driver == requested.version and self._facts.arch in ("", installer.arch)
        }
        return not requested.has_revision and len(revisions) > 1

    def _audit_running(self) -> NodeFinding:
        node = self._node
        facts = self._facts
        if not node.is_adopted:
            return self._audit_foreign(None)
        if doubt := node.doubt():
            return doubt
        finding = worst(
            self._audit_os_version(version, node.drivers, is_running=True)
            for version in node.os_versions
        )
        finding = finding.with_reasons(*node.os_version_caveats())
        if len(node.drivers) > 1:
            finding = finding.with_reasons(
                f"{facts.loaded_driver} is loaded, and the pool asks for {facts.requested_driver}"
            )
        built = finding.built_pair
        if built and (fault := label_fault(built, facts)):
            finding = finding.with_reasons(fault, at_best="impossible")
        if built and not built.pair.withdrawal and not built.is_in(self._request.channel):
            return finding.with_reasons(f"{built} is only in the {built.pair.channel} channel")
        return finding

    def _audit_upgraded(self, os_version: str) -> NodeFinding:
        """Audit the pair that the node would get on another OS version.

        An NVIDIADriver object spans OS versions, so a node keeps its driver unless it picks its
        own.
        """
        node = self._node
        if not node.is_adopted:
            return self._audit_foreign(os_version)
        if node.has_gpu and node.picks_at_boot:
            finding = self._audit_os_version(os_version, (), is_running=False)
            finding = finding.with_reasons(
                "it picks its driver anew, unless its user data pins one"
            )
            return self._with_cuda_loss(finding, "impossible")
        return self._audit_os_version(os_version, node.drivers[:1], is_running=False)

    def _audit_foreign(self, os_version: str | None) -> NodeFinding:
        """Audit what the manifest offers to a node that runs something else."""
        request = replace(self._request, os_version=os_version, driver=self._facts.requested_driver)
        finding = self._audit_best_offer(request)
        finding = replace(finding, reasons=(self._node.foreign_reason(), *finding.reasons))
        return self._with_cuda_loss(finding, "impossible" if os_version else "untested")

    def _with_cuda_loss(self, finding: NodeFinding, at_best: Status) -> NodeFinding:
        """Lower the status if the pair on offer has an older driver branch than the loaded one."""
        loaded = self._facts.loaded_driver
        if not loaded or not finding.built_pair:
            return finding
        offered = finding.built_pair.driver
        if numbers_of(branch_of(loaded)) <= numbers_of(offered.branch):
            return finding
        loss = f"{loaded} is loaded, and jobs may need more CUDA than {offered.version} has"
        return finding.with_reasons(loss, at_best=at_best)

    def _audit_best_offer(self, request: NodeRequirements) -> NodeFinding:
        """Audit the pair that `resolve` would choose, or say why there is none."""
        if not self._manifest.pairs:
            return NodeFinding("impossible", (f"the manifest has no {self._facts.arch} image",))
        if not request.all_gpus:
            return NodeFinding("unknown", (self._why_gpu_is_unknown(),))
        if fitting := fitting_pairs(self._manifest, request):
            finding = self._audit_pair(fitting[0])
            return replace(finding, reasons=(f"it would get {fitting[0]}", *finding.reasons))
        no_match = explain_no_match(self._manifest, request)
        reasons = (f"{driver} {reason}" for driver, reason in no_match.reasons.items())
        may_fit = any(
            request.accepts(built) and not request.obstacle(built)
            for built in self._node.built_pairs
        )
        return NodeFinding("unknown" if may_fit else "impossible", (*reasons, no_match.hint))

    def _audit_os_version(
        self, os_version: str, drivers: Sequence[str], *, is_running: bool
    ) -> NodeFinding:
        """Audit one OS version, in each flavor that the node may have."""
        flavors = self._node.flavors
        if not flavors:
            return self._audit_best_offer(self._request)
        finding = worst(
            self._audit_image(flavor, os_version, drivers, is_running=is_running)
            for flavor in flavors
        )
        if len(flavors) > 1:
            return finding.with_reasons(f"it may be {' or '.join(flavors)}; --flavor tells which")
        return finding

    def _audit_image(
        self, flavor: str, os_version: str, drivers: Sequence[str], *, is_running: bool
    ) -> NodeFinding:
        """Audit one image, with each driver that the node may have."""
        request = replace(self._request, flavor=flavor, os_version=os_version)
        of_image = [
            built for built in self._node.built_pairs if request.accepts_image_of(built.pair)
        ]
        if self._node.has_gpu and drivers:
            finding = worst(
                self._audit_named_driver(request, of_image, name, is_running=is_running)
                for name in drivers
            )
        elif not of_image:
            finding = NodeFinding("impossible", (f"{flavor} {os_version} has no built pair",))
        elif self._node.has_gpu:
            finding = self._audit_unnamed_driver(request, is_running=is_running)
        elif is_running:
            finding = NodeFinding("no-gpu")
        elif any(built.is_in(request.channel) for built in of_image):
            finding = _audit_boot(of_image)
        else:
            absence = f"{of_image[0].pair.node} is not in the {request.channel} channel"
            finding = NodeFinding("impossible", (absence,))
        withdrawals = [built.pair.withdrawal for built in of_image if built.pair.withdrawal]
        if of_image and len(withdrawals) == len(of_image) and finding.status != "withdrawn":
            reason = f"{of_image[0].pair.node} is withdrawn: {withdrawals[0].reason}"
            return finding.with_reasons(reason, at_best="withdrawn")
        return finding

    def _audit_unnamed_driver(self, request: NodeRequirements, *, is_running: bool) -> NodeFinding:
        """Audit a node whose labels name no driver, by the best one that fits."""
        any_channel = replace(request, channel="deprecated")
        # No pair can be ranked for a GPU that is unknown.
        if is_running and request.all_gpus and not fitting_pairs(self._manifest, request):
            finding = self._audit_best_offer(any_channel)
        else:
            finding = self._audit_best_offer(request)
        if not is_running and self._node.picks_at_boot:
            return finding
        finding = finding.with_reasons("no label names its driver", at_best="untested")
        if is_running and finding.built_pair and finding.status != "withdrawn":
            withdrawn = (
                built
                for built in fitting_pairs(self._manifest, any_channel)
                if built.pair.withdrawal
            )
            return finding.with_reasons(
                *(f"it may still run {built}, which is withdrawn" for built in withdrawn)
            )
        return finding

    def _audit_named_driver(
        self,
        request: NodeRequirements,
        of_image: Sequence[BuiltPair],
        driver: str,
        *,
        is_running: bool,
    ) -> NodeFinding:
        """Audit the pairs of one image that have the driver which a label names."""
        matching = [built for built in of_image if self._node.has_driver(built, driver)]
        if is_running and matching:
            return worst(map(self._audit_pair, matching))
        if offered := [built for built in matching if built.is_in(request.channel)]:
            return worst(map(self._audit_pair, offered))
        if matching:
            built = matching[-1]
            finding = self._audit_pair(built)
            if finding.status != "withdrawn":
                absence = f"{built} is only in the {built.pair.channel} channel"
                finding = finding.with_reasons(absence, at_best="impossible")
        else:
            # A driver that no pool asks for came from elsewhere, and it did load.
            requested = self._facts.requested
            is_asked_for = bool(requested.version and starts_with(driver, requested.version))
            is_foreign = is_running and not (is_asked_for and requested.has_revision)
            finding = NodeFinding("untested" if is_foreign else "impossible")
            finding = finding.with_reasons(self._why_not_built(request, driver))
        without_vm_failures = replace(request, rejects_vm_failure=True)
        if request.all_gpus and (others := fitting_pairs(self._manifest, without_vm_failures)):
            return finding.with_reasons(f"driver {others[0].driver_version} would fit there")
        return finding

    def _why_not_built(self, request: NodeRequirements, driver: str) -> str:
        subject = f"{request.flavor} {request.os_version} with {driver}"
        for pair in filter(request.accepts_image_of, self._manifest.pairs):
            if pair.status != "built" and starts_with(pair.driver, without_revision(driver)):
                verb = "is excluded" if pair.status == "excluded" else "failed to build"
                return f"{subject} {verb}: {pair.reason}"
        return f"the manifest has no {subject}"

    def _audit_pair(self, built: BuiltPair) -> NodeFinding:
        """Turn the assessment of one pair on this node into a finding."""
        if not self._request.all_gpus:
            return _unknown_finding(built, self._why_gpu_is_unknown())
        assessment = assess(built, self._request)
        if assessment.grade == EvidenceGrade.MISFIT:
            return NodeFinding("impossible", (assessment.note,), built)
        if self._request.doubt(built):
            return _unknown_finding(built, assessment.note)
        resolved = resolution_of(built, self._request, self._today)
        finding = NodeFinding("untested", resolved.warnings, built, resolved.module_type)
        if assessment.grade == EvidenceGrade.GPU:
            finding = replace(finding, status="covered").with_reasons(assessment.note)
        if assessment.grade == EvidenceGrade.UNKNOWN or self._may_not_know_gpu(built):
            finding = finding.at_best("unknown")
        if toolkit_problem(built):
            # No label tells which device plugin it runs.
            finding = finding.at_best("untested")
        if built.pair.withdrawal:
            return finding.at_best("withdrawn")
        if assessment.grade == EvidenceGrade.BROKEN:
            return finding.at_best("impossible")
        return finding

    def _may_not_know_gpu(self, built: BuiltPair) -> bool:
        """Whether the installer may refuse a GPU that it does not list.

        It can be told of the GPU, but no label shows whether it is, unless its driver has loaded.
        """
        has_loaded = self._facts.loaded_driver == built.pair.driver
        is_unlisted = bool(unlisted_gpus(built, self._request.all_gpus))
        return is_unlisted and self._node.is_adopted and not has_loaded

    def _why_gpu_is_unknown(self) -> str:
        if (vendor := self._node.vendor) != NVIDIA:
            return f"nothing names its {TITLES[vendor]} GPU; label it {GPU}=VENDOR-DEVICE"
        if self._facts.hardware.is_vgpu:
            return "it has a vGPU, which needs the GRID driver, and gpubake builds none"
        if product := self._facts.hardware.product:
            return f"no table has its GPU, {product}; add it to `extra_gpu_models`"
        return (
            "nothing names its GPU; run GPU feature discovery, or label it nvidia.com/gpu.product"
        )


def _audit_boot(pairs: Sequence[BuiltPair]) -> NodeFinding:
    """Audit a node with no GPU that moves to the image of these pairs.

    A failed test gives only `unknown`, since the fault may be the installer's alone.
    """
    runs = [run for built in pairs for run in built.last_runs() if run.level != "static"]
    if not any(run.result == "passed" for run in runs) and (failure := describe_failure(runs)):
        return NodeFinding("unknown", (f"{pairs[0].pair.node} may not boot: {failure}",))
    return NodeFinding("no-gpu")


def _unknown_finding(built: BuiltPair, reason: str) -> NodeFinding:
    finding = NodeFinding("unknown", (reason,), built)
    if withdrawal := built.pair.withdrawal:
        return finding.with_reasons(
            f"{built} is withdrawn: {withdrawal.reason}", at_best="withdrawn"
        )
    return finding
