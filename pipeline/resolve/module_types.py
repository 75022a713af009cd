"""The manifest as a pool sees it that insists on one module type."""

from pipeline.formats.manifest import Manifest
from pipeline.node.gpus import ModuleType


def with_only_module_type(manifest: Manifest, module_type: ModuleType | None) -> Manifest:
    """Return a copy whose installers have only these modules, or with None the manifest itself.

    Then every rule of the resolver judges the modules that would run: their GPUs, their faults
    and their evidence. A pair that lacks them becomes an excluded one.
    """
    if not module_type:
        return manifest
    lacking = {each.id for each in manifest.installers if module_type not in each.module_types}
    installers = tuple(
        each.model_copy(update={"module_types": (module_type,)}) for each in manifest.installers
    )
    excluded = {"status": "excluded", "reason": f"its installer has no {module_type} modules"}
    pairs = tuple(
        pair.model_copy(update=excluded) if pair.installer in lacking else pair
        for pair in manifest.pairs
    )
    return manifest.model_copy(update={"installers": installers, "pairs": pairs})
