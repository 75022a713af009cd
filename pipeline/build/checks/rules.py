"""The static checks, which say whether an installer's modules of one type fit a node image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pydantic import AwareDatetime, BaseModel

from pipeline.build.checks.facts import ImageFacts, InstallerFacts, Linkage
from pipeline.formats.manifest import Check
from pipeline.node.gpus import ModuleType
from pipeline.node.symbols import KernelModule, symbol_problems, vermagic_problems
from pipeline.vendors.nvidia.checks import modules as nvidia

# Part of the evidence. Raise it when a check is added or changes its meaning.
CHECKS_VERSION = 4

_PROBLEMS_SHOWN = 5


class StaticCheckResults(BaseModel):
    """The output of a pair's check step."""

    time: AwareDatetime
    checks: dict[ModuleType, tuple[Check, ...]]


@dataclass(frozen=True)
class Expected:
    """What the matrix and the installer's tag say that the pair's files must be."""

    driver: str
    kernel: str
    os_tag: str
    # None for stock nodes, of which only the kernel is at hand.
    toolkit: str | None
    fabric: tuple[str, ...] = ()


def check_pair(
    image: ImageFacts, installer: InstallerFacts, module_type: ModuleType, expected: Expected
) -> tuple[Check, ...]:
    """Run the static checks on one module type of a pair."""
    installer_checks = _check_installer(image, installer, module_type, expected)
    if expected.toolkit is None:
        return installer_checks
    return (
        _make_check(
            "tag", _tag_problems(image, expected), f"the image is {image.os_tag} on {image.kernel}"
        ),
        *installer_checks,
        *_check_image(image, expected),
        *_check_feature_modules(image, installer.modules.get(module_type, [])),
    )


def check_in_tree_pair(image: ImageFacts, expected: Expected) -> tuple[Check, ...]:
    """Run the static checks on an image whose driver comes with its kernel."""
    supported = [gpu for gpu in image.gpus if not gpu.obstacle]
    obstacles = dict.fromkeys(gpu.obstacle for gpu in image.gpus if gpu.obstacle)
    return (
        _make_check(
            "os", _os_problems(image, expected), f"the image is {image.os_tag} on {image.kernel}"
        ),
        _make_check(
            "gpus",
            [] if supported else ["no known GPU can run", *obstacles],
            f"the module and the firmware are there for {len(supported)} of {len(image.gpus)} "
            "known PCI ids",
        ),
        _check_linkage(image),
        _make_check(
            "image-runtime",
            image.runtime_problems,
            f"containerd {image.containerd} runs and is configured",
        ),
        _make_check(
            "image-content",
            image.content_problems,
            "no password, host key, machine id, compiler or program of NVIDIA's",
        ),
        *_check_feature_modules(image, ()),
    )


def _check_installer(
    image: ImageFacts, installer: InstallerFacts, module_type: ModuleType, expected: Expected
) -> tuple[Check, ...]:
    modules = installer.modules.get(module_type, [])
    driver_modules = [module for module in modules if module.is_nvidia]
    licences = {module.name: module.licence for module in driver_modules}
    firmware = sorted({name for module in driver_modules for name in module.firmware})
    versions = dict(installer.versions)
    for module in driver_modules:
        if module.version:
            versions[module.name] = module.version
    symbol_count = sum(len(module.undefined) for module in modules)
    return (
        _make_check(
            "vermagic",
            vermagic_problems(image.vermagic, modules),
            f"{len(modules)} modules: {image.vermagic}",
        ),
        _make_check(
            "symbols",
            # The pod cannot see the host's modules, so only the kernel's own symbols count.
            symbol_problems(image.exports, modules),
            f"{symbol_count} undefined symbols resolve",
        ),
        _make_check(
            "licence",
            nvidia.licence_problems(licences, module_type),
            nvidia.describe_licence(module_type),
        ),
        _make_check(
            "versions",
            _version_problems(versions, expected),
            f"{len(versions)} modules, libraries and firmware files are {expected.driver}",
        ),
        _make_check(
            "firmware",
            _firmware_problems(firmware, installer),
            f"{len(firmware)} declared files are present",
        ),
        _make_check(
            "installer-elf",
            _linkage_problems(installer.linkage),
            f"{installer.linkage.files} files link",
        ),
        _make_check(
            "installer-content",
            [
                *nvidia.missing_modules([module.name for module in driver_modules]),
                *installer.content_problems,
                *_fabric_problems(installer, expected),
            ],
            "modules, programs and licence are present, and links are relative",
        ),
    )


