"""Gives each of a Shoot's GPU pools its driver. Nothing here reads or writes an object."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pipeline.errors import GpubakeError
from pipeline.extension.gpus.drivers import OlderNodes, PoolResolver
from pipeline.extension.gpus.hardware import GpuPools, find_gpu_pools
from pipeline.extension.gpus.maintenance import coming_update
from pipeline.extension.gpus.problem import PoolError, Reason, ShootProblem, in_sentences
from pipeline.extension.gpus.request import has_rolled
from pipeline.extension.gpus.state import PoolDriver, ShootState
from pipeline.extension.release import VerifiedRelease
from pipeline.extension.runtime.client import Object
from pipeline.extension.shoot import Shoot, entry_with
from pipeline.formats.extension.provider_config import GpuConfig, parse_gpu_config
from pipeline.formats.extension.settings import ExtensionSettings

# What may happen to a pool that has a driver. A change evicts its jobs, one node at a time.
# `never` is for the time between reconciles, and `if-better` for the maintenance window.
Changes = Literal["never", "if-needed", "if-better"]


@dataclass(frozen=True)
class ShootPlan:
    """A Shoot's new state, and what it was made from."""

    state: ShootState
    config: GpuConfig
    gpu_pools: GpuPools
    resolvers: dict[str, PoolResolver]
    # Why a pool got no driver, or no new one, by its name.
    refusals: dict[str, GpubakeError]


def make_plan(
    state: ShootState,
    shoot: Shoot,
    release: VerifiedRelease,
    landscape: ExtensionSettings,
    changes: Changes,
) -> ShootPlan:
    """Raises `InputError` for bad settings. A pool that nothing fits keeps what it has."""
    config = parse_gpu_config(state.config)
    # Elsewhere a machine type's name tells its cloud.
    site = shoot.cloud.name if shoot.cloud and shoot.cloud.clusters.has_site_names else None
    gpu_pools = find_gpu_pools(
        state.pools, config, release.hardware, site, landscape.vendor_manifests
    )
    resolvers = {
        pool.name: PoolResolver(
            pool,
            release,
            pool.config.channel or config.channel or landscape.channel,
            landscape.image_names,
            shoot.provider,
            tuple(config.fallback.mirrors),
        )
        for pool in gpu_pools.pools
    }
    time = release.manifest.time
    # After a move to another seed, whose copy of the store lags.
    if state.manifest_time and time and time < state.manifest_time:
        changes, time = "never", state.manifest_time

    drivers = dict(state.drivers)
    if changes != "never":
        for name in _pools_without_need(state, config, gpu_pools):
            drivers.pop(name, None)
    is_stock = _needs_stock_toolkit(state, resolvers, changes)
    refusals = {}
    for name, resolver in resolvers.items():
        try:
            _require_same_kind(resolver, is_stock)
            if name not in drivers or changes != "never":
                drivers[name] = _choose(resolver, state, changes)
        except GpubakeError as error:
            refusals[name] = error

    labelled = {*state.labelled, *(pool.name for pool in gpu_pools.pools if pool.missing_labels)}
    update = {
        "drivers": drivers,
        "labelled": tuple(sorted(labelled & set(drivers))),
        "is_stock": is_stock,
        "manifest_time": state.manifest_time if drivers == state.drivers else time,
    }
    return ShootPlan(state.model_copy(update=update), config, gpu_pools, resolvers, refusals)


def problems_of(
    plan: ShootPlan, shoot: Shoot, machines: Object | None, now: datetime
) -> list[ShootProblem]:
    """Return what is wrong with the pools, or will be after Gardener's maintenance."""
    problems = list(plan.gpu_pools.problems)
    for name, resolver in plan.resolvers.items():
        driver = plan.state.drivers.get(name)
        refusal = plan.refusals.get(name)
        if refusal and (not driver or isinstance(refusal, PoolError)):
            problems.append(ShootProblem(Reason.NO_DRIVER, f"Pool {name}: {in_sentences(refusal)}"))
            continue
        assert driver, "a pool has a driver or a refusal"
        problems += resolver.problems(driver)
        if not has_rolled(resolver.pool.worker, shoot, machines):
            problems += resolver.older_node_problems(driver, _older_nodes(plan.state, name))
        worker = entry_with(shoot.workers, "name", name)
        if worker and (update := coming_update(shoot, worker, now)):
            image_name = worker["machine"]["image"]["name"]
            images = [shoot.machine_image(image_name, version) for version in update.versions]
            problems += resolver.update_problems(driver, update, images)
    return problems


def _choose(resolver: PoolResolver, state: ShootState, changes: Changes) -> PoolDriver:
    name = resolver.pool.name
    present = state.drivers.get(name)
    older = _older_nodes(state, name)
    # While Gardener replaces the nodes, a new driver would drain the old ones once more.
    is_time_for_better = changes == "if-better" and not older.images and name not in state.rolling
    keep = present.version if present and not is_time_for_better else None
    return resolver.choose(older, keep, present)


def _older_nodes(state: ShootState, pool: str) -> OlderNodes:
    return OlderNodes(state.earlier_images.get(pool, ()), state.earlier_machines.get(pool, ()))


def _pools_without_need(state: ShootState, config: GpuConfig, gpu_pools: GpuPools) -> list[str]:
    """Return the pools that are known to need no driver of the operator's."""
    served = {pool.name for pool in gpu_pools.pools}
    in_tree = {pool.name for pool in gpu_pools.in_tree}
    return [
        pool.name
        for pool in state.pools
        if pool.name not in served
        and (
            pool.picks_driver
            or not config.pool(pool.name).managed
            or not (pool.has_gpus or pool.name in state.earlier_machines)
            or (pool.name in in_tree and pool.name not in state.earlier_machines)
        )
    ]


def _needs_stock_toolkit(
    state: ShootState, resolvers: dict[str, PoolResolver], changes: Changes
) -> bool:
    """Whether the operator is to bring its toolkit. If the pools disagree, nothing changes."""
    kinds = []
    for resolver in resolvers.values():
        with suppress(PoolError):
            kinds.append(resolver.system_of(resolver.pool.worker.image).is_stock)
    is_settled = state.drivers and (changes == "never" or state.is_stock in kinds)
    return state.is_stock if is_settled or not kinds else kinds[0]


def _require_same_kind(resolver: PoolResolver, is_stock: bool) -> None:
    """The operator's toolkit is on or off for a whole cluster, and would replace an image's own."""
    image = resolver.pool.worker.image
    if resolver.system_of(image).is_stock != is_stock:
        others = "a stock image" if is_stock else "images of gpubake's"
        raise PoolError(
            f"it runs {image}, and the GPU Operator is set up for {others}",
            "Give all GPU pools a stock image, or all one of gpubake's.",
        )
