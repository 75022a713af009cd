"""Refuses a pool's setting that a consumer has no place for, so that none is dropped unsaid."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from pipeline.clouds.clusters import OPTIONAL_KEYS, PoolKeyError
from pipeline.errors import InputError
from pipeline.formats.pools import Pool
from pipeline.pools.pools_file import LoadedPoolsFile

_POOL_FOR_EACH = "Make a pool for each machine type."
_BY_YOURSELF = "You start its machines yourself. Remove the key, or use --for terraform."
_UNDER_OPERATOR = "Remove it, or use --for gpu-operator."
_NOT_BY_LABEL = "With DRA, a pod's claim says how a GPU is shared. Remove it."

# By consumer, each key that it has no place for, and what to do. All have a place for one
# `machine`, so that key stands for a list of them.
_LACKING = {
    "device-plugin": dict.fromkeys(("modules", "module_parameters", "driver_pod"), _UNDER_OPERATOR),
    "dra": dict.fromkeys(("mig", "time_slices", "mps", "resource"), _NOT_BY_LABEL),
    "gardener": {
        "machine": _POOL_FOR_EACH,
        "local_disks": "Gardener writes all of a node's user data. Remove it.",
    },
    "kops": dict.fromkeys(("reservation", "placement_group", "efa", "local_disks"), "Remove it."),
    "karpenter": {
        "max_surge": "It always starts a node before it drains one. Use `max_unavailable` alone."
    },
    "cluster-api": {"machine": _POOL_FOR_EACH},
    "kubeadm": dict.fromkeys(
        ("volume_gib", "capacity", "placement_group", "max_surge", "max_unavailable"), _BY_YOURSELF
    ),
}


def placeless_settings(
    pools_file: LoadedPoolsFile, consumers: Collection[str]
) -> Iterator[InputError]:
    for pool in pools_file.file.pools:
        for consumer in consumers:
            yield from _errors_of(pools_file, pool, consumer, _LACKING.get(consumer, {}))


def placeless_on_cloud(
    pools_file: LoadedPoolsFile, consumer: str, supported: Collection[str]
) -> Iterator[InputError]:
    """Yield an error for each key that is set and not `supported`. `consumer` names its cloud."""
    lacking = {
        key: _POOL_FOR_EACH if key == "machine" else "Remove it."
        for key in OPTIONAL_KEYS
        if key not in supported
    }
    for pool in pools_file.file.pools:
        yield from _errors_of(pools_file, pool, consumer, lacking)


def _errors_of(
    pools_file: LoadedPoolsFile, pool: Pool, consumer: str, lacking: Mapping[str, str]
) -> Iterator[InputError]:
    for key, hint in lacking.items():
        if key == "machine":
            setting, is_set = "several machine types", len(pool.machines) > 1
        else:
            setting, is_set = f"`{key}`", pool.is_set(key)
        if is_set:
            yield pools_file.pool_error(pool, key, f"{consumer} has no place for {setting}", hint)


@contextmanager
def cloud_errors_at(pools_file: LoadedPoolsFile, pool: Pool) -> Iterator[None]:
    """Make what a cloud's own code refuses point at the pool's key."""
    try:
        yield
    except PoolKeyError as error:
        raise pools_file.pool_error(pool, error.key, error.message, error.hint) from None
