"""What can stop a node's jobs although its pair fits. Each function adds that to a finding."""

from pipeline.audit.finding import NodeFinding
from pipeline.audit.node_match import NodeMatch
from pipeline.formats.vendors import TITLES
from pipeline.project.features.model import names_in
from pipeline.resolve.caveats import (
    boot_caveat,
    driver_root_caveat,
    efa_caveat,
    fault_caveats,
    has_efa,
)
from pipeline.resolve.fit import AUTODRIVER, toolkit_problem
from pipeline.resolve.known_bad import FaultContext, faults_of


def with_upgrade_hazards(finding: NodeFinding, node: NodeMatch) -> NodeFinding:
    """Add what would stop, after an upgrade, the jobs of a node that works today."""
    built = finding.built_pair
    if not built:
        return finding
    machines = node.request.machines
    finding = finding.with_warnings(*fault_caveats(built, node.request))
    if problem := toolkit_problem(built):
        finding = finding.with_reasons(problem, at_best="impossible")
    if any(boot_caveat(built, machine) for machine in machines) and not node.has_secure_boot:
        finding = finding.at_best("unknown")
    if node.facts.hardware.uses_efa and (loss := efa_caveat(built, "it uses")):
        is_known = has_efa(built) is not None
        finding = finding.with_reasons(loss, at_best="impossible" if is_known else "unknown")
    for machine in machines:
        if machine.has_efa and (loss := efa_caveat(built, f"{machine.name} has")):
            finding = finding.with_warnings(loss)
    return finding


def with_driver_root(finding: NodeFinding, node: NodeMatch, current: NodeFinding) -> NodeFinding:
    """Warn if the GPU Operator's validator may refuse the installer's driver root.

    `current` is the finding for the node as it runs now.
    """
    built = finding.built_pair
    if not built or built.is_in_tree or AUTODRIVER in names_in(built.pair.flavor):
        return finding
    caveat = driver_root_caveat(built)
    if not caveat:
        return finding
    finding = finding.with_warnings(caveat)
    if node.facts.is_under_operator and not _works_with_unchecked_root(node, current):
        return finding.at_best("unknown")
    return finding


def with_second_vendor(finding: NodeFinding, node: NodeMatch) -> NodeFinding:
    """An image is for one vendor, so nothing is known of GPUs that a node offers beside those."""
    others = node.facts.hardware.other_gpus
    for vendor in others.offered if others else ():
        if vendor != node.vendor:
            reason = f"it also offers GPUs of {TITLES[vendor]}'s, which no image here is for"
            finding = finding.with_reasons(reason, at_best="unknown")
    return finding


def with_loaded_faults(finding: NodeFinding, node: NodeMatch) -> NodeFinding:
    """Add the known faults of the loaded driver, if that is not the driver of the finding's pair.

    The table of known faults also holds for a driver that came from elsewhere.
    """
    loaded = node.facts.loaded_driver
    if not loaded or (finding.built_pair and finding.built_pair.pair.driver == loaded):
        return finding
    request = node.request
    context = FaultContext(
        gpus=request.all_gpus,
        machines=request.machines,
        mig=request.mig,
        kernel=node.facts.kernel or None,
        module_type=None,
    )
    faults = faults_of(loaded, context, request.hardware)
    if not faults:
        return finding
    reasons = [f"the loaded driver {loaded} {fault}" for fault in faults]
    return finding.with_reasons(*reasons, at_best="untested")


def _works_with_unchecked_root(node: NodeMatch, current: NodeFinding) -> bool:
    """Whether the node already offers GPUs with an unchecked driver root.

    It can, for example, if the validator's check is turned off.
    """
    # With a second driver, the GPUs on offer are those of the one that is about to go.
    runs_its_installer = node.is_adopted and node.facts.requested_driver and len(node.drivers) == 1
    is_unchecked = current.built_pair and driver_root_caveat(current.built_pair)
    return bool(runs_its_installer and is_unchecked and node.facts.offers_gpu)
