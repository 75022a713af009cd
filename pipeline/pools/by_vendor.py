"""Plans a cluster whose pools have GPUs of any vendors: each vendor's from its own manifest."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.errors import InputError, raise_all
from pipeline.formats.vendors import NVIDIA, KnownVendor
from pipeline.pools.cluster import Cluster, ConsumerRequirements, ReleaseSource, UnservedError
from pipeline.pools.node_hardware import NodeHardware, node_hardware_of
from pipeline.pools.planning import plan_cluster, with_cloud
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.no_match import NothingFits
from pipeline.resolve.vendors import manifest_for, with_all_tables


def plan_by_vendor(
    pools_file: LoadedPoolsFile, source: ReleaseSource, requirements: ConsumerRequirements
) -> dict[KnownVendor, Cluster]:
    """Return a cluster with each vendor's pools. Raises `UnservedError` for those of all."""
    tables = with_all_tables(source.manifests)
    nodes, _ = node_hardware_of(pools_file, pools_file.hardware(tables))
    raise_all(filter(None, (_manifest_error(pools_file, source, node) for node in nodes)))
    requirements = with_cloud(pools_file, requirements, nodes)
    parts = {}
    refusals: dict[str, NothingFits] = {}
    for vendor in dict.fromkeys(node.vendor for node in nodes):
        own = [node for node in nodes if node.vendor == vendor]
        manifest = manifest_for(source.manifests, own[0].gpus)
        try:
            parts[vendor] = plan_cluster(
                pools_file.with_only([node.pool for node in own]),
                replace(source, manifest=manifest.model_copy(update={"tables": tables.tables})),
                requirements.for_vendor(vendor),
            )
        except UnservedError as unserved:
            refusals |= unserved.refusals
    if refusals:
        raise UnservedError(refusals)
    return parts


def joined(pools_file: LoadedPoolsFile, parts: Sequence[Cluster]) -> Cluster:
    """Return one cluster with all pools, in the file's order. NVIDIA's part gives its settings."""
    main = next((part for part in parts if part.vendors == [NVIDIA]), parts[0])
    if len({part.join_method for part in parts}) > 1:
        flavors = sorted({pool.built_pair.pair.flavor for part in parts for pool in part.pools})
        message = f"the flavors {' and '.join(flavors)} do not join a cluster in the same way"
        raise pools_file.error((), message, "Set `flavor`.")
    by_name = {pool.name: pool for part in parts for pool in part.pools}
    pools = tuple(by_name[pool.name] for pool in pools_file.file.pools)
    return replace(main, pools_file=pools_file, pools=pools)


def _manifest_error(
    pools_file: LoadedPoolsFile, source: ReleaseSource, node: NodeHardware
) -> InputError | None:
    try:
        manifest_for(source.manifests, node.gpus)
    except InputError as error:
        key = "gpu" if node.pool.gpu else "machine"
        return pools_file.pool_error(node.pool, key, error.message, error.hint)
    return None
