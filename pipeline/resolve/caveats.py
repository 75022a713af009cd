"""The warnings that go with a pair that fits a node."""

from collections.abc import Iterable, Iterator
from datetime import date

from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.hardware import fabric_gap
from pipeline.formats.kubernetes import replaces_containerd
from pipeline.formats.manifest import Evidence, Manifest
from pipeline.node.driver.fit import EXTRA_GPUS
from pipeline.node.gpus import ModuleType
from pipeline.project.features.model import names_in
from pipeline.resolve.evidence import PairEvidence, has_checked_driver_root
from pipeline.resolve.fit import has_capability, names_of, toolkit_problem, unlisted_gpus
from pipeline.resolve.grace import grace_caveats
from pipeline.resolve.hardware import Machine
from pipeline.resolve.request import NodeRequirements


def caveats_of(
    built: BuiltPair, module_type: ModuleType, request: NodeRequirements, today: date
) -> Iterator[str]:
    """Yield every warning about running this pair, with these modules, on the node."""
    evidence = PairEvidence.of(built, module_type, request.hardware)
    yield from _fallback_caveats(built)
    yield from _age_caveats(built, today)
    if problem := toolkit_problem(built):
        yield problem
    yield from fault_caveats(built, request)
    yield from failure_caveats(built, evidence.failures())
    if not built.is_fallback:
        yield from cluster_caveats(built)
    yield from _kubernetes_caveats(built, request)
    yield from grace_caveats(
        built, request.all_gpus, has_mig=request.has_mig, under_operator=request.under_operator
    )
    # Under the operator, `pools` writes the setting itself.
    if (unlisted := unlisted_gpus(built, request.all_gpus)) and not request.under_operator:
        setting = ",".join(f"{gpu.pci_id}={module_type}" for gpu in unlisted)
        yield (
            f"the driver runs {names_of(unlisted)}, but installer {built.installer.version} was "
            f"built without knowing that: start it with {EXTRA_GPUS}={setting}"
        )
    for gpu in () if built.is_fallback else request.all_gpus:
        where = f"{gpu.architecture.name} GPUs" if gpu.architecture else names_of([gpu])
        if not (run := evidence.pass_on(gpu)):
            modules = "" if built.is_in_tree else f" with the {module_type} modules"
            yield f"{built} has never passed on {where}{modules}"
        elif run.checks_left_out:
            left_out = ", ".join(run.checks_left_out)
            yield f"{built} has passed on {where} only on a node in use, without {left_out}"
    for machine in request.machines:
        yield from _machine_caveats(built, machine, request, evidence)
    hgx = [gpu for gpu in request.gpus if gpu.is_hgx]
    if hgx and not request.machines and not built.is_in_tree and not built.installer.fabric:
        yield (
            f"a machine with eight of {names_of(hgx)} has NVSwitches, and the installer has no "
            "fabric manager for them; name the instance type to have that checked"
        )


def fault_caveats(built: BuiltPair, request: NodeRequirements) -> list[str]:
    """Return a warning for each known fault of the driver that may affect the node."""
    return [f"driver {built.installer.driver} {fault}" for fault in request.faults(built)]


def failure_caveats(built: BuiltPair, failures: Iterable[Evidence]) -> Iterator[str]:
    """Yield a warning for each of the failed runs."""
    for run in failures:
        where = f" on {run.instance_type}" if run.instance_type else ""
        yield f"{built} failed its {run.level} test{where}: {run.reason or 'no reason given'}"


def cluster_caveats(built: BuiltPair) -> Iterator[str]:
    """Warn of an image with a kubelet that has not been seen to join a cluster."""
    if failure := built.cluster_failure:
        yield from failure_caveats(built, [failure])
    elif built.cluster_result in ("untested", "not-run"):
        yield (
            f"{built} has not been seen to join a cluster; `gpubake smoke --on cluster` tests an "
            "image that joins by kubeadm or EKS"
        )


def _kubernetes_caveats(built: BuiltPair, request: NodeRequirements) -> Iterator[str]:
    """Warn if it is unknown, or only inferred, that the image serves the cluster's version."""
    # kOps installs a containerd and a kubelet that suit the cluster.
    if not request.kubernetes or replaces_containerd(built.pair.flavor):
        return
    judgement = request.hardware.kubernetes.judge(built.image, request.kubernetes)
    if judgement.answer == "unknown":
        subject = built.image.id if built.image else f"stock {built.pair.os_version}"
        question = f"whether {subject} serves Kubernetes {request.kubernetes}"
        yield f"{question} is unknown: {judgement.reason}"
    elif judgement.caveat:
        yield judgement.caveat


