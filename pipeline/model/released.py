"""Which planned pairs a store has already."""

from collections.abc import Callable

from pipeline.model import naming
from pipeline.model.manifest import Manifest, Pair
from pipeline.model.plan import Cell
from pipeline.model.project import Project


def released_in(project: Project, store: Manifest, *, on_gpu: bool) -> Callable[[Cell], bool]:
    """With `on_gpu`, only once a GPU has given a result. What was withdrawn is not made again."""
    done = {(pair.cell, pair.installer) for pair in store.pairs if _is_done(pair, on_gpu)}
    pruned = {(pair.os_version, pair.installer) for pair in store.pruned_pairs}

    def is_released(cell: Cell) -> bool:
        kernel, os_tag = cell.kernel_release or "", project.bases[cell.os.base].os_tag
        tag = naming.installer_tag(cell.driver_version, cell.driver.revision, kernel, os_tag)
        return (cell.key, tag) in done or (cell.os.version, tag) in pruned

    return is_released


def _is_done(pair: Pair, on_gpu: bool) -> bool:
    has_met_a_gpu = any(e.level == "gpu" and e.result != "not-run" for e in pair.evidence)
    return pair.channel == "deprecated" or (bool(pair.channel) and (has_met_a_gpu or not on_gpu))
