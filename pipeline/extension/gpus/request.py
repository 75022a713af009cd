"""Turns a Shoot into what Gardener has asked for: its pools, and the images that still run."""

from collections.abc import Iterator, Sequence

from pipeline.errors import InputError, raise_all, suggest
from pipeline.extension.gpus.state import ShootState
from pipeline.extension.runtime.client import Object
from pipeline.extension.shoot import MachineImage, Shoot, WorkerPool, entry_with, field_of
from pipeline.formats.extension.provider_config import (
    API_VERSION,
    GpuConfig,
    field_error,
    parse_gpu_config,
    parse_node_config,
)
from pipeline.formats.versions import numbers_of

# A roll that never ends must not make the state grow without end.
_MAX_EARLIER = 4


def asked_state(
    before: ShootState, provider_config: Object | None, shoot: Shoot, machines: Object | None
) -> ShootState:
    """Return `before` with the Shoot's present pools and settings, and still its old drivers.

    `machines` is Gardener's Worker object. gardenlet changes it only after the extension's turn, so
    it says what the nodes run so far.
    """
    config = parse_gpu_config(provider_config)
    pools = [shoot.pool_of(worker, picks_driver=_picks_driver(worker)) for worker in shoot.workers]
    raise_all(_unknown_pools(config, pools))
    names = {pool.name for pool in pools}
    may_have_nodes = {name for name in before.drivers if _may_have_nodes(name, machines)}
    earlier = {pool.name: _earlier_images(pool, before, shoot, machines) for pool in pools}
    earlier_machines = {
        pool.name: _earlier_machines(pool, before, machines)
        for pool in pools
        if pool.name in before.drivers
    }
    return before.model_copy(
        update={
            "config": provider_config,
            "pools": tuple(pools),
            "earlier_images": {name: images for name, images in earlier.items() if images},
            "earlier_machines": {name: types for name, types in earlier_machines.items() if types},
            "rolling": tuple(
                pool.name
                for pool in pools
                if _machines_of(pool.name, machines) and not has_rolled(pool, shoot, machines)
            ),
            "drivers": {
                name: driver
                for name, driver in before.drivers.items()
                if name in names or name in may_have_nodes
            },
        }
    )


def has_rolled(pool: WorkerPool, shoot: Shoot, machines: Object | None) -> bool:
    """Whether all of a pool's nodes are known to have its image, machine type and kubelet."""
    described = _machines_of(pool.name, machines)
    kubelet = described.get("kubernetesVersion") or pool.kubernetes
    return (
        _is_settled(machines)
        and not shoot.awaits_manual_update(pool.name)
        and _running_image(pool.name, shoot, machines) == pool.image
        and described.get("machineType") == pool.machine
        and numbers_of(kubelet)[:2] == numbers_of(pool.kubernetes)
    )


def _earlier_images(
    pool: WorkerPool, before: ShootState, shoot: Shoot, machines: Object | None
) -> tuple[MachineImage, ...]:
    images = [_running_image(pool.name, shoot, machines)]
    if not _is_settled(machines) or shoot.awaits_manual_update(pool.name):
        images += [last.image for last in before.pools if last.name == pool.name]
        images += before.earlier_images.get(pool.name, ())
    others = {str(image): image for image in images if image and str(image) != str(pool.image)}
    return tuple(others.values())[:_MAX_EARLIER]


def _earlier_machines(
    pool: WorkerPool, before: ShootState, machines: Object | None
) -> tuple[str, ...]:
    if not machines:
        return ()
    types = [_machines_of(pool.name, machines).get("machineType")]
    if not _is_settled(machines):
        types += [last.machine for last in before.pools if last.name == pool.name]
        types += before.earlier_machines.get(pool.name, ())
    others = dict.fromkeys(name for name in types if name and name != pool.machine)
    return tuple(others)[:_MAX_EARLIER]


def _machines_of(pool: str, machines: Object | None) -> Object:
    """Return the pool's entry in the Worker object, or an empty one."""
    return entry_with(field_of(machines, "spec", "pools"), "name", pool)


def _running_image(pool: str, shoot: Shoot, machines: Object | None) -> MachineImage | None:
    image = _machines_of(pool, machines).get("machineImage")
    return shoot.machine_image(image["name"], image["version"]) if image else None


def _is_settled(machines: Object | None) -> bool:
    """Whether Gardener has made all machines as the Worker object describes them."""
    return bool(
        machines
        and field_of(machines, "status", "lastOperation", "state") == "Succeeded"
        and machines["status"].get("observedGeneration") == machines["metadata"]["generation"]
    )


def _may_have_nodes(pool: str, machines: Object | None) -> bool:
    if not machines:
        return False
    return bool(_machines_of(pool, machines)) or not _is_settled(machines)


def _picks_driver(worker: Object) -> bool:
    config = field_of(worker, "machine", "image", "providerConfig")
    # Another OS extension's settings are not ours to judge.
    is_ours = field_of(config, "apiVersion") == API_VERSION
    return is_ours and parse_node_config(config).pick_driver


def _unknown_pools(config: GpuConfig, pools: Sequence[WorkerPool]) -> Iterator[InputError]:
    names = [pool.name for pool in pools]
    for index, entry in enumerate(config.pools):
        if entry.name not in names:
            message = f"the Shoot has no worker pool {entry.name}"
            yield field_error(("pools", index, "name"), message, suggest(entry.name, names))
