"""Resolves every pool of a pools file against a manifest, for the exporters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from pipeline.clouds.table import CLOUDS
from pipeline.errors import InputError, raise_all
from pipeline.formats.built_pairs import BuiltPair, built_pairs, images_of
from pipeline.formats.manifest import Manifest
from pipeline.formats.pools import MigStrategy, Pool, PoolsFile, Provider
from pipeline.formats.vendors import NVIDIA
from pipeline.formats.versions import numbers_of
from pipeline.pools import labels
from pipeline.pools.blame import CAPABILITIES, blame_capabilities, blame_kubernetes, blame_modules
from pipeline.pools.choice import Choice, choose
from pipeline.pools.cloud_choice import (
    DEFAULT_CLOUD,
    cloud_of_cluster,
    cloud_of_machine,
    foreign_flavors,
    foreign_image_errors,
    require_served,
)
from pipeline.pools.cluster import (
    Cluster,
    ConsumerRequirements,
    ReleaseSource,
    ResolvedPool,
    UnservedError,
)
from pipeline.pools.fallback import choose_fallback, fallback_setting_errors
from pipeline.pools.flavors import (
    ImageNeeds,
    ambiguity_errors,
    common_join_method,
    explain_refusal,
    unusable_flavors,
)
from pipeline.pools.in_tree import resource_of
from pipeline.pools.joining import join_methods
from pipeline.pools.node_hardware import GPU_RESOURCE, NodeHardware, node_hardware_of
from pipeline.pools.pool_errors import refuse_unfit_pools
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.fit import AUTODRIVER
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.module_types import with_only_module_type
from pipeline.resolve.no_match import NothingFits
from pipeline.resolve.request import NodeRequirements


def plan_cluster(
    pools_file: LoadedPoolsFile, source: ReleaseSource, requirements: ConsumerRequirements
) -> Cluster:
    """Choose a pair for each pool. All have the manifest's vendor.

    Raises `UnservedError` with every pool that none fits.
    """
    file = pools_file.file
    hardware = pools_file.hardware(source.manifest)
    source = replace(source, manifest=with_branch_facts(source.manifest, hardware))
    nodes, strategy = node_hardware_of(pools_file, hardware)
    requirements = with_cloud(pools_file, requirements, nodes)
    cloud = requirements.cloud
    foreign = foreign_flavors(source.manifest, cloud) if cloud else frozenset()
    raise_all(
        pools_file.pool_error(
            node.pool, "machine", "its cloud is not known", "Set `provider`, or `cloud`."
        )
        for node in nodes
        if node.vendor == NVIDIA
        and not (_provider_of(file, requirements, node) or file.accelerator_label)
    )
    raise_all(error for node in nodes for error in _setting_errors(pools_file, requirements, node))
    raise_all(fallback_setting_errors(pools_file, requirements))
    platform = cloud or cloud_of_machine(nodes[0]) or DEFAULT_CLOUD
    needs = replace(image_needs(file, requirements), platform=platform.name)
    a_pool_by_flavor = {pool.flavor: pool for pool in reversed(file.pools)}
    unusable_by_flavor = {
        flavor: unusable_flavors(pools_file, source.manifest, needs, pool)
        for flavor, pool in a_pool_by_flavor.items()
    }
    pools = []
    refusals = {}
    # Many pools differ only in what the choice does not depend on.
    manifest_for = cache(partial(with_only_module_type, source.manifest))
    cached_choose = cache(lambda modules, *rest: choose(manifest_for(modules), *rest))

    def choose_for(
        node: NodeHardware, request: NodeRequirements, versions: Sequence[str]
    ) -> Choice:
        no_pair = None
        if node.pool.fallback != "always":
            try:
                return cached_choose(node.pool.modules, request, versions)
            except NothingFits as no_match:
                if node.pool.fallback == "never":
                    raise
                no_pair = no_match
        return choose_fallback(pools_file, source.manifest, node, request, no_pair)

    for node in nodes:
        request = _requirements_of(file, source, requirements, node, hardware)
        unusable = unusable_by_flavor[node.pool.flavor]
        # A foreign flavor that is named gets an error of its own, below.
        unwanted = unusable if request.flavor else unusable | foreign
        request = replace(request, unwanted_flavors=unwanted)
        os_versions = node.pool.os or file.os or ()
        try:
            choice = choose_for(node, request, os_versions)
        except NothingFits as no_match:
            manifest = manifest_for(node.pool.modules)
            blame_kubernetes(pools_file, manifest, request, os_versions, no_match)
            blame_capabilities(pools_file, manifest, node.pool, request, os_versions)
            refusal = blame_modules(source.manifest, node.pool, request, os_versions, no_match)
            refusals[node.pool.name] = explain_refusal(source.manifest, needs, unusable, refusal)
            continue
        pin = _driver_pin(source.manifest, request, choice) if requirements.picks_at_boot else None
        pools.append(_resolved_pool(file, requirements, strategy, node, choice, pin))
    if refusals:
        raise UnservedError(refusals)
    refuse_unfit_pools(pools_file, pools)
    if requirements.makes_nodes:
        images_by_pool = [(pool.node_hardware, pool.built_pair.image) for pool in pools]
        raise_all(foreign_image_errors(pools_file, images_by_pool, cloud))
        raise_all(
            error for pool in pools for error in ambiguity_errors(pools_file, pool.choice.flavors)
        )
    images = list(images_of(pool.built_pair for pool in pools))
    method = common_join_method(pools_file, images, needs)
    return Cluster(pools_file, source, requirements, strategy, tuple(pools), hardware, method)


def with_cloud(
    pools_file: LoadedPoolsFile, requirements: ConsumerRequirements, nodes: Sequence[NodeHardware]
) -> ConsumerRequirements:
    """Add the cluster's cloud, if a consumer starts machines itself."""
    if requirements.cloud or not requirements.clouds:
        return requirements
    cloud = cloud_of_cluster(pools_file, nodes)
    require_served(pools_file, cloud, requirements.clouds)
    provider = requirements.provider or cloud.clusters.autoscaler
    return replace(requirements, cloud=cloud, provider=provider)


