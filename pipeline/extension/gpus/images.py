"""Tells which of the manifest's node images, or which stock one, a machine image is."""

from collections.abc import Collection
from dataclasses import dataclass

from pipeline.extension.gpus.problem import PoolError
from pipeline.extension.release import VerifiedRelease
from pipeline.extension.shoot import MachineImage
from pipeline.formats.built_pairs import BuiltPair, images_of
from pipeline.formats.naming import GARDEN_LINUX, GARDEN_LINUX_TAG
from pipeline.formats.versions import os_order, suite_of
from pipeline.pools.exporters.garden_linux import profile_version
from pipeline.pools.joining import judge_feature
from pipeline.project.features.model import names_in
from pipeline.resolve.fit import AUTODRIVER


@dataclass(frozen=True)
class NodeSystem:
    """What a node runs, in the manifest's words."""

    os_version: str
    flavor: str
    is_stock: bool


def identify(
    image: MachineImage,
    release: VerifiedRelease,
    *,
    own_names: Collection[str],
    flavor: str | None,
    provider: str,
) -> NodeSystem:
    """Raises `PoolError` if the manifest has no such image, or several. `flavor` decides then."""
    by_ami = [each for each in release.manifest.images if set(each.amis.values()) & set(image.amis)]
    if len(by_ami) == 1:
        return NodeSystem(by_ami[0].os_version, by_ami[0].flavor, is_stock=False)

    if image.name == GARDEN_LINUX:
        if versions := _stock_versions(image.version, release):
            usual = "metal" if "metal" in provider else "cloud"
            return NodeSystem(max(versions, key=os_order), flavor or usual, is_stock=True)
    elif image.name not in own_names:
        raise PoolError(
            f"gpubake has no drivers for the machine image {image.name}",
            f"Give the pool one of: {', '.join((*own_names, GARDEN_LINUX))}.",
        )
    pairs = [built for built in release.pairs if _may_be(built, image)]
    flavors = sorted(
        each.flavor
        for each in images_of(pairs)
        if (each.flavor == flavor if flavor else _is_for_the_operator(each.flavor))
        and judge_feature(each, "gardener").answer != "no"
    )
    if len(flavors) > 1:
        raise PoolError(
            f"{image} may be any of the flavors {', '.join(flavors)}",
            "Set the pool's `flavor` in the extension's providerConfig.",
        )
    if not flavors:
        of_flavor = f" in the flavor {flavor}" if flavor else ""
        raise PoolError(
            f"no installer is published for {image}{of_flavor}",
            "Publish that OS version, or give the pool one that is published.",
        )
    return NodeSystem(image.version, flavors[0], is_stock=False)


def _stock_versions(version: str, release: VerifiedRelease) -> set[str]:
    return {
        built.pair.os_version
        for built in release.pairs
        if not built.image
        and built.installer.os_tag == GARDEN_LINUX_TAG
        and profile_version(built.pair.os_version) == version
    }


def _may_be(built: BuiltPair, image: MachineImage) -> bool:
    """Whether a pair's own image has this version, and cannot be mistaken for a stock one."""
    if built.pair.os_version != image.version:
        return False
    has_stock_version = (
        built.installer.os_tag == GARDEN_LINUX_TAG and suite_of(image.version) == image.version
    )
    return not (image.name == GARDEN_LINUX and has_stock_version)


def _is_for_the_operator(flavor: str) -> bool:
    return AUTODRIVER not in names_in(flavor)
