"""For a cluster without the operator: NVIDIA's device plugin, and the nodes' user data."""

from pipeline.errors import raise_all
from pipeline.pools import air_gap, labels
from pipeline.pools.cluster import Cluster
from pipeline.pools.exporters import autodriver, sharing
from pipeline.pools.exporters.files import (
    ConsumerFiles,
    Object,
    kubernetes_object,
    yaml_file,
)
from pipeline.pools.patching import merged_values

_HANDLER = "nvidia"


def export(cluster: Cluster) -> ConsumerFiles:
    """Make the chart's values, a RuntimeClass, and each pool's user data."""
    raise_all(
        cluster.pools_file.pool_error(
            pool.pool,
            "mig",
            "nothing would set its MIG layout up",
            "Use --for gpu-operator, whose MIG manager does, or `time_slices`.",
        )
        for pool in cluster.pools
        if pool.node_hardware.has_mig
    )
    runtime_class = kubernetes_object("node.k8s.io/v1", "RuntimeClass", _HANDLER, handler=_HANDLER)
    chart = air_gap.chart_images(cluster.pools_file, "device_plugin", ["image"])
    values = merged_values(_values(cluster), chart.values if chart else {})
    images = {"device_plugin": chart.images if chart else None}
    files = {
        "values.yaml": yaml_file("Helm values for NVIDIA's device plugin.", values),
        "runtimeclass.yaml": yaml_file("To apply before the chart.", runtime_class),
    }
    warnings = list(autodriver.login_warnings(cluster))
    if cluster.requirements.extension:
        # It writes the nodes' user data itself.
        return ConsumerFiles(files, warnings, chart_images=images)
    for pool in cluster.pools:
        files[f"user-data-{pool.name}.cfg"] = autodriver.user_data(cluster, pool)
        if pool.pool.local_disks and not cluster.requirements.makes_nodes:
            warnings.append((pool.name, "run `setup-local-disks raid0` before its kubelet starts"))
    return ConsumerFiles(
        files, warnings, is_secret=autodriver.has_secret(cluster), chart_images=images
    )


def _values(cluster: Cluster) -> Object:
    # In place of the chart's terms, which need Node Feature Discovery.
    terms = [{"matchExpressions": [{"key": labels.POOL, "operator": "Exists"}]}]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    values: Object = {
        "runtimeClassName": _HANDLER,
        "nvidiaDriverRoot": "/run/nvidia/driver",
        "deviceListStrategy": "cdi-cri",
        # The image's runtime honours the plugin's NVIDIA_VISIBLE_DEVICES only if it is privileged.
        "securityContext": {"privileged": True},
        "affinity": {"nodeAffinity": required},
    }
    if any(pool.taints for pool in cluster.file.pools):
        values["tolerations"] = labels.tolerations_for(cluster.file.pools)
    if configs := sharing.plugin_configs(cluster.nodes, cluster.mig_strategy):
        values["config"] = {"default": sharing.DEFAULT_PLUGIN_CONFIG, "map": configs}
    return values
