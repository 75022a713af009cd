"""Says why no pair fits, driver by driver, and what would."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import date

from pipeline.errors import GpubakeError
from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.catalog import DriverSource
from pipeline.formats.driver_tables import BranchFacts
from pipeline.formats.manifest import CHANNELS, Manifest, Pair
from pipeline.formats.naming import FALLBACK_ONLY
from pipeline.formats.settings.grace import KERNEL_OPTION
from pipeline.formats.user_file.fields import DEFAULT_ARCH
from pipeline.formats.vendors import NVIDIA
from pipeline.formats.versions import branch_of, numbers_of, os_order, starts_with
from pipeline.host import shipped
from pipeline.host.user_files import read_document
from pipeline.node.gpus import MODULE_TYPES, ModuleType
from pipeline.resolve.fit import gpu_doubt, inferred_module_types, module_types_of, names_of
from pipeline.resolve.grace import grace_advice, is_grace
from pipeline.resolve.in_tree import in_tree_advice
from pipeline.resolve.request import NodeRequirements
from pipeline.vendors.nvidia import runfile_layout


class NothingFits(GpubakeError):  # noqa: N818 - it reads as a sentence in `except`
    """No pair fits a node. `reasons` says why, by driver version, and `hint` what to do."""

    def __init__(self, subject: str, reasons: Mapping[str, str], hint: str) -> None:
        lines = "".join(f"\n    {driver} {reason}" for driver, reason in reasons.items())
        super().__init__(f"nothing fits {subject}{lines}", hint)
        self.subject = subject
        self.reasons = dict(reasons)


def explain_no_match(manifest: Manifest, request: NodeRequirements) -> NothingFits:
    """Make the error for a node that no pair fits."""
    pairs = [pair for pair in manifest.pairs if request.accepts_image_of(pair)]
    candidates = [built for built in built_pairs(manifest) if request.accepts_image_of(built.pair)]
    of_arch = [pair for pair in manifest.pairs if request.accepts_architecture(pair.arch)]
    versions = sorted({p.driver for p in of_arch or manifest.pairs}, key=numbers_of, reverse=True)
    reasons = {version: _reason(version, pairs, candidates, request) for version in versions}
    hint = _advice(manifest, candidates, request) if pairs else _image_advice(manifest, request)
    return NothingFits(_subject(request), reasons, hint)


def no_fallback_fits(
    no_pair: NothingFits | None, no_fallback: NothingFits, *, has_any: bool
) -> NothingFits:
    """Make the error for a node that no fallback installer fits, nor a pair if that was asked."""
    reasons = dict(no_pair.reasons) if no_pair else {}
    reasons |= {f"{driver} as a fallback": why for driver, why in no_fallback.reasons.items()}
    hint = (no_pair or no_fallback).hint
    if not has_any:
        build = "For a fallback installer, set `fallback: true` on a driver, and publish that."
        hint = f"{no_pair.hint} {build}" if no_pair else build
    return NothingFits((no_pair or no_fallback).subject, reasons, hint)


def _subject(request: NodeRequirements) -> str:
    """Describe the node and what it asked for, to follow "nothing fits"."""
    machines = [
        machine.name if machine.gpu in request.gpus else f"{machine.name} ({machine.gpu.name})"
        for machine in request.machines
    ]
    text = " and ".join(filter(None, (names_of(request.gpus), *machines)))
    requested = {"CUDA": request.cuda, "OS": request.os_version, "driver": request.driver}
    requested["Kubernetes"] = request.kubernetes
    if request.arch not in (None, DEFAULT_ARCH):
        text += f" on {request.arch}"
    constraints = ", ".join(f"{noun} {value}" for noun, value in requested.items() if value)
    return f"{text} with {constraints}" if constraints else text


def _reason(
    version: str, pairs: list[Pair], candidates: list[BuiltPair], request: NodeRequirements
) -> str:
    """Say why one driver version does not serve the node."""
    of_driver = [built for built in candidates if built.pair.driver == version]
    if fitting := [built for built in of_driver if not request.incompatibility(built)]:
        best = _most_trusted(fitting).pair
        if best.withdrawal:
            return f"fits, and is withdrawn: {best.withdrawal.reason}"
        return f"fits, and is only in the {best.channel} channel"
    if of_driver:
        return str(request.incompatibility(max(of_driver, key=_recency)))
    if unbuilt := next((pair for pair in pairs if pair.driver == version), None):
        verb = "is excluded" if unbuilt.status == "excluded" else "failed"
        return f"{verb} on {unbuilt.os_version}: {' '.join(str(unbuilt.reason).split())}"
    return "has no pair with such an image"


def _recency(built: BuiltPair) -> tuple[object, ...]:
    """A driver in the kernel has no revision: it is as new as its image."""
    return os_order(built.pair.os_version) if built.is_in_tree else (built.revision,)


def _most_trusted(candidates: list[BuiltPair]) -> BuiltPair:
    return max(
        candidates,
        key=lambda built: (
            not built.pair.withdrawal,
            not built.pair.has_unknown_channel,
            CHANNELS.index(built.pair.known_channel or "supported"),
        ),
    )


def _image_advice(manifest: Manifest, request: NodeRequirements) -> str:
    """Say what to do when no pair has an image that the node accepts."""
    if not manifest.pairs:
        return "The manifest has no pair. Run `gpubake build`."
    if advice := _architecture_advice(manifest, request):
        return advice
    # What another architecture has is of no use to the node.
    pairs = [pair for pair in manifest.pairs if request.accepts_architecture(pair.arch)]
    if request.needs_image and any(
        pair.is_stock and replace(request, needs_image=False).accepts_image_of(pair)
        for pair in pairs
    ):
        return (
            "These pairs are for stock nodes, and one of the consumers needs an image "
            "of gpubake's. Use --for gpu-operator and give your nodes the labels in its "
            "nodes.yaml, or build without `images: false`."
        )
    versions = sorted({pair.os_version for pair in pairs}, key=os_order)
    if request.os_version and request.os_version not in versions:
        return (
            f"Add {request.os_version} to the matrix's `os`, or take one of {', '.join(versions)}."
        )
    flavors = {pair.flavor for pair in pairs if request.os_version in (None, pair.os_version)}
    cloud = request.cloud or "aws"
    suggestion = request.flavor or "-".join(dict.fromkeys((cloud, *request.features)))
    return (
        f"Add a flavor such as {suggestion} to the matrix's `flavors`. "
        f"The manifest has {', '.join(sorted(flavors))}."
    )


def _architecture_advice(manifest: Manifest, request: NodeRequirements) -> str | None:
    """Say what to do if no pair is for the node's processor."""
    if len(request.processors) > 1:
        return "These need different processors. Put them in separate nodes."
    if any(request.accepts_architecture(pair.arch) for pair in manifest.pairs):
        return None
    ((arch, subject),) = request.processors.items()
    add = f"add {arch} to the matrix's `architectures`"
    if not replace(request, arch=None).processors:
        other = manifest.pairs[0].arch
        return f"No pair is for {arch}. If the node is {other}, pass --arch {other}. Or {add}."
    advice = f"{subject} is {arch} hardware, and no pair is: {add}."
    if is_grace(request.all_gpus):
        advice += f" A Grace machine also needs a kernel with {KERNEL_OPTION}."
    return advice


