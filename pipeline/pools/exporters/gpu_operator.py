"""Helm values, NVIDIADriver objects and monitoring for the NVIDIA GPU Operator."""

from collections.abc import Iterator, Sequence

import yaml

from pipeline.errors import InputError
from pipeline.formats.digests import digest_of
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.settings.modules import parameter_files
from pipeline.formats.settings.nodes import DriverPod
from pipeline.formats.vendors import NVIDIA
from pipeline.host import shipped
from pipeline.pools import air_gap, labels
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import garden_linux, operator_values
from pipeline.pools.exporters.files import (
    ConsumerFiles,
    Object,
    kubernetes_object,
    yaml_file,
)
from pipeline.pools.patching import merged_values, patched
from pipeline.resolve.caveats import driver_root_caveat
from pipeline.resolve.fit import unlisted_gpus

_MONITORING = shipped.IMAGES / "monitoring"
# The places in the chart's values that name an image which every cluster pulls.
_ALWAYS_PULLED = ("operator", "validator", "driver.manager", "node-feature-discovery.image")
# The chart's own for Node Feature Discovery.
_CONTROL_PLANE = {
    "key": "node-role.kubernetes.io/control-plane",
    "operator": "Exists",
    "effect": "NoSchedule",
}
_PER_VERSION_WARNING = (
    f"drivers.yaml selects nodes by {labels.DRIVER}, and a change of that label stops their "
    "installers at once, with no drain. For a new cluster, set `gpu_operator: {drivers: per-pool}`"
    ". For a running one, follow docs/how-to/operate/switch-to-per-pool.md"
)


def export(cluster: Cluster) -> ConsumerFiles:
    """Make the chart's values, the NVIDIADriver objects, alerts and a dashboard."""
    values = operator_values.for_pools(
        cluster.nodes,
        cluster.mig_strategy,
        is_stock=cluster.is_stock,
        runs_cuda_test=all(
            operator_values.can_run_cuda_test(pool.built_pair, pool.node_hardware, cluster.hardware)
            for pool in cluster.pools
        ),
    )
    parts = ["devicePlugin", "gfd", "dcgmExporter"]
    parts += [part for part in ("toolkit", "migManager") if values[part]["enabled"]]
    return files_with(cluster, "gpu-operator", {**operator_values.ALWAYS, **values}, parts)


def files_with(
    cluster: Cluster, consumer: str, values: Object, parts: Sequence[str]
) -> ConsumerFiles:
    """Make the operator's files. `parts` are those of its chart that these values let run."""
    if not (repository := cluster.source.repository):
        raise InputError(
            "the manifest names no registry, from which the operator would pull the installers",
            "Publish with --registry, or pass the --registry that holds them.",
        )
    chart = air_gap.chart_images(cluster.pools_file, "gpu_operator", [*_ALWAYS_PULLED, *parts])
    values = {**values, "dcgmExporter": _exporter_values(cluster), **_toleration_values(cluster)}
    values = merged_values(values, chart.values if chart else {})
    files = {
        "values.yaml": yaml_file("Helm values for the GPU Operator.", values),
        "drivers.yaml": _drivers_file(cluster, consumer, repository),
        "alerts.yaml": yaml_file("To apply, with the Prometheus Operator.", _alerts(cluster)),
        "dashboard.yaml": yaml_file("To apply, with Grafana's sidecar.", _dashboard(cluster)),
    }
    warnings = [
        (pool.name, caveat)
        for pool in cluster.pools
        for built in pool.built_pairs
        if (caveat := driver_root_caveat(built))
    ]
    if cluster.source.manifest.serial is None:
        warnings.append(("", f"the manifest is not published: {repository} may lack its tags"))
    warnings += per_version_warnings(cluster)
    warnings += _switch_warnings(cluster)
    images = {"gpu_operator": chart.images if chart else None}
    return ConsumerFiles(files, warnings, chart_images=images)


def per_version_warnings(cluster: Cluster) -> list[tuple[str, str]]:
    """Warn that a changed label stops installers. The managers that relabel nodes repeat this."""
    requirements = cluster.requirements
    if NVIDIA not in cluster.vendors:
        return []
    if cluster.file.gpu_operator.drivers or requirements.picks_at_boot or requirements.extension:
        return []
    return [("", _PER_VERSION_WARNING)]


def _switch_warnings(cluster: Cluster) -> Iterator[tuple[str, str]]:
    """Warn that a pool's object of the other kind must go, since it selects the same nodes."""
    if cluster.file.gpu_operator.drivers != "per-pool":
        return
    for pool in (each for each in cluster.pools if each.pool.fallback != "never"):
        other = labels.pool_object_name(pool.name, is_fallback=not pool.built_pair.is_fallback)
        text = (
            f"if the cluster has the NVIDIADriver {other}, drain the pool and delete that first. "
            "The operator refuses two objects for one node"
        )
        yield pool.name, text


def _drivers_file(cluster: Cluster, consumer: str, repository: OciRepository) -> str:
    """Return drivers.yaml.

    Objects for each pool cannot be the default. A cluster may run objects for each version, and
    nothing here shows that. Beside those, the new ones make the operator stop handing out drivers.
    In their place, they stop every installer at once.
    """
    tags = {built.installer.os_tag for built in cluster.built_pairs}
    # In the drivers' file, since without it the operator skips those nodes in silence.
    rules = [garden_linux.version_rule()] if GARDEN_LINUX_TAG in tags else []
    groups: dict[str, list[ResolvedPool]] = {}
    if cluster.file.gpu_operator.drivers == "per-pool":
        purpose = "To apply. A changed driver then rolls through its pool, one node at a time."
        groups = {pool.name: [pool] for pool in cluster.pools}
    else:
        purpose = "To apply. Each driver selects one value of one label, so no node matches two."
        for pool in sorted(cluster.pools, key=lambda pool: pool.labels[labels.DRIVER]):
            groups.setdefault(pool.labels[labels.DRIVER], []).append(pool)
    objects = [
        content
        for pools in groups.values()
        for content in _driver_objects(cluster, consumer, repository, pools)
    ]
    return yaml_file(purpose, *rules, *objects)


