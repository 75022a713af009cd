"""Refuses a pool's setting that a consumer has no place for, so that none is dropped unsaid."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from pipeline.clouds.clusters import OPTIONAL_KEYS, PoolKeyError
from pipeline.errors import InputError
from pipeline.formats.pools import Pool
from pipeline.pools.pools_file import LoadedPoolsFile

_SEVERAL_MACHINES = "several machine types"
_SEVERAL_MACHINES_HINT = "Make a pool for each machine type."
_BY_YOURSELF = "You start its machines yourself. Remove the key, or use --for terraform."
_UNDER_OPERATOR = "Remove it, or use --for gpu-operator."
_NOT_BY_LABEL = "With DRA, a pod's claim says how a GPU is shared. Remove it."

# By consumer, each key that it has no place for, and what to do.
_LACKING = {
    "device-plugin": dict.fromkeys(("modules", "module_parameters", "driver_pod"), _UNDER_OPERATOR),
    "dra": dict.fromkeys(("mig", "time_slices", "mps", "resource"), _NOT_BY_LABEL),
    "gardener": {
        _SEVERAL_MACHINES: _SEVERAL_MACHINES_HINT,
        "local_disks": "Gardener writes all of a node's user data. Remove it.",
    },
    "kops": dict.fromkeys(("reservation", "placement_group", "efa", "local_disks"), "Remove it."),
    "karpenter": {
        "max_surge": "It always starts a node before it drains one. Use `max_unavailable` alone."
    },
    "cluster-api": {_SEVERAL_MACHINES: _SEVERAL_MACHINES_HINT},
    "kubeadm": dict.fromkeys(
        ("volume_gib", "capacity", "placement_group", "max_surge", "max_unavailable"), _BY_YOURSELF
    ),
}


def placeless_settings(
    pools_file: LoadedPoolsFile, consumers: Collection[str]
) -> Iterator[InputError]:
    for pool in pools_file.file.pools:
        for consumer in consumers:
            for key, hint in _LACKING.get(consumer, {}).items():
                if key == _SEVERAL_MACHINES and len(pool.machines) > 1:
                    message = f"{consumer} has no place for {key}"
                    yield pools_file.pool_error(pool, "machine", message, hint)
                elif key != _SEVERAL_MACHINES and pool.is_set(key):
                    message = f"{consumer} has no place for `{key}`"
                    yield pools_file.pool_error(pool, key, message, hint)


def placeless_on_cloud(
    pools_file: LoadedPoolsFile, consumer: str, supported: Collection[str]
) -> Iterator[InputError]:
    """Yield an error for each key that is set and not `supported`. `consumer` names its cloud."""
    for pool in pools_file.file.pools:
        for key in (key for key in OPTIONAL_KEYS if key not in supported):
            if key == "machine" and len(pool.machines) > 1:
                message = f"{consumer} has no place for {_SEVERAL_MACHINES}"
                yield pools_file.pool_error(pool, key, message, _SEVERAL_MACHINES_HINT)
            elif key != "machine" and pool.is_set(key):
                message = f"{consumer} has no place for `{key}`"
                yield pools_file.pool_error(pool, key, message, "Remove it.")


@contextmanager
def cloud_errors_at(pools_file: LoadedPoolsFile, pool: Pool) -> Iterator[None]:
    """Make what a cloud's own code refuses point at the pool's key."""
    try:
        yield
    except PoolKeyError as error:
        raise pools_file.pool_error(pool, error.key, error.message, error.hint) from None
