"""Judges a node that runs a fallback installer: as it runs now, or on another OS version."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pipeline.audit.finding import NodeFinding, worst
from pipeline.audit.node_match import NodeMatch
from pipeline.audit.stock_nodes import NO_VERSION_LABEL, is_its_release
from pipeline.formats.built_pairs import built_pairs
from pipeline.formats.manifest import Channel, Fallback, Pair
from pipeline.formats.naming import kernel_label
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.caveats import fault_caveats, gate_caveat
from pipeline.resolve.fallback import fallback_view_of_node
from pipeline.resolve.fit import module_type_for


def audit_fallback(node: NodeMatch) -> NodeFinding:
    """Return a finding for the node as it runs now, which is `untested` at best."""
    finding = worst(_audit_running(node, fallback) for fallback in node.fallbacks)
    if node.is_adopted and (doubt := node.doubt()):
        finding = finding.with_reasons(*doubt.reasons, at_best=doubt.status)
    if other := node.other_loaded_driver():
        finding = finding.with_reasons(other, at_best="unknown")
    return finding


def audit_upgraded_fallback(node: NodeMatch, os_version: str, channel: Channel) -> NodeFinding:
    """Return a finding for the node on another OS version, with the driver that it has now."""
    cells = [pair for pair in node.manifest.pairs if pair.os_version == os_version]
    if not cells:
        return NodeFinding("unknown", (f"the manifest has no {os_version} in its flavor",))
    return worst(
        _audit_upgraded(node, fallback, pairs, channel)
        for fallback in node.fallbacks
        for pairs in _by_place(cells)
    )


def _audit_running(node: NodeMatch, fallback: Fallback) -> NodeFinding:
    facts = node.facts
    cells = [pair for pair in node.manifest.pairs if pair.kernel.lower() == facts.kernel]
    cells = [pair for pair in cells if node.is_stock or pair.os_version in node.os_versions]
    # Several releases of Garden Linux may have one kernel.
    cells = [pair for pair in cells if is_its_release(pair.os_version, facts)] or cells
    finding = worst(
        _judge(node, fallback, facts.kernel, pairs, "compiles")
        for pairs in _by_place(cells) or [[]]
    )
    if fault := _label_fault(node, fallback):
        finding = finding.with_reasons(fault, at_best="impossible")
    if cells or not node.is_stock:
        return finding
    if reason := _pruned_withdrawal(node, fallback):
        return finding.with_reasons(f"it is withdrawn: {reason}", at_best="withdrawn")
    return finding.with_reasons("`gpubake update --nodes FILE` adds that kernel as a row")


def _audit_upgraded(
    node: NodeMatch, fallback: Fallback, pairs: Sequence[Pair], channel: Channel
) -> NodeFinding:
    manifest = node.whole_manifest
    place = f"{pairs[0].flavor} {pairs[0].os_version}"
    if manifest.images and not any(pair.image for pair in pairs):
        return NodeFinding("impossible", (f"{place} has no image",))
    families = [built.os_tag for built in node.built_pairs if built.pair in pairs]
    family = next(filter(None, (*families, *(pair.os_tag for pair in pairs))), fallback.os_tag)
    wanted = (fallback.version, fallback.arch, family)
    there = [
        each for each in manifest.fallbacks if (each.version, each.arch, each.os_tag) == wanted
    ]
    if not there:
        reason = f"{place} is of {family}, which has no fallback installer of {fallback.version}"
        return NodeFinding("impossible", (reason,))
    finding = _judge(node, there[0], pairs[0].kernel, pairs, "would compile")
    built = finding.built_pair
    if built and not built.pair.withdrawal and not built.is_in(channel):
        reason = f"{place} or its driver is only in the {built.pair.channel} channel"
        return finding.with_reasons(reason, at_best="impossible")
    return finding


def _judge(
    node: NodeMatch, fallback: Fallback, kernel: str, cells: Sequence[Pair], verb: str
) -> NodeFinding:
    """`cells` are the real pairs of one OS version and flavor that has the kernel, if any has."""
    reason = (
        f"it {verb} its driver for kernel {kernel or 'unknown'} with the {fallback}, and no test "
        "has run those modules"
    )
    finding = NodeFinding("untested", (reason,))
    if caveat := gate_caveat(node.whole_manifest):
        finding = finding.with_reasons(caveat)
    request = node.request
    view = fallback_view_of_node(node.whole_manifest, fallback, kernel, cells)
    view = with_branch_facts(view, request.hardware)
    (pair,) = view.pairs
    if pair.status != "built":
        return finding.with_reasons(str(pair.reason), at_best="unknown")
    if pair.withdrawal:
        finding = finding.with_reasons(
            f"it is withdrawn: {pair.withdrawal.reason}", at_best="withdrawn"
        )
    (built,) = built_pairs(view)
    finding = replace(
        finding, built_pair=built, module_type=module_type_for(built, request.all_gpus)
    )
    driver = f"driver {fallback.version}"
    if not request.all_gpus:
        return finding.with_reasons("no label says which GPU it has", at_best="unknown")
    if obstacle := request.driver_obstacle(built) or request.known_failure(built):
        return finding.with_reasons(f"{driver} {obstacle}", at_best="impossible")
    if doubt := request.doubt(built):
        return finding.with_reasons(f"{driver} {doubt}", at_best="unknown")
    return finding.with_warnings(*fault_caveats(built, request))


def _by_place(cells: Sequence[Pair]) -> list[list[Pair]]:
    """Group pairs by OS version and flavor. Where a node may be on several, the worst counts."""
    groups = defaultdict(list)
    for pair in cells:
        groups[pair.os_version, pair.flavor].append(pair)
    return list(groups.values())


def _label_fault(node: NodeMatch, fallback: Fallback) -> str | None:
    """Say why the node's labels would not lead the operator to this installer, if so."""
    facts = node.facts
    if not facts.asked_fallback or not facts.os_id_label:
        return None
    if not facts.version_id_label:
        return NO_VERSION_LABEL
    os_tag = facts.os_id_label + facts.version_id_label
    if os_tag != fallback.os_tag:
        asked = f"{fallback.operator_version}-{os_tag}"
        return f"by its labels the operator asks for {asked}, not {fallback.tag}"
    return None


def _pruned_withdrawal(node: NodeMatch, fallback: Fallback) -> str | None:
    """Return why its kernel was withdrawn before `prune`. Only an installer's tag still has it."""
    ending = f"-{kernel_label(node.facts.kernel)}-{fallback.os_tag}"
    reasons = (
        old.withdrawal.reason
        for old in node.whole_manifest.pruned_pairs
        if old.installer.lower().endswith(ending)
        and (old.installer_version == fallback.version or "os" in old.withdrawal.covers)
    )
    return next(reasons, None)
