"""What a pool needs to train across nodes over Amazon's Elastic Fabric Adapter (EFA)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pipeline.pools import air_gap, labels
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters.files import ConsumerFiles, Object, yaml_file
from pipeline.pools.patching import merged_values


@dataclass(frozen=True)
class NetworkInterface:
    card: int
    device: int
    type: Literal["interface", "efa-only"]


def interfaces_of(pool: ResolvedPool) -> list[NetworkInterface]:
    """Return AWS's baseline: one interface with an address, and an EFA on each card that has one.

    An `efa-only` interface has no address, so the node's routes and its CNI never meet it.
    """
    if not pool.pool.efa:
        return []
    adapters = [
        NetworkInterface(card, device=1 if card == 0 else 0, type="efa-only")
        for card in pool.node_hardware.machine.efa_cards
    ]
    return [NetworkInterface(0, 0, "interface"), *adapters]


def plugin_files(cluster: Cluster) -> ConsumerFiles:
    """Make the values of the chart whose device plugin offers the adapters to pods."""
    pools = [pool for pool in cluster.pools if pool.pool.efa]
    if not pools:
        return ConsumerFiles({}, list(_warnings(cluster)))
    types = sorted({machine.name for pool in pools for machine in pool.node_hardware.machines})
    values: Object = {
        "nodeSelector": {labels.EFA: "true"},
        "tolerations": labels.tolerations_for([pool.pool for pool in pools]),
        # In place of the chart's own list, which may lack a new type.
        "supportedInstanceLabels": {"keys": ["node.kubernetes.io/instance-type"], "values": types},
    }
    chart = air_gap.chart_images(cluster.pools_file, "efa", ["image"])
    values = merged_values(values, chart.values if chart else {})
    files = {"efa-values.yaml": yaml_file("Helm values for aws-efa-k8s-device-plugin.", values)}
    images = {"efa": chart.images if chart else None}
    return ConsumerFiles(files, list(_warnings(cluster)), chart_images=images)


def _warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    for pool in cluster.pools:
        image = pool.built_pair.image
        can_use_efa = pool.node_hardware.machine.has_efa and image and "efa" in image.capabilities
        if pool.pool.efa and not pool.zones:
            yield pool.name, "EFA does not cross zones, so keep its nodes in one; set `zones`"
        elif can_use_efa and not pool.pool.efa:
            yield pool.name, "its machine and its image have EFA; to use that, set `efa: true`"