def _advice(manifest: Manifest, candidates: list[BuiltPair], request: NodeRequirements) -> str:
    """Say what to do when some pairs have the right image. The easiest remedy comes first."""
    if any(machine.needs_grid for machine in request.machines):
        return "Take an instance type with whole GPUs: gpubake builds no GRID driver."
    in_channel = [built for built in built_pairs(manifest) if built.is_in(request.channel)]
    # These drivers run the hardware, so something else is in their way.
    capable = [
        built
        for built in candidates
        if not request.driver_obstacle(built) and not request.doubt(built)
    ]
    working = [built for built in capable if not request.known_failure(built)]
    advice = (
        _channel_advice(candidates, request)
        or _os_version_advice(in_channel, request)
        or _secure_boot_advice(working, request)
        or _pin_advice(in_channel, request)
        or _grace_advice(candidates, working, request)
    )
    if advice:
        return advice
    if advice := _kubernetes_advice(working, request):
        return advice
    if any(request.toolkit_obstacle(built) for built in working):
        return "Add an OS version with a later `toolkit` to the matrix."
    if any(request.vm_obstacle(built) for built in working):
        return "Mend the cause and run `gpubake smoke` again, or promote the pair with --override."
    if manifest.vendor != NVIDIA:
        if len(working) < len(capable):
            return "Add another OS version to the matrix, or test the image on that type again."
        return in_tree_advice(candidates, request.all_gpus)
    if len(working) < len(capable):
        return (
            "Add another version of the driver to the matrix. A later pass on that type sets a "
            "failure aside, and a row of `extra_bad_drivers` with `avoid: false` a known fault."
        )
    advice = _driver_advice(manifest, request)
    if table_advice := _table_advice(candidates, request):
        advice = f"{table_advice} Otherwise, {advice[0].lower()}{advice[1:]}"
    return _variant_advice(in_channel, request) + advice


