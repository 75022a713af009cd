"""The warnings about a pool that hold for every consumer."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pipeline.formats.built_pairs import images_of
from pipeline.formats.kubernetes import replaces_containerd
from pipeline.formats.vendors import NVIDIA, TITLES
from pipeline.pools.cluster import Cluster, ResolvedPool
from pipeline.pools.fallback import mirror_warnings, mirrored_archives
from pipeline.pools.node_hardware import GPU_RESOURCE
from pipeline.pools.planning import image_needs
from pipeline.project.features.model import names_in
from pipeline.resolve.caveats import gate_caveat
from pipeline.resolve.fit import AUTODRIVER

# Debian's packages of older branches lack the programs.
_FIRST_DEBIAN_BRANCH_WITH_MPS = 550
_STOCK_TOOLKIT_WARNING = (
    "on stock nodes, a pod can take every GPU without asking for one, unless you have changed a "
    "default of the GPU Operator's toolkit. See "
    "docs/how-to/clusters/gpu-operator.md#pods-on-stock-nodes-can-take-every-gpu"
)


def warnings_of(cluster: Cluster, pool: ResolvedPool) -> Iterator[str]:
    """Yield the warnings about a pool that hold for every consumer."""
    yield from pool.choice.warnings
    flavor = pool.built_pair.pair.flavor
    if image := pool.built_pair.image:
        for judgement in image_needs(cluster.file, cluster.requirements).judgements(image):
            if judgement.answer == "unknown":
                yield f"flavor {flavor} {judgement.reason}"
    elif pool.vendor == NVIDIA:
        yield _STOCK_TOOLKIT_WARNING
    yield from _kubernetes_warnings(cluster, pool)
    if AUTODRIVER in names_in(flavor) and not cluster.requirements.picks_at_boot:
        yield f"flavor {flavor} installs its own driver: add --for device-plugin, not the operator"
    if pool.pool.fallback != "never":
        yield from mirror_warnings(cluster.source.manifest, mirrored_archives(cluster.pools_file))
        if caveat := gate_caveat(cluster.source.manifest):
            yield caveat
    can_surge = pool.pool.max_surge != 0
    if pool.pool.reservation and can_surge and cluster.requirements.makes_nodes:
        yield (
            "a node is replaced by starting another first, so a roll stalls if the reservation is "
            "full. Keep room in it, or set `max_surge: 0` where the cluster's manager takes that"
        )
    if pool.pin and pool.pin != pool.pool.driver:
        yield f"its nodes are pinned to {pool.pin}, as another driver is known to fail on them"
    if pool.pool.mps and int(pool.built_pair.driver.branch) < _FIRST_DEBIAN_BRANCH_WITH_MPS:
        yield (
            f"its installer has MPS only if driver {pool.built_pair.driver.version} was built from "
            "NVIDIA's runfile, which the manifest does not say. If not, its nodes offer no GPU"
        )
    if pool.vendor != NVIDIA:
        if cluster.file.mirror:
            yield f"`mirror` does not reach {TITLES[pool.vendor]}'s images: name them in a `patch`"
    elif GPU_RESOURCE not in pool.resources and not pool.uses_dra:
        yield (
            f"no accelerator label is set: the autoscaler would wait for ever for {GPU_RESOURCE}, "
            "which these nodes do not offer. It may buy a spare node while one starts"
        )


def _kubernetes_warnings(cluster: Cluster, pool: ResolvedPool) -> Iterator[str]:
    """Warn of a containerd that has ended, and of what the choice was not held to."""
    image = pool.built_pair.image
    if not image or replaces_containerd(image.flavor):
        return
    table, version = cluster.hardware.kubernetes, cluster.file.kubernetes
    yield from table.end_of_life_warnings(image.containerd, datetime.now(UTC).date())
    if version:
        for earlier in images_of(pool.choice.earlier):
            judgement = table.judge(earlier, version)
            if judgement.answer == "no":
                yield f"do not go back to {earlier.id}: {judgement.reason}"
    elif cluster.join_method:
        kubelet = image.components.get("kubelet")
        program = f"kubelet {kubelet}" if kubelet else f"containerd {image.containerd}"
        yield (
            f"{image.id} has {program}: set `kubernetes` to have it checked against the cluster's "
            "version"
        )
