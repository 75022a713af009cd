"""A worker pool of a Shoot on AWS."""

from pipeline.formats.built_pairs import BuiltPair
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import amis, efa, garden_linux, gardener_extension
from pipeline.pools.exporters.files import Object
from pipeline.pools.node_hardware import GPU_RESOURCE
from pipeline.pools.patching import patched

AWS_API = "aws.provider.extensions.gardener.cloud/v1alpha1"
CRI = {"name": "containerd"}
_CONFIG_HEAD = {"apiVersion": AWS_API, "kind": "WorkerConfig"}
_MARKET_TYPES = {"spot": "spot", "block": "capacity-block"}


def gardener_version(built: BuiltPair) -> str:
    version = built.pair.os_version
    return version if built.image else garden_linux.profile_version(version)


def worker_of(cluster: Cluster, pool: ResolvedPool, image_name: str) -> Object:
    worker: Object = {
        "name": pool.name,
        "minimum": pool.pool.min,
        "maximum": pool.pool.max,
        **pool.rolling_limits,
        "machine": {
            "type": pool.node_hardware.machine_type,
            "architecture": pool.built_pair.pair.arch,
            "image": {"name": image_name, "version": gardener_version(pool.built_pair)},
        },
        "cri": CRI,
        "volume": {"type": "gp3", "size": f"{pool.volume_gib}Gi"},
        "zones": list(pool.zones),
        "labels": dict(pool.labels),
        "taints": pool.taints,
        # Where they are allowed, Gardener's system pods tolerate the pool's taints.
        "systemComponents": {"allow": cluster.file.gardener.system_components},
    }
    if cluster.requirements.picks_at_boot:
        worker["machine"]["image"]["providerConfig"] = gardener_extension.node_config(cluster, pool)
    if config := _provider_config(cluster, pool):
        worker["providerConfig"] = config
    worker = patched(cluster.pools_file, pool.pool, "gardener", "Worker", worker)
    if isinstance(worker.get("providerConfig"), dict):
        worker["providerConfig"] = _CONFIG_HEAD | worker["providerConfig"]
    return worker


def _provider_config(cluster: Cluster, pool: ResolvedPool) -> Object:
    config: Object = {}
    given, resources = pool.pool, pool.planned_resources
    # Scale from zero would otherwise count the machine type's whole GPUs, and nothing else.
    if resources != {GPU_RESOURCE: len(pool.node_hardware.layouts)}:
        gpus = resources.pop(GPU_RESOURCE, 0)
        config["nodeTemplate"] = {"capacity": {"gpu": gpus, **resources}}
    if given.capacity in _MARKET_TYPES:
        config["instanceMarketOptions"] = {"marketType": _MARKET_TYPES[given.capacity]}
    if given.reservation:
        config["capacityReservation"] = {"capacityReservationId": given.reservation}
    if given.placement_group and not amis.is_placement_id(given.placement_group):
        message = "Gardener takes a placement group by its id, and not by its name"
        raise cluster.pools_file.pool_error(given, "placement_group", message, "Write pg-...")
    if given.placement_group:
        config["placement"] = {"groupId": given.placement_group}
    if interfaces := efa.interfaces_of(pool):
        config["networkInterfaces"] = [
            {"networkCardIndex": each.card, "deviceIndex": each.device, "type": each.type}
            for each in interfaces
        ]
    return config