def driver_root_caveat(built: BuiltPair) -> str | None:
    """Warn if the GPU Operator's validator may refuse the installer's driver root."""
    if built.is_fallback or has_checked_driver_root(built):
        return None
    return (
        f"{built} has not passed today's smoke test. Earlier installers lack /sys in their driver "
        "root, and the GPU Operator's validator then lets no node offer a GPU. Run `gpubake "
        "smoke`; if the installer is published already, first raise the driver's `revision` and "
        "build it"
    )


def gate_caveat(manifest: Manifest) -> str | None:
    """Warn whoever may run a fallback installer that the store's gate does not vouch for it.

    The manifest does not say which of them have met the gate, so this holds for all.
    """
    if not manifest.gate or not manifest.fallbacks:
        return None
    return (
        "despite the store's gate, `supported` can offer a fallback installer that no scan has "
        "seen, or that would not pass. Check it with `gpubake scan --manifest STORE`"
    )


def has_efa(built: BuiltPair) -> bool | None:
    """Whether the kernel has the module for AWS's Elastic Fabric Adapter. None if unknown."""
    if has_capability(built, "efa"):
        return True
    if built.os_tag.startswith("debian"):
        # Debian builds the module for no kernel flavor. The feature `efa` adds it.
        return False
    return None


def efa_caveat(built: BuiltPair, subject: str) -> str | None:
    """Warn if the kernel may lack EFA. `subject` starts the sentence, as in "it uses"."""
    kernel = built.pair.kernel or f"of {built.pair.os_version}"
    has_module = has_efa(built)
    if has_module is None:
        return f"{subject} EFA, and whether kernel {kernel} has the efa module is unknown"
    if not has_module:
        return f"{subject} EFA, and kernel {kernel} has no efa module: jobs across nodes lose EFA"
    return None


def boot_caveat(built: BuiltPair, machine: Machine) -> str | None:
    """Warn if the image needs UEFI and no table says whether the machine has it."""
    if built.image and built.image.certificate and machine.is_bios_only is None:
        return (
            f"a Secure Boot image needs UEFI, and whether {machine.name} has it is unknown; set "
            "`bios_only` in `extra_machines`"
        )
    return None


def _fallback_caveats(built: BuiltPair) -> Iterator[str]:
    if not built.is_fallback:
        return
    yield (
        f"its nodes compile their driver with the fallback installer {built.installer.tag}. No "
        "test has run those modules, and a kernel that they do not compile for leaves a node "
        "without GPUs"
    )
    if built.installer.signed_by:
        yield "under Secure Boot, the fallback installer needs the key and certificate of its image"


def _age_caveats(built: BuiltPair, today: date) -> Iterator[str]:
    """Warn of a pair that is withdrawn, or whose image or driver branch has run out."""
    driver = built.driver
    image = built.image
    if withdrawal := built.pair.withdrawal:
        successor = f"; its successor is {withdrawal.successor}" if withdrawal.successor else ""
        yield f"{built} is withdrawn: {withdrawal.reason}{successor}"
    if image and image.expires and image.expires <= today:
        yield f"image {image.id} expired on {image.expires}"
    if built.is_in_tree:
        return
    if not driver.end_of_life:
        yield f"the end of life of driver branch {driver.branch} is unknown; see `extra_branches`"
    elif driver.end_of_life <= today:
        yield f"driver branch {driver.branch} reached its end of life on {driver.end_of_life}"


def _machine_caveats(
    built: BuiltPair, machine: Machine, request: NodeRequirements, evidence: PairEvidence
) -> Iterator[str]:
    if machine.cloud and (image := built.image):
        if machine.cloud not in names_in(image.flavor):
            yield f"{image.id} is not built for {machine.cloud}"
    elif machine.cloud and not request.is_native(built.pair):
        yield f"{built} is for the metal kernel, which {machine.name} is unlikely to run"
    if caveat := boot_caveat(built, machine):
        yield caveat
    if machine.has_efa and (caveat := efa_caveat(built, f"{machine.name} has")):
        yield caveat
    if built.is_in_tree:
        return
    if gap := fabric_gap(machine.fabric, built.installer.fabric):
        yield (
            f"whether {machine.name} has NVSwitches is unknown, and the installer has {gap}: "
            "with them, CUDA fails with error 802. Set `nvswitch` on the pool or in "
            "`extra_machines`"
        )
    elif machine.may_have_nvswitch and not evidence.pass_on_fabric(machine):
        if machine.has_nvswitch:
            yield f"{built} has never passed on NVSwitches like those of {machine.name}"
        else:
            yield f"{built} has never passed on NVSwitches like those that {machine.name} may have"
