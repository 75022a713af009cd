"""Helm values, NVIDIADriver objects and monitoring for the NVIDIA GPU Operator."""

from collections.abc import Sequence

import yaml

from pipeline.errors import InputError
from pipeline.formats.naming import GARDEN_LINUX_TAG
from pipeline.formats.oci_repository import OciRepository
from pipeline.host import shipped
from pipeline.pools import labels
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.exporters import garden_linux, operator_values
from pipeline.pools.exporters.files import ConsumerFiles, Object, kubernetes_object, yaml_file
from pipeline.resolve.caveats import driver_root_caveat
from pipeline.resolve.fit import unlisted_gpus

_MONITORING = shipped.IMAGES / "monitoring"
_PER_VERSION_WARNING = (
    f"drivers.yaml selects nodes by {labels.DRIVER}, and a change of that label stops their "
    "installers at once, with no drain. For a new cluster, set `gpu_operator: {drivers: per-pool}`"
    ". For a running one, follow docs/how-to/operate/switch-to-per-pool.md"
)


def export(cluster: Cluster) -> ConsumerFiles:
    """Make the chart's values, the NVIDIADriver objects, alerts and a dashboard."""
    if not (repository := cluster.source.repository):
        raise InputError(
            "the manifest names no registry, from which the operator would pull the installers",
            "Publish with --registry, or pass the --registry that holds them.",
        )
    files = {
        "values.yaml": yaml_file("Helm values for the GPU Operator.", _values(cluster)),
        "drivers.yaml": _drivers_file(cluster, repository),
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
    return ConsumerFiles(files, [*warnings, *per_version_warnings(cluster)])


def per_version_warnings(cluster: Cluster) -> list[tuple[str, str]]:
    """Warn that a changed label stops installers. The managers that relabel nodes repeat this."""
    requirements = cluster.requirements
    if cluster.file.gpu_operator.drivers or requirements.picks_at_boot or requirements.extension:
        return []
    return [("", _PER_VERSION_WARNING)]


def _drivers_file(cluster: Cluster, repository: OciRepository) -> str:
    """Return drivers.yaml.

    Objects for each pool cannot be the default. A cluster may run objects for each version, and
    nothing here shows that. Beside those, the new ones make the operator stop handing out drivers.
    In their place, they stop every installer at once.
    """
    tags = {built.installer.os_tag for pool in cluster.pools for built in pool.built_pairs}
    # In the drivers' file, since without it the operator skips those nodes in silence.
    rules = [garden_linux.version_rule()] if GARDEN_LINUX_TAG in tags else []
    if cluster.file.gpu_operator.drivers == "per-pool":
        purpose = "To apply. A changed driver then rolls through its pool, one node at a time."
        drivers = [_driver_of_pool(cluster, repository, pool) for pool in cluster.pools]
    else:
        purpose = "To apply. Each driver selects one value of one label, so no node matches two."
        versions = sorted({pool.built_pair.installer.version for pool in cluster.pools})
        drivers = [_driver_of_version(cluster, repository, version) for version in versions]
    return yaml_file(purpose, *rules, *drivers)


def _values(cluster: Cluster) -> Object:
    values = operator_values.for_pools(
        cluster.nodes,
        cluster.mig_strategy,
        is_stock=cluster.is_stock,
        runs_cuda_test=all(
            operator_values.can_run_cuda_test(pool.built_pair, pool.node_hardware, cluster.hardware)
            for pool in cluster.pools
        ),
    )
    node_name = {"sourceLabels": ["__meta_kubernetes_pod_node_name"], "targetLabel": "node"}
    monitor = {
        "enabled": True,
        # So that `pod` is the one that uses the GPU, and not the exporter.
        "honorLabels": True,
        "additionalLabels": _prometheus_labels(cluster),
        "relabelings": [node_name],
    }
    exporter = {"enabled": True, "serviceMonitor": monitor}
    return {**operator_values.ALWAYS, **values, "dcgmExporter": exporter}


def _prometheus_labels(cluster: Cluster) -> dict[str, str]:
    return dict(label.split("=") for label in cluster.file.prometheus_labels)


def _driver_of_pool(cluster: Cluster, repository: OciRepository, pool: ResolvedPool) -> Object:
    """Return an object whose name and selector outlast the driver, so that the operator rolls."""
    spec = _driver_spec(cluster, repository, [pool])
    spec["nodeSelector"] = {labels.POOL: pool.name}
    spec["upgradePolicy"] = operator_values.UPGRADE_POLICY
    name = f"gpubake-pool-{pool.name}"
    # The label tells it from an object for a version, which a switch deletes.
    own = {labels.POOL: pool.name}
    return kubernetes_object(
        operator_values.DRIVER_API, "NVIDIADriver", name, labels=own, spec=spec
    )


def _driver_of_version(cluster: Cluster, repository: OciRepository, version: str) -> Object:
    """Return an object as earlier releases wrote it. Any change would restart its installers."""
    pools = [pool for pool in cluster.pools if pool.built_pair.installer.version == version]
    spec = _driver_spec(cluster, repository, pools)
    spec["nodeSelector"] = {labels.DRIVER: version}
    name = f"gpubake-{version.replace('.', '-')}"
    return kubernetes_object(operator_values.DRIVER_API, "NVIDIADriver", name, spec=spec)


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
    version = pools[0].built_pair.installer.version
    return operator_values.driver_spec(
        repository.reference, version, cluster.file.pull_secret, extra_gpus
    )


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