def image_needs(file: PoolsFile, requirements: ConsumerRequirements) -> ImageNeeds:
    return ImageNeeds(requirements.features, join_methods(file, requirements.join_methods))


def _setting_errors(
    pools_file: LoadedPoolsFile, requirements: ConsumerRequirements, node: NodeHardware
) -> Iterator[InputError]:
    """Yield an error for each of a pool's settings that the rest of the file contradicts."""
    file, pool = pools_file.file, node.pool
    if pool.target_os and pool.target_os not in (pool.os or file.os or ()):
        message = f"`target_os` is {pool.target_os}, which its `os` does not list"
        hint = "List it there, with each version that its nodes still run."
        yield pools_file.pool_error(pool, "target_os", message, hint)
    for key in ("reservation", "efa"):
        if getattr(pool, key) and len(_zones_of(file, requirements, pool)) > 1:
            message = f"`{key}` works within one zone, and the pool has several"
            yield pools_file.pool_error(pool, key, message, "Give the pool `zones`, with one.")
    label = _accelerator_label(file, requirements, node)
    if label and label in pool.labels:
        yield pools_file.pool_error(pool, "labels", f"gpubake sets {label}", "Remove that label.")


def _zones_of(file: PoolsFile, requirements: ConsumerRequirements, pool: Pool) -> tuple[str, ...]:
    cloud = requirements.cloud or CLOUDS.get(file.cloud or "")
    minds_case = cloud and cloud.clusters.has_site_names
    zones = pool.zones or file.zones
    return tuple(dict.fromkeys(zone if minds_case else zone.lower() for zone in zones))


def _accelerator_label(
    file: PoolsFile, requirements: ConsumerRequirements, node: NodeHardware
) -> str | None:
    provider = _provider_of(file, requirements, node)
    return file.accelerator_label or (labels.ACCELERATOR[provider] if provider else None)


def _provider_of(
    file: PoolsFile, requirements: ConsumerRequirements, node: NodeHardware
) -> Provider | None:
    of_machine = CLOUDS[node.machine.cloud].clusters.autoscaler if node.machine.cloud else None
    return requirements.provider or file.provider or of_machine


