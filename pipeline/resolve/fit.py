"""Whether a pair's driver runs some GPUs: yes, no, or unknown."""

from collections.abc import Collection, Iterable, Sequence

from pipeline.formats.built_pairs import BuiltPair
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.vendors import TITLES
from pipeline.node import gpus as node
from pipeline.node.driver.errors import DriverError
from pipeline.node.driver.fit import Installer, choose_module_type
from pipeline.node.driver.machine import PciDevice
from pipeline.node.gpus import ModuleType
from pipeline.project.features.model import names_in
from pipeline.resolve.hardware import Gpu
from pipeline.resolve.in_tree import kernel_module_for, obstacle_for
from pipeline.vendors.nvidia.toolkit import device_plugin_problem

AUTODRIVER = "autodriver"


def has_capability(built: BuiltPair, name: str) -> bool:
    """Whether the pair's image is known to be able to do something, such as `efa`."""
    # Garden Linux builds that module into its own kernels.
    if name == "efa" and built.os_tag == GARDEN_LINUX_TAG:
        return True
    return name in (built.image.capabilities if built.image else built.pair.kernel_capabilities)


def toolkit_problem(built: BuiltPair) -> str | None:
    """Say why NVIDIA's device plugin cannot use the image's toolkit, if it has one."""
    if not built.image or not built.image.toolkit:
        return None
    return device_plugin_problem(built.image.toolkit)


def listed_module_types(built: BuiltPair, gpu: Gpu) -> tuple[ModuleType, ...]:
    """Return the module types with which the installer's own GPU list has this GPU.

    The driver's list in the manifest covers all revisions of the installer, so it may have more.
    """
    if built.is_in_tree:
        return built.module_types if kernel_module_for(built, gpu) else ()
    listed: set[ModuleType] = set()
    for row in built.driver.gpus:
        if row.pci_id == gpu.pci_id and built.installer.id not in row.absent_from:
            listed.update(row.module_types)
    return _keep_built(built, listed)


def module_types_of(built: BuiltPair, gpu: Gpu) -> tuple[ModuleType, ...]:
    """Return the module types with which the pair is known to run this GPU."""
    module_types = listed_module_types(built, gpu)
    # An installer can be told of a GPU that it does not list, but not by a self-picking node.
    if not module_types and AUTODRIVER not in names_in(built.pair.flavor):
        module_types = inferred_module_types(built, gpu)
    if gpu.is_grace:
        # NVIDIA supports only the open modules there, whatever the driver's list says.
        return tuple(module_type for module_type in module_types if module_type == "open")
    return module_types


def unlisted_gpus(built: BuiltPair, gpus: Sequence[Gpu]) -> list[Gpu]:
    """Return the GPUs that the installer does not list, and so must be told of."""
    return [gpu for gpu in gpus if not listed_module_types(built, gpu)]


def module_type_for(built: BuiltPair, gpus: Sequence[Gpu]) -> ModuleType | None:
    """Return the module type that the installer picks on a node with these GPUs.

    This runs the installer's own code. Returns None if the installer would refuse the node.
    """
    if built.is_in_tree:
        return "open" if all(kernel_module_for(built, gpu) for gpu in gpus) else None
    table = {
        gpu.pci_id: node.Gpu(gpu.pci_id, gpu.name, module_types_of(built, gpu)) for gpu in gpus
    }
    entry = built.installer
    installer = Installer(entry.driver, entry.kernel, entry.module_types, table, {})
    try:
        return choose_module_type(installer, [PciDevice("", gpu.pci_id) for gpu in gpus], {})
    except DriverError:
        return None


def gpu_obstacle(built: BuiltPair, gpus: Sequence[Gpu]) -> str | None:
    """Say why the pair is known not to run a node with these GPUs, or return None."""
    if foreign := [gpu for gpu in gpus if gpu.vendor != built.driver.vendor]:
        return f"is not for {names_of(foreign)}, which is {TITLES[foreign[0].vendor]}'s"
    if built.is_in_tree:
        return _in_tree_obstacle(built, gpus)
    causes: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        if not module_types_of(built, gpu) and (cause := _why_unsupported(built, gpu)):
            causes.setdefault(cause, []).append(gpu)
    if causes:
        return "; ".join(
            cause.format(names_of(affected, gpus)) for cause, affected in causes.items()
        )
    known = [gpu for gpu in gpus if module_types_of(built, gpu)]
    if not known or module_type_for(built, known):
        return None
    needs = (f"{gpu.name} needs {' or '.join(module_types_of(built, gpu))}" for gpu in known)
    return f"has no one module type for all: {', '.join(needs)}"