def _toleration_values(cluster: Cluster) -> Object:
    """Let the operator's pods onto nodes with more taints. Helm replaces a list as a whole."""
    tolerations = labels.tolerations_for(cluster.file.pools)
    if tolerations == [labels.TOLERATION]:
        return {}
    return {
        "daemonsets": {"tolerations": tolerations},
        "node-feature-discovery": {"worker": {"tolerations": [_CONTROL_PLANE, *tolerations]}},
    }


def _exporter_values(cluster: Cluster) -> Object:
    node_name = {"sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "node"}
    monitor = {
        "enabled": True,
        # So that `pod` is the one that uses the GPU, and not the exporter.
        "honorLabels": True,
        "additionalLabels": _prometheus_labels(cluster),
        "relabelings": [node_name],
    }
    return {"enabled": True, "serviceMonitor": monitor}


def _prometheus_labels(cluster: Cluster) -> dict[str, str]:
    return dict(label.split("=") for label in cluster.file.prometheus_labels)


def _driver_objects(
    cluster: Cluster, consumer: str, repository: OciRepository, pools: Sequence[ResolvedPool]
) -> list[Object]:
    """Return the NVIDIADriver of pools with one driver and the same settings, after its ConfigMap.

    Without such settings, an object for a version is as earlier releases wrote it. Any change
    would restart its installers.
    """
    pool = pools[0].pool
    completed = pools[0].node_hardware.pool_on(pools[0].built_pair)
    spec = _driver_spec(cluster, repository, pools)
    is_per_pool = cluster.file.gpu_operator.drivers == "per-pool"
    if is_per_pool:
        # Its name and its selector outlast the driver, so that the operator rolls. Its label
        # tells it from an object for a version, which a switch deletes.
        name = labels.pool_object_name(pool.name, is_fallback=pools[0].built_pair.is_fallback)
        own_labels = {labels.POOL: pool.name}
        spec["nodeSelector"] = own_labels
    else:
        value = pools[0].labels[labels.DRIVER]
        name, own_labels = labels.object_name_for(value), {}
        spec["nodeSelector"] = {labels.DRIVER: value}
    if is_per_pool or pool.driver_pod.has_upgrade_settings:
        spec["upgradePolicy"] = _upgrade_policy(pool.driver_pod)
    if completed.modules:
        spec["kernelModuleType"] = completed.modules
    # The operator adds the GPU's toleration itself.
    if own := [each for each in labels.tolerations_for([pool]) if each != labels.TOLERATION]:
        spec["tolerations"] = own
    objects = []
    if files := parameter_files(completed.module_parameters):
        # The operator rolls when the name changes, and not when the content does.
        config = f"{name}-{digest_of(files)[:10]}"
        spec["kernelModuleConfig"] = {"name": config}
        place = cluster.file.namespace
        objects.append(kubernetes_object("v1", "ConfigMap", config, namespace=place, data=files))
    driver = kubernetes_object(
        operator_values.DRIVER_API, "NVIDIADriver", name, labels=own_labels, spec=spec
    )
    return [*objects, patched(cluster.pools_file, pool, consumer, "NVIDIADriver", driver)]


def _upgrade_policy(settings: DriverPod) -> Object:
    policy: Object = {
        **operator_values.UPGRADE_POLICY,
        "autoUpgrade": settings.automatic,
        "maxParallelUpgrades": settings.parallel,
    }
    if settings.parallel > 1:
        # The default of 25% would hold it lower.
        policy["maxUnavailable"] = settings.parallel
    if settings.wait_for:
        policy["waitForCompletion"] = {
            "podSelector": ",".join(settings.wait_for),
            "timeoutSeconds": settings.wait_minutes * 60,
        }
    return policy


def _driver_spec(
    cluster: Cluster, repository: OciRepository, pools: Sequence[ResolvedPool]
) -> Object:
    """Say which installer to run, for pools that have one driver."""
    extra_gpus = {
        gpu.pci_id: pool.choice.resolution.module_type
        for pool in pools
        for built in pool.built_pairs
        for gpu in unlisted_gpus(built, pool.node_hardware.gpus)
    }
    built = pools[0].built_pair
    spec = operator_values.driver_spec(
        repository.reference, built.installer.operator_version, cluster.file.pull_secret, extra_gpus
    )
    return operator_values.as_fallback(spec, cluster.file.fallback) if built.is_fallback else spec


def _alerts(cluster: Cluster) -> Object:
    return kubernetes_object(
        "monitoring.coreos.com/v1",
        "PrometheusRule",
        "gpubake-gpus",
        namespace=cluster.file.namespace,
        labels=_prometheus_labels(cluster),
        spec=yaml.safe_load((_MONITORING / "alerts.yaml").read_text()),
    )


def _dashboard(cluster: Cluster) -> Object:
    return kubernetes_object(
        "v1",
        "ConfigMap",
        "gpubake-dashboard",
        namespace=cluster.file.namespace,
        labels={"grafana_dashboard": "1"},
        data={"gpubake-gpus.json": (_MONITORING / "dashboard.json").read_text()},
    )