def _requirements_of(
    file: PoolsFile,
    source: ReleaseSource,
    requirements: ConsumerRequirements,
    node: NodeHardware,
    hardware: Hardware,
) -> NodeRequirements:
    # A flavor that is named is trusted: it may include a feature without naming it.
    flavor = node.pool.flavor or file.flavor
    return NodeRequirements(
        gpus=node.gpus_beside_machines,
        machines=node.machines,
        os_version=node.pool.target_os,
        cuda=node.pool.cuda,
        driver=node.pool.driver,
        flavor=flavor,
        kubernetes=file.kubernetes,
        features=() if flavor else requirements.features,
        unwanted_features=() if flavor or requirements.picks_at_boot else (AUTODRIVER,),
        channel=source.channel,
        cloud=requirements.cloud.name if requirements.cloud else file.cloud,
        needs_image=requirements.own_image,
        mig=node.mig_use,
        needs_device_plugin=True,
        under_operator=requirements.operator,
        rejects_vm_failure=True,
        oldest_branch=requirements.oldest_branch,
        capabilities=tuple(
            capability for key, (capability, _) in CAPABILITIES.items() if getattr(node.pool, key)
        ),
        hardware=hardware,
    )


def _driver_pin(manifest: Manifest, request: NodeRequirements, choice: Choice) -> str | None:
    """Return the driver that a self-picking node must be held to, if any.

    If a newer driver of its image is known to fail there, the node is pinned to the chosen one.
    It might otherwise pick the newer: a node knows nothing of the pools file's rows, and one from
    an older image knows of no failure.
    """
    chosen = choice.resolution.built_pair
    for built in built_pairs(manifest):
        if built.pair.image != chosen.pair.image or _recency(built) <= _recency(chosen):
            continue
        is_offered = request.accepts(built) and not request.driver_obstacle(built)
        if is_offered and request.known_failure(built):
            return chosen.installer.version
    return request.driver


def _recency(built: BuiltPair) -> tuple[tuple[int, ...], int]:
    return numbers_of(built.installer.driver), built.installer.revision


def _resolved_pool(
    file: PoolsFile,
    requirements: ConsumerRequirements,
    strategy: MigStrategy,
    node: NodeHardware,
    choice: Choice,
    pin: str | None,
) -> ResolvedPool:
    pool = node.pool
    if node.vendor == NVIDIA:
        gpu_resource = GPU_RESOURCE
        resources = node.resources(strategy)
    else:
        gpu_resource = resource_of(choice.resolution.built_pair, node.gpus[0])
        resources = {gpu_resource: len(node.layouts) * pool.time_slices}
    if requirements.dra:
        resources = {labels.DRA_DRIVER: len(node.layouts)}
    node_labels = {labels.POOL: pool.name}
    if node.vendor != NVIDIA:
        node_labels |= labels.gpu_label(node)
    elif not requirements.picks_at_boot and not requirements.extension:
        built = choice.resolution.built_pair
        version = labels.driver_name(built)
        is_per_pool = file.gpu_operator.drivers == "per-pool"
        node_labels[labels.DRIVER] = (
            version if is_per_pool else labels.driver_value(version, node.pool_on(built))
        )
    accelerator_label = _accelerator_label(file, requirements, node)
    if accelerator_label and GPU_RESOURCE in resources:
        values = {labels.accelerator_value(machine.gpu) for machine in node.machines}
        is_mixed = len(values) > 1
        node_labels[accelerator_label] = (
            "nvidia-mixed" if is_mixed else labels.accelerator_value(node.gpus[0])
        )
    node_labels |= labels.sharing_labels(node)
    if pool.mps and requirements.picks_at_boot:
        node_labels[labels.MPS_CAPABLE] = "true"
    if pool.efa:
        node_labels[labels.EFA] = "true"
    return ResolvedPool(
        node,
        choice,
        _provider_of(file, requirements, node),
        node_labels | pool.labels,
        resources,
        _zones_of(file, requirements, pool),
        pin,
        volume_gib=pool.volume_gib or file.volume_gib,
        uses_dra=requirements.dra,
        picks_at_boot=requirements.picks_at_boot,
        gpu_resource=gpu_resource,
    )
