"""What a Shoot tells gpubake's Gardener extension about the pools of a pools file."""

from dataclasses import replace

from pydantic.alias_generators import to_camel

from pipeline.errors import InputError
from pipeline.formats.extension.provider_config import API_VERSION
from pipeline.formats.naming import EXTENSION_TYPE, GARDEN_LINUX
from pipeline.pools.cluster import Cluster, ConsumerRequirements, ResolvedPool
from pipeline.pools.exporters.files import Object
from pipeline.pools.node_hardware import LoadedPoolsFile

_SAME_IN_BOTH = ("gpu", "gpus", "nvswitch", "driver", "cuda", "time_slices", "resource")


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
    if requirements.picks_at_boot and settings.image_name in (None, GARDEN_LINUX):
        message = "the extension writes user data only for an image with a name of your own"
        raise pools_file.error(("gardener", "image_name"), message, "Set `gardener.image_name`.")
    if pools_file.file.autodriver.registry_auth_file and requirements.picks_at_boot:
        message = "the extension gives nodes no password"
        hint = "Remove it, and let the nodes log in by their role."
        raise pools_file.error(("autodriver", "registry_auth_file"), message, hint)
    return replace(requirements, extension=True, operator=not requirements.picks_at_boot)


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
    config["pools"] = [_pool_entry(cluster, pool) for pool in cluster.pools]
    return {"type": EXTENSION_TYPE, "providerConfig": config}


def node_config(cluster: Cluster, pool: ResolvedPool) -> Object:
    """Return the `providerConfig` of the image of a pool whose nodes pick their driver."""
    config = {"apiVersion": API_VERSION, "kind": "NodeConfig", "pickDriver": True}
    return {
        **config,
        "channel": cluster.source.channel,
        **({"driver": pool.pin} if pool.pin else {}),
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
    if cluster.file.flavor:
        entry["flavor"] = cluster.file.flavor
    # The extension has the manifest's tables, and not those of this file.
    machine = pool.node_hardware.machine
    if any(row.name.lower() == machine.name.lower() for row in cluster.file.extra_machines):
        entry |= {"gpu": machine.gpu.pci_id, "gpus": machine.gpu_count}
        if machine.has_nvswitch is not None:
            entry["nvswitch"] = machine.has_nvswitch
    return entry