def gpu_doubt(built: BuiltPair, gpus: Sequence[Gpu]) -> str | None:
    """Say which of the GPUs the driver is not known to run, or return None.

    NVIDIA's lists omit GPUs that work, so an omission is a doubt and not an obstacle.
    """
    omitted = [gpu for gpu in gpus if not module_types_of(built, gpu)]
    if not omitted:
        return None
    if built.is_in_tree:
        return f"was not judged for {names_of(omitted, gpus)}, and whether it runs there is unknown"
    doubt = f"does not list {names_of(omitted, gpus)}, and whether it runs there is unknown"
    first_branch = max(gpu.first_branch or 0 for gpu in omitted)
    if first_branch > int(built.driver.branch):
        doubt += f"; NVIDIA lists it from branch {first_branch}"
    return doubt


def names_of(gpus: Sequence[Gpu], among: Iterable[Gpu] = ()) -> str:
    """Name GPUs for a message.

    Several variants of one model go by the model's name, unless `among` has another variant of it,
    which the message does not mean.
    """
    models = [gpu.model for gpu in dict.fromkeys(gpus)]
    others = {gpu.model for gpu in among if gpu not in gpus}
    names = (
        gpu.model if models.count(gpu.model) > 1 and gpu.model not in others else gpu.name
        for gpu in gpus
    )
    return " and ".join(dict.fromkeys(names))


def _in_tree_obstacle(built: BuiltPair, gpus: Sequence[Gpu]) -> str | None:
    for gpu in gpus:
        if obstacle := obstacle_for(built, gpu):
            affected = [each for each in gpus if obstacle_for(built, each) == obstacle]
            return f"does not support {names_of(affected, gpus)}: {obstacle}"
    return None


def _keep_built(built: BuiltPair, module_types: Collection[ModuleType]) -> tuple[ModuleType, ...]:
    """Return those of the module types that the installer has, in the installer's order."""
    return tuple(module_type for module_type in built.module_types if module_type in module_types)


def inferred_module_types(built: BuiltPair, gpu: Gpu) -> tuple[ModuleType, ...]:
    """Return the module types that run a GPU which this installer may not list.

    The driver's other installers for this architecture tell, or else the override rows of the
    tables. An override never contradicts a driver's own list.
    """
    if rows := built.rows_for(gpu.pci_id):
        return _keep_built(built, [module_type for row in rows for module_type in row.module_types])
    overrides = [row for row in gpu.overrides if row.has_version(built.driver.version)]
    if not overrides or _is_past_last_branch(built, gpu):
        return ()
    return _keep_built(built, overrides[-1].modules)


def _is_past_last_branch(built: BuiltPair, gpu: Gpu) -> bool:
    last = gpu.architecture.last_branch if gpu.architecture else None
    return bool(last and int(built.driver.branch) > last)


def _why_unsupported(built: BuiltPair, gpu: Gpu) -> str | None:
    """Say why the pair does not run the GPU, with {} in place of the GPU's name.

    Returns None if nothing is known but that the driver's list omits it.
    """
    architecture = gpu.architecture
    if gpu.is_grace and "open" not in built.installer.module_types:
        return "does not support {} without the open modules"
    if inferred_module_types(built, gpu):
        return "runs {}, but its installer was built without knowing that"
    if architecture and _is_past_last_branch(built, gpu):
        last = architecture.last_branch
        return f"does not support {{}}, as {architecture.name} ends with branch {last}"
    if architecture and int(built.driver.branch) < (architecture.first_branch or 0):
        return f"does not support {{}}, which needs branch {gpu.first_branch} or later"
    needed = [module_type for row in built.rows_for(gpu.pci_id) for module_type in row.module_types]
    if architecture and not needed:
        needed = list(architecture.modules)
    if needed and not _keep_built(built, needed):
        return f"does not support {{}} without the {needed[0]} modules"
    return None