def _channel_advice(candidates: list[BuiltPair], request: NodeRequirements) -> str | None:
    """Point to a pair that fits, and is only in another channel."""
    fitting = [
        built
        for built in candidates
        if not request.incompatibility(built) and not built.pair.withdrawal
    ]
    if not fitting:
        return None
    best = _most_trusted(fitting)
    if best.pair.has_unknown_channel:
        return f"Upgrade gpubake: this one does not know the {best.pair.channel} channel."
    return f"Promote {best}, or pass --channel {best.pair.channel}."


def _os_version_advice(in_channel: list[BuiltPair], request: NodeRequirements) -> str | None:
    """Point to the other OS versions on which a driver fits."""
    any_os_version = replace(request, os_version=None)
    versions = {
        built.pair.os_version
        for built in in_channel
        if any_os_version.accepts(built) and not request.incompatibility(built)
    }
    if not versions:
        return None
    return f"Take OS version {' or '.join(sorted(versions, key=os_order))}, where a driver fits."


def _grace_advice(
    candidates: list[BuiltPair], working: list[BuiltPair], request: NodeRequirements
) -> str | None:
    """Say what a Grace machine lacks. Until it has its kernel, no driver would help."""
    blocked = working or candidates
    if not blocked or not all(map(request.grace_obstacle, blocked)):
        return None
    return grace_advice(blocked)


def _kubernetes_advice(working: list[BuiltPair], request: NodeRequirements) -> str | None:
    """Say what to build if only the cluster's Kubernetes version is in a driver's way."""
    any_version = replace(request, kubernetes=None)
    images = [
        built.image
        for built in working
        if built.image
        and request.kubernetes_obstacle(built)
        and not any_version.incompatibility(built)
    ]
    if any("kubelet" in image.components for image in images):
        return f"Add {request.kubernetes} to the matrix's `kubernetes`, and build the new images."
    if images:
        return "Add an OS version to the matrix, with a `containerd` that supports that version."
    return None


def _secure_boot_advice(working: list[BuiltPair], request: NodeRequirements) -> str | None:
    """Say what to do if only Secure Boot is in a driver's way."""
    blocked = [built for built in working if request.boot_obstacle(built)]
    if not blocked:
        return None
    if any(machine.is_bios_only for machine in request.machines):
        return "Take a type that has UEFI, or build a second matrix without `secure_boot`."
    return f"Raise the `revision` of driver {blocked[0].pair.driver}, and build it signed."


def _pin_advice(in_channel: list[BuiltPair], request: NodeRequirements) -> str | None:
    """Point to the drivers that would fit if the request did not name another."""
    unpinned = replace(request, driver=None)
    versions = {
        built.driver_version
        for built in in_channel
        if request.accepts(built) and not unpinned.incompatibility(built)
    }
    if not versions:
        return None
    return f"Take driver {' or '.join(sorted(versions))}, or add a fitting one to the matrix."


def _table_advice(candidates: list[BuiltPair], request: NodeRequirements) -> str:
    """Say what to add if only a table or an installer's GPU list is out of date."""
    for built in sorted(
        candidates, key=lambda built: numbers_of(built.driver.version), reverse=True
    ):
        branch = built.driver.branch
        omitted = [gpu for gpu in request.all_gpus if not module_types_of(built, gpu)]
        if omitted and all(inferred_module_types(built, gpu) for gpu in omitted):
            return f"Raise the `revision` of driver {branch}, and build it again."
        if request.obstacle(built) or not request.doubt(built):
            continue
        if gpu_doubt(built, request.all_gpus):
            row = f'{{driver: {branch}, pci_id: "{omitted[0].pci_id}", name: {omitted[0].name}}}'
            return f"If you know that it works, add `{row}` to `extra_gpus`."
        return f"Give branch {branch} its `max_cuda` in `extra_branches`."
    return ""


def _variant_advice(usable: list[BuiltPair], request: NodeRequirements) -> str:
    """Suggest naming one variant of a GPU model, if that would find a driver.

    A model's name asks for all its variants, and a driver may lack only some of them.
    """
    models = [gpu.model for gpu in request.gpus]
    for gpu in request.gpus:
        if models.count(gpu.model) == 1:
            continue
        others = (other for other in request.gpus if other.model != gpu.model)
        narrow = replace(request, gpus=(gpu, *others))
        if any(request.accepts(built) and not narrow.incompatibility(built) for built in usable):
            return f"If you have the {gpu.name}, name that: {gpu.model} means all variants. "
    return ""


