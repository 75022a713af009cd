"""What one variant holds, topic by topic, as its manifest, SBOM and provenance tell."""

from pipeline.diff.packages import packages_in
from pipeline.diff.versions import BuiltVersion, Variant
from pipeline.errors import BuildError
from pipeline.formats.attestations.provenance import Inputs
from pipeline.formats.manifest import File, Image, Installer
from pipeline.node.gpus import ModuleType
from pipeline.stores.provenance import recorded_inputs

# Stands for the kernel's release in a package's name, so that two kernels' packages match.
_ANY_KERNEL = "*"
KERNEL_PACKAGE = f"linux-image-{_ANY_KERNEL}"


class UnknownContentError(Exception):
    """Nothing records this topic for the variant. The message says why."""


def components_in(variant: Variant) -> dict[str, str]:
    """Return the versions and the facts that the manifest states, by name."""
    artifact = _artifact_of(variant)
    if isinstance(artifact, Image):
        stated = {
            "nvidia-container-toolkit": artifact.toolkit,
            "GPU firmware": artifact.firmware,
            "containerd": artifact.containerd,
            **artifact.components,
            "Kubernetes versions": artifact.kubernetes,
            "capabilities": ", ".join(artifact.capabilities),
        }
    else:
        _, driver = variant.installers[0]
        stated = {
            "nvidia-driver": artifact.driver,
            "CUDA up to": driver.max_cuda or "unknown",
            "end of life": str(driver.end_of_life or "unknown"),
            "module types": ", ".join(artifact.module_types),
            "for NVSwitches": ", ".join(artifact.fabric),
        }
    stated["Secure Boot certificate"] = artifact.signed_by
    return {name: value for name, value in stated.items() if value}


def drivers_of(variant: Variant) -> dict[str, str]:
    """Return the drivers that a flavor is built with, by branch."""
    branches: dict[str, set[str]] = {}
    for installer, driver in variant.installers:
        branches.setdefault(f"branch {driver.branch}", set()).add(installer.version)
    return {name: ", ".join(sorted(versions)) for name, versions in branches.items()}


def gpus_of(variant: Variant) -> dict[str, str]:
    """Return the module types that run each GPU with any of the variant's installers, by PCI id.

    Where the driver is in the kernel, it is the module's name.
    """
    if not variant.installers:
        return {gpu.pci_id: gpu.module for gpu in variant.pairs[0].disk.gpus if not gpu.obstacle}
    module_types: dict[str, set[ModuleType]] = {}
    for installer, driver in variant.installers:
        if not driver.gpus:
            raise UnknownContentError(f"driver {driver.version} has no list of GPUs")
        for gpu in driver.gpus:
            usable = set(gpu.module_types) & set(installer.module_types)
            if usable and installer.id not in gpu.absent_from:
                module_types.setdefault(gpu.pci_id, set()).update(usable)
    return {pci_id: ", ".join(sorted(kinds)) for pci_id, kinds in module_types.items()}


def read_packages(variant: Variant, version: BuiltVersion) -> dict[str, str]:
    artifact = _artifact_of(variant)
    packages = packages_in(_read(version, artifact.sbom, "SBOM"))
    if packages is None:
        raise UnknownContentError(f"the SBOM of {version.version} lists nothing")
    if not variant.kernel:
        return packages
    return {name.replace(variant.kernel, _ANY_KERNEL): value for name, value in packages.items()}


def read_inputs(variant: Variant, version: BuiltVersion) -> Inputs:
    artifact = _artifact_of(variant)
    if inputs := recorded_inputs(_read(version, artifact.provenance, "provenance")):
        return inputs
    raise UnknownContentError(f"the provenance of {version.version} lists no inputs")


def _artifact_of(variant: Variant) -> Image | Installer:
    if not variant.artifact:
        raise UnknownContentError("of a stock image, only the kernel is known")
    return variant.artifact


def _read(version: BuiltVersion, file: File | None, noun: str) -> bytes:
    if not file:
        raise UnknownContentError(f"{version.version} has no {noun}")
    try:
        return version.store.document(file)
    except BuildError:
        # The store's own message names its location, which does not belong in a release's notes.
        raise UnknownContentError(
            f"the {noun} of {version.version} is missing or damaged"
        ) from None
