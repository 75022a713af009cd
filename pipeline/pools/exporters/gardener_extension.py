"""What a Shoot tells gpubake's Gardener extension about the pools of a pools file."""

from collections.abc import Iterator
from dataclasses import replace

from pydantic.alias_generators import to_camel

from pipeline.errors import InputError, raise_all
from pipeline.formats.extension.provider_config import API_VERSION
from pipeline.formats.naming import EXTENSION_TYPE, GARDEN_LINUX
from pipeline.formats.settings.fallback import FallbackSharing
from pipeline.formats.vendors import NVIDIA
from pipeline.pools.cluster import Cluster, ConsumerRequirements, ResolvedPool
from pipeline.pools.exporters.files import Object
from pipeline.pools.in_tree import CONSUMER_OF
from pipeline.pools.pools_file import LoadedPoolsFile

_SAME_IN_BOTH = (
    "gpu",
    "gpus",
    "nvswitch",
    "driver",
    "cuda",
    "time_slices",
    "resource",
    "modules",
    "module_parameters",
    "fallback",
)


def requirements_with(
    pools_file: LoadedPoolsFile, requirements: ConsumerRequirements
) -> ConsumerRequirements:
    """Add what the extension asks of the pools, if the file names it, to a run for Gardener."""
    settings = pools_file.file.gardener
    if not settings.has_gpubakes_extension:
        if requirements.picks_at_boot:
            raise InputError(
                "Gardener writes all of a node's user data, and device-plugin needs some of its "
                "own",
                "Use --for gpu-operator with Gardener. Or, if your landscape has gpubake's "
                "extension, set `gardener.extension` to gpubake.",
            )
        return requirements
    if requirements.operator:
        message = "the extension installs the GPU Operator, and the shoot must not have two"
        raise pools_file.error(("gardener", "extension"), message, "Drop --for gpu-operator.")
    if requirements.picks_at_boot and settings.image_name_for(NVIDIA) in (None, GARDEN_LINUX):
        message = "the extension writes user data only for an image with a name of your own"
        raise pools_file.error(("gardener", "image_name"), message, "Set `gardener.image_name`.")
    if pools_file.file.autodriver.registry_auth_file and requirements.picks_at_boot:
        message = "the extension gives nodes no password"
        hint = "Remove it, and let the nodes log in by their role."
        raise pools_file.error(("autodriver", "registry_auth_file"), message, hint)
    if not requirements.picks_at_boot:
        raise_all(_settings_without_a_place(pools_file))
    return replace(requirements, extension=True, operator=not requirements.picks_at_boot)


def _settings_without_a_place(pools_file: LoadedPoolsFile) -> Iterator[InputError]:
    """Its pods tolerate every taint, so a pool's tolerations need no place."""
    if pools_file.file.mirror:
        message = "the landscape's operator decides where the extension's images come from"
        yield pools_file.error(("mirror",), message, "Remove `mirror`.")
    for pool in pools_file.file.pools:
        given = {
            "mps": pool.mps,
            "driver_pod": pool.driver_pod.has_upgrade_settings,
            "patch": not pool.patch.keys().isdisjoint(CONSUMER_OF.values()),
        }
        for key in (key for key, is_given in given.items() if is_given):
            message = f"the Gardener extension has no place for this `{key}`"
            yield pools_file.pool_error(pool, key, message, "Remove it.")


def shoot_entry(cluster: Cluster) -> Object:
    """Return the entry of the Shoot's `extensions`.

    It pins only the drivers that the pools file pins. The extension chooses the others.
    """
    config: Object = {
        "apiVersion": API_VERSION,
        "kind": "GPUConfig",
        "channel": cluster.source.channel,
    }
    if cluster.mig_strategy != "none":
        config["migStrategy"] = cluster.mig_strategy
    if cluster.file.pull_secret:
        config["pullSecret"] = cluster.file.pull_secret
    sharing = set(FallbackSharing.model_fields)
    if given := cluster.file.fallback.model_dump(include=sharing, exclude_defaults=True):
        config["fallback"] = given
    config["pools"] = [_pool_entry(cluster, pool) for pool in cluster.pools]
    return {"type": EXTENSION_TYPE, "providerConfig": config}


def node_config(cluster: Cluster, pool: ResolvedPool) -> Object:
    """Return the `providerConfig` of the image of a pool whose nodes pick their driver."""
    config = {"apiVersion": API_VERSION, "kind": "NodeConfig", "pickDriver": True}
    return {
        **config,
        "channel": cluster.source.channel,
        **({"driver": pool.pin} if pool.pin else {}),
        **({"fallback": True} if pool.pool.fallback != "never" else {}),
    }


def _pool_entry(cluster: Cluster, pool: ResolvedPool) -> Object:
    given = pool.pool.model_dump(mode="json", include=set(_SAME_IN_BOTH), exclude_defaults=True)
    entry: Object = {"name": pool.name, **{to_camel(key): value for key, value in given.items()}}
    if pool.pool.mig:
        entry["mig"] = [
            {"gpus": list(group.gpus), "layout": group.layout}
            if group.gpus
            else {"layout": group.layout}
            for group in pool.pool.mig
        ]
    if flavor := pool.pool.flavor or cluster.file.flavor:
        entry["flavor"] = flavor
    # The extension has the manifest's tables, and not those of this file.
    machine = pool.node_hardware.machine
    if any(row.name.lower() == machine.name.lower() for row in cluster.file.extra_machines):
        entry |= {"gpu": machine.gpu.pci_id, "gpus": machine.gpu_count}
        if machine.has_nvswitch is not None:
            entry["nvswitch"] = machine.has_nvswitch
    return entry