def _driver_advice(manifest: Manifest, request: NodeRequirements) -> str:
    """Say which driver to add to the matrix, or that none can serve the node."""
    gpus = request.all_gpus
    architectures = [gpu.architecture for gpu in gpus if gpu.architecture]
    first_branch = max((gpu.first_branch for gpu in gpus if gpu.first_branch), default=None)
    last_branch = min(
        (architecture.last_branch for architecture in architectures if architecture.last_branch),
        default=None,
    )
    module_types = [
        module_type
        for module_type in MODULE_TYPES
        if all(module_type in architecture.modules for architecture in architectures)
        and (module_type == "open" or not is_grace(gpus))
    ]
    if not module_types or (first_branch and last_branch and first_branch > last_branch):
        return "No driver runs these GPUs together. Put them in separate nodes."
    if len(architectures) < len(gpus) or not all(
        request.hardware.is_gpu(gpu.pci_id) for gpu in gpus
    ):
        return "Check the PCI id, or add a driver that lists it to the matrix's `drivers`."

    facts = request.hardware.drivers.branches
    with_nvswitch = [machine for machine in request.machines if machine.has_nvswitch]
    if (
        last_branch
        and str(last_branch) in facts
        and not request.accepts_cuda(facts[str(last_branch)].max_cuda)
    ):
        return f"No driver can: branch {last_branch} is the last for these GPUs. Ask for less CUDA."
    for path in sorted((shipped.IMAGES / "sources").glob("*.yaml")):
        source = read_document(path).validate(DriverSource)
        if with_nvswitch and not (source.runfiles and source.runfiles.redistributables):
            continue
        for branch, offered in _module_types_by_branch(source, facts).items():
            usable = [module_type for module_type in module_types if module_type in offered]
            if (
                not usable
                or (first_branch and int(branch) < first_branch)
                or (last_branch and int(branch) > last_branch)
            ):
                continue
            if not request.accepts_cuda(facts[branch].max_cuda if branch in facts else None):
                continue
            if request.driver and not starts_with(request.driver, branch):
                continue
            if advice := _branch_advice(manifest, request, branch, path.stem, usable[0]):
                return advice

    needs = []
    if first_branch:
        needs.append(f"branch {first_branch} or later")
    if last_branch:
        needs.append(f"branch {last_branch} or earlier")
    if len(module_types) == 1:
        needs.append(f"the {module_types[0]} modules")
    if request.cuda:
        needs.append(f"CUDA {request.cuda} or later")
    if with_nvswitch:
        needs.append("a fabric manager")
    with_needs = f", with {' and '.join(needs)}" if needs else ""
    return (
        f"Add a driver to the matrix's `drivers` whose table has {names_of(gpus)}{with_needs}. "
        "No shipped source has one: define it under `sources`."
    )


def _module_types_by_branch(
    source: DriverSource, facts: Mapping[str, BranchFacts]
) -> dict[str, Collection[ModuleType]]:
    """Return the branches that a source offers, with their module types.

    A source of runfiles has every branch, and the one that is supported longest comes first.
    """
    if not source.runfiles:
        return {branch: packages.modules for branch, packages in source.branches.items()}
    by_end_of_life = sorted(
        facts, key=lambda branch: facts[branch].end_of_life or date.min, reverse=True
    )
    return {branch: runfile_layout.module_types(branch) for branch in by_end_of_life}


def _branch_advice(
    manifest: Manifest, request: NodeRequirements, branch: str, source: str, module_type: str
) -> str | None:
    """Say how to get a pair of a branch that should fit.

    Returns None if the branch is built with these modules already, since its own GPU list has then
    ruled it out.
    """
    candidates = [built for built in built_pairs(manifest) if request.accepts_image_of(built.pair)]
    if of_driver := [built for built in candidates if built.driver.branch == branch]:
        if any(not request.incompatibility(built) for built in of_driver):
            return f"Publish a new revision of branch {branch}, or a new OS version."
        if all(map(request.fabric_gap, of_driver)):
            return (
                f"Take driver {branch} from `source: {source}`, with its `fabric_manager`, and "
                "raise its `revision`."
            )
        if any(module_type in built.installer.module_types for built in of_driver):
            return None
        return f"Add {module_type} to the `modules` of driver {branch} in the matrix."
    gaps = [
        pair
        for pair in manifest.pairs
        if branch_of(pair.driver) == branch and request.accepts_image_of(pair)
    ]
    if gaps and all(pair.reason == FALLBACK_ONLY for pair in gaps):
        return f"Branch {branch} has only a fallback installer: give a pool `fallback: if-needed`."
    if gaps:
        return f"Branch {branch} should fit: mend its pair, or add an OS version that it builds on."
    return f"Add `{{version: {branch}, source: {source}}}` to the matrix's `drivers`."
