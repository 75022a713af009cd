"""The faults of pools that show only once their pairs are chosen."""

from collections.abc import Iterator, Sequence

from pipeline.errors import InputError, raise_all
from pipeline.formats.vendors import NVIDIA
from pipeline.pools.cluster import ResolvedPool
from pipeline.pools.in_tree import resource_of
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.fit import module_type_for


def refuse_unfit_pools(pools_file: LoadedPoolsFile, pools: Sequence[ResolvedPool]) -> None:
    raise_all(error for pool in pools for error in _too_new_profiles(pools_file, pool))
    raise_all(error for pool in pools for error in _module_type_errors(pools_file, pool))
    raise_all(error for pool in pools for error in _resource_errors(pools_file, pool))
    _refuse_mixing(pools_file, pools)


def _too_new_profiles(pools_file: LoadedPoolsFile, pool: ResolvedPool) -> Iterator[InputError]:
    """Yield an error for each MIG profile that the pool's driver branch does not have yet."""
    for message in pool.node_hardware.profiles_missing_from(pool.built_pair.driver.branch):
        yield pools_file.pool_error(pool.pool, "mig", message, "Take another profile or driver.")


def _module_type_errors(pools_file: LoadedPoolsFile, pool: ResolvedPool) -> Iterator[InputError]:
    """Yield an error if a machine would load other modules than those that were judged."""
    judged = pool.choice.resolution.module_type
    if len(pool.node_hardware.machines) == 1:
        return
    for machine in pool.node_hardware.machines:
        if module_type_for(pool.built_pair, [machine.gpu]) != judged:
            message = f"its machines would not all load the {judged} modules"
            hint = f"Set `modules: {judged}`, or make a pool for {machine.name}."
            yield pools_file.pool_error(pool.pool, "machine", message, hint)


def _resource_errors(pools_file: LoadedPoolsFile, pool: ResolvedPool) -> Iterator[InputError]:
    """Yield an error for what contradicts a resource's name, where only the image tells that."""
    if pool.vendor == NVIDIA:
        return
    given, name = pool.pool, pool.gpu_resource
    if any(resource_of(pool.built_pair, gpu) != name for gpu in pool.node_hardware.gpus):
        message = f"not all its machines would offer {name}"
        yield pools_file.pool_error(given, "machine", message, "Make a pool for each.")
    if given.resource not in (None, name):
        message = f"its nodes do not offer {given.resource!r:.80}"
        yield pools_file.pool_error(given, "resource", message, f"They offer {name}.")
    if any(taint["key"] == name for taint in pool.taints[1:]):
        message = f"it has the taint {name} already"
        yield pools_file.pool_error(given, "taints", message, "Leave it out.")


def _refuse_mixing(pools_file: LoadedPoolsFile, pools: Sequence[ResolvedPool]) -> None:
    """Refuse a cluster that has both stock nodes and images of gpubake's.

    The operator's toolkit is on or off for the whole cluster. Stock nodes need it, and it would
    replace the toolkit in an image.
    """
    stock = [pool.name for pool in pools if any(not built.image for built in pool.built_pairs)]
    with_image = [pool.name for pool in pools if any(built.image for built in pool.built_pairs)]
    if stock and with_image:
        raise pools_file.error(
            (),
            f"pool {stock[-1]} would run a stock image, and {with_image[-1]} one of gpubake's",
            "Set `flavor`: only stock nodes take the operator's toolkit.",
        )
