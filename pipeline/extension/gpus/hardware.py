"""Finds a Shoot's GPU pools, and what their nodes have and offer."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic.alias_generators import to_camel

from pipeline.errors import InputError, raise_all
from pipeline.extension.gpus.problem import Reason, ShootProblem
from pipeline.extension.shoot import WorkerPool
from pipeline.formats import mig
from pipeline.formats.extension.provider_config import GpuConfig, PoolConfig, field_error
from pipeline.formats.hardware import Cloud
from pipeline.formats.pools import MigStrategy, Pool, PoolsFile
from pipeline.formats.user_file.document import Document, Place
from pipeline.formats.vendors import NVIDIA, TITLES
from pipeline.pools import labels
from pipeline.pools.exporters import sharing
from pipeline.pools.node_hardware import NodeHardware, listed_machine, node_hardware_of
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.hardware import Hardware

# The settings that a providerConfig and a pools file have in common.
_SHARED = (
    "gpu",
    "gpus",
    "nvswitch",
    "driver",
    "cuda",
    "mig",
    "time_slices",
    "resource",
    "modules",
    "module_parameters",
)
# The setting that calls for each label of sharing.
_SETTING_OF = {labels.MIG_LAYOUT: "mig", labels.PLUGIN_CONFIG: "timeSlices"}
_NO_SHARING = {labels.MIG_LAYOUT: mig.WHOLE, labels.PLUGIN_CONFIG: sharing.DEFAULT_PLUGIN_CONFIG}


@dataclass(frozen=True)
class GpuPool:
    """A worker pool whose GPUs the extension serves."""

    worker: WorkerPool
    config: PoolConfig
    node: NodeHardware

    @property
    def name(self) -> str:
        return self.worker.name

    @property
    def missing_labels(self) -> dict[str, str]:
        """The labels that its sharing needs, and that the Shoot does not give its nodes."""
        needed = labels.sharing_labels(self.node)
        return {key: value for key, value in needed.items() if key not in self.worker.labels}


@dataclass(frozen=True)
class GpuPools:
    # Those with NVIDIA's GPUs, whose driver is the extension's to choose.
    pools: Sequence[GpuPool]
    # Those with AMD's or Intel's, whose driver is in their image.
    in_tree: Sequence[GpuPool]
    strategy: MigStrategy
    # About the pools with GPUs that are not among them.
    problems: Sequence[ShootProblem]


@dataclass(frozen=True)
class _ProviderConfigDocument(Document):
    """Makes the errors of a pools file point into the providerConfig.

    `data` lists the index there of each pool.
    """

    def error(self, place: Place, message: str, hint: str = "") -> InputError:
        _, index, key = place
        return field_error(("pools", self.data[index], to_camel(str(key))), message, hint)


def find_gpu_pools(
    workers: Sequence[WorkerPool],
    config: GpuConfig,
    hardware: Hardware,
    cloud: Cloud | None,
    vendors: Collection[str] = (),
) -> GpuPools:
    """Raises `InputError` if a pool's settings do not suit its machine.

    `vendors` are those besides NVIDIA that the landscape has a store for.
    """
    problems = []
    served = []
    described = []
    for worker in workers:
        settings = config.pool(worker.name)
        if not settings.managed or worker.picks_driver:
            continue
        is_listed = bool(listed_machine(hardware, worker.machine, cloud))
        if is_listed or settings.gpu or worker.attached_gpus:
            served.append(worker)
            described.append(_as_pool(worker, settings, is_listed=is_listed))
        elif worker.has_gpus or settings in config.pools:
            text = (
                f"Pool {worker.name}: gpubake does not know the GPUs of {worker.machine}. Give "
                "the pool `gpu` and `gpus` in the extension's providerConfig, or `managed: false`."
            )
            problems.append(ShootProblem(Reason.NO_DRIVER, text))

    nodes, strategy = node_hardware_of(_as_pools_file(described, config, cloud), hardware)
    found = [
        GpuPool(worker, config.pool(worker.name), node)
        for worker, node in zip(served, nodes, strict=True)
    ]
    pools = [pool for pool in found if pool.node.vendor == NVIDIA]
    others = [pool for pool in found if pool.node.vendor != NVIDIA]
    in_tree = [pool for pool in others if pool.node.vendor in vendors]
    problems += [_no_store(pool) for pool in others if pool.node.vendor not in vendors]
    raise_all(error for pool in pools for error in _label_conflicts(pool, config))
    problems += [problem for pool in pools for problem in _leftover_labels(pool)]
    if pools:
        problems += _self_picking_problems(workers)
    # With `none`, the MIG manager would be gone just when a pool's GPUs must be made whole again.
    return GpuPools(pools, in_tree, "single" if strategy == "none" else strategy, problems)


def _no_store(pool: GpuPool) -> ShootProblem:
    return ShootProblem(
        Reason.NO_DRIVER,
        f"Pool {pool.name}: its GPUs are {TITLES[pool.node.vendor]}'s, and the landscape has no "
        "store for those. Ask its operator to set `vendor_manifests`, or give the pool `managed: "
        "false` in the extension's providerConfig.",
    )


def _as_pool(worker: WorkerPool, config: PoolConfig, *, is_listed: bool) -> Pool:
    """For a machine type that no table has, the Shoot tells the processor and attached GPUs."""
    settings = {key: getattr(config, key) for key in _SHARED}
    if not is_listed:
        settings["arch"] = worker.arch
        if worker.attached_gpus and not config.gpu:
            settings["gpu"], settings["gpus"] = worker.attached_gpus
    return Pool.model_construct(name=worker.name, machines=(worker.machine,), max=0, **settings)


def _as_pools_file(
    pools: Sequence[Pool], config: GpuConfig, cloud: Cloud | None
) -> LoadedPoolsFile:
    file = PoolsFile.model_construct(
        format=1, pools=tuple(pools), mig_strategy=config.mig_strategy, cloud=cloud
    )
    indexes = [_index_of(pool.name, config) for pool in pools]
    return LoadedPoolsFile(Path(), _ProviderConfigDocument("", indexes, {}), file)


def _index_of(pool: str, config: GpuConfig) -> int | None:
    return next((i for i, entry in enumerate(config.pools) if entry.name == pool), None)


def _label_conflicts(pool: GpuPool, config: GpuConfig) -> Iterator[InputError]:
    """Yield an error for each label that Gardener and the extension would set in turn."""
    for label, needed in labels.sharing_labels(pool.node).items():
        if pool.worker.labels.get(label, needed) != needed:
            yield field_error(
                ("pools", _index_of(pool.name, config) or 0, _SETTING_OF[label]),
                f"it needs {label}={needed}, and the worker pool has {pool.worker.labels[label]}",
                "Remove that label from the worker pool.",
            )


def _leftover_labels(pool: GpuPool) -> Iterator[ShootProblem]:
    """Such a label names a configuration that the shoot lacks, or one of another pool's."""
    needed = labels.sharing_labels(pool.node)
    for label, neutral in _NO_SHARING.items():
        value = pool.worker.labels.get(label, neutral)
        if label not in needed and value != neutral:
            yield ShootProblem(
                Reason.UNSUPPORTED,
                f"Pool {pool.name}: the worker pool has the label {label}={value}, and no "
                f"`{_SETTING_OF[label]}` in the extension's providerConfig. Its nodes may offer no "
                "GPUs. Remove the label, or add the setting.",
            )


def _self_picking_problems(workers: Sequence[WorkerPool]) -> list[ShootProblem]:
    return [
        ShootProblem(
            Reason.UNSUPPORTED,
            f"Pool {worker.name}: its nodes pick their own driver, and the GPU Operator of the "
            "other pools would act on them too. Set `pickDriver` for all GPU pools, or for none.",
        )
        for worker in workers
        if worker.picks_driver
    ]