def _check_image(image: ImageFacts, expected: Expected) -> tuple[Check, ...]:
    return (
        _check_linkage(image),
        _make_check(
            "image-runtime",
            [*image.runtime_problems, *_toolkit_problems(image, expected)],
            f"toolkit {image.toolkit} and containerd {image.containerd} run and are configured",
        ),
        _make_check(
            "image-content",
            image.content_problems,
            "no password, host key, machine id, compiler or nvidia-smi; in-tree drivers blocked",
        ),
    )


def _check_linkage(image: ImageFacts) -> Check:
    problems = _linkage_problems(image.linkage)
    return _make_check("image-elf", problems, f"{image.linkage.files} files link")


def _check_feature_modules(image: ImageFacts, of_driver: Sequence[KernelModule]) -> Iterator[Check]:
    """Yield the check of the modules that features have compiled, if the image has any."""
    modules = image.feature_modules
    if not modules:
        return
    exports = image.exports | image.module_exports
    # A module may link to the driver's, and must then fit this very driver.
    for module in of_driver:
        exports |= module.exports
    names = ", ".join(module.name for module in modules)
    symbol_count = sum(len(module.undefined) for module in modules)
    yield _make_check(
        "image-modules",
        [*vermagic_problems(image.vermagic, modules), *symbol_problems(exports, modules)],
        f"{names}: the vermagic fits, and {symbol_count} undefined symbols resolve",
    )


def _make_check(name: str, problems: Iterable[str], detail_if_passed: str) -> Check:
    listed = list(problems)
    if not listed:
        return Check(name=name, result="passed", detail=detail_if_passed)
    if len(listed) > _PROBLEMS_SHOWN:
        listed = [*listed[:_PROBLEMS_SHOWN], f"and {len(listed) - _PROBLEMS_SHOWN} more"]
    return Check(name=name, result="failed", detail=", ".join(listed))


def _tag_problems(image: ImageFacts, expected: Expected) -> Iterator[str]:
    if image.kernel != expected.kernel or image.os_tag != expected.os_tag:
        yield (
            f"the node reports {image.os_tag} on {image.kernel}, "
            f"and the installer is tagged for {expected.os_tag} on {expected.kernel}"
        )


def _os_problems(image: ImageFacts, expected: Expected) -> Iterator[str]:
    if image.kernel != expected.kernel or image.os_tag != expected.os_tag:
        yield (
            f"the node reports {image.os_tag} on {image.kernel}, "
            f"and the matrix and lock say {expected.os_tag} on {expected.kernel}"
        )


def _linkage_problems(linkage: Linkage) -> Iterator[str]:
    if linkage.files == 0:
        yield "there is no program or library for this architecture"
    yield from linkage.unresolved


def _toolkit_problems(image: ImageFacts, expected: Expected) -> Iterator[str]:
    if image.toolkit != expected.toolkit:
        yield f"nvidia-ctk reports {image.toolkit or 'no version'}, not {expected.toolkit}"


def _fabric_problems(installer: InstallerFacts, expected: Expected) -> Iterator[str]:
    for part in expected.fabric:
        if part not in installer.fabric:
            yield f"{part} is incomplete"


def _version_problems(versions: Mapping[str, str], expected: Expected) -> Iterator[str]:
    if not versions:
        yield "there is no version to check"
    for name, version in versions.items():
        if version != expected.driver:
            yield f"{name} is {version}, not {expected.driver}"


def _firmware_problems(declared: Sequence[str], installer: InstallerFacts) -> Iterator[str]:
    for name in declared:
        if name not in installer.firmware:
            yield f"{name} is declared and missing"
