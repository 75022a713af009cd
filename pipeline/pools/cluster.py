"""Resolves every pool of a pools file against a manifest, for the exporters."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial

from pipeline.errors import GpubakeError, InputError, raise_all
from pipeline.formats.built_pairs import BuiltPair, built_pairs, images_of
from pipeline.formats.kubernetes import replaces_containerd
from pipeline.formats.manifest import Channel, Manifest
from pipeline.formats.oci_repository import OciRepository
from pipeline.formats.pools import MigStrategy, Pool, PoolsFile, Provider
from pipeline.formats.versions import numbers_of
from pipeline.pools import labels
from pipeline.pools.choice import Choice, choose
from pipeline.pools.flavors import (
    ImageNeeds,
    ambiguity_errors,
    common_join_method,
    explain_refusal,
    unusable_flavors,
)
from pipeline.pools.joining import JoinMethod, join_methods
from pipeline.pools.node_hardware import (
    GPU_RESOURCE,
    LoadedPoolsFile,
    NodeHardware,
    node_hardware_of,
)
from pipeline.project.features.model import names_in
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.fit import AUTODRIVER
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.no_match import NothingFits
from pipeline.resolve.request import NodeRequirements


@dataclass(frozen=True)
class ReleaseSource:
    """The manifest, and how clusters and nodes reach what it lists."""

    manifest: Manifest
    channel: Channel = "supported"
    repository: OciRepository | None = None
    url: str | None = None
    public_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConsumerRequirements:
    """What the consumers ask of the pools."""

    features: tuple[str, ...] = ()
    provider: Provider | None = None
    # Whether the nodes must run an image of gpubake's, and not a stock one.
    own_image: bool = False
    # Whether the GPU Operator serves the GPUs.
    operator: bool = False
    # Whether the Gardener extension chooses the drivers, so that no label may name one.
    extension: bool = False
    # Whether one of them makes the nodes, so that the flavor ends up in its files.
    makes_nodes: bool = False
    # The ways in which that one can make a node join, if it brings no kubelet.
    join_methods: tuple[JoinMethod, ...] = ()

    @property
    def picks_at_boot(self) -> bool:
        return AUTODRIVER in self.features


@dataclass(frozen=True)
class ResolvedPool:
    """A pool with the pair chosen for it, and what its nodes register with."""

    node_hardware: NodeHardware
    choice: Choice
    provider: Provider | None
    labels: Mapping[str, str]
    resources: Mapping[str, int]
    zones: tuple[str, ...]
    # The driver that a self-picking node is held to, if any.
    pin: str | None

    @property
    def pool(self) -> Pool:
        return self.node_hardware.pool

    @property
    def name(self) -> str:
        return self.node_hardware.pool.name

    @property
    def built_pair(self) -> BuiltPair:
        """The pair that its new nodes get."""
        return self.choice.resolution.built_pair

    @property
    def built_pairs(self) -> tuple[BuiltPair, ...]:
        """The pair for new nodes, and then those of the older OS versions."""
        return self.built_pair, *self.choice.earlier

    @property
    def resource(self) -> str:
        """What its pods ask for."""
        return self.pool.resource or next(iter(self.resources))


@dataclass(frozen=True)
class Cluster:
    """All the resolved pools of one run, and what they were resolved from."""

    pools_file: LoadedPoolsFile
    source: ReleaseSource
    requirements: ConsumerRequirements
    mig_strategy: MigStrategy
    pools: tuple[ResolvedPool, ...]
    hardware: Hardware
    # How the nodes join, if a consumer needs to know and the file or the images say.
    join_method: JoinMethod | None = None

    @property
    def file(self) -> PoolsFile:
        return self.pools_file.file

    @property
    def nodes(self) -> list[NodeHardware]:
        """The hardware of each pool's nodes."""
        return [pool.node_hardware for pool in self.pools]

    @property
    def is_stock(self) -> bool:
        """Whether the nodes run a stock image. All pools are alike in this."""
        return not self.pools[0].built_pair.image


class UnservedError(GpubakeError):
    """No pair fits some of the pools. `refusals` says why, by pool."""

    def __init__(self, refusals: Mapping[str, NothingFits]) -> None:
        super().__init__("\n".join(f"pool {name}: {cause}" for name, cause in refusals.items()))
        self.refusals = refusals

    def lines(self) -> list[str]:
        lines = []
        for name, cause in self.refusals.items():
            first, *rest = cause.lines()
            lines += [f"pool {name}: {first}", *rest]
        return lines


def plan_cluster(
    pools_file: LoadedPoolsFile, source: ReleaseSource, requirements: ConsumerRequirements
) -> Cluster:
    """Choose a pair for each pool. Raises `UnservedError` with every pool that none fits."""
    file = pools_file.file
    hardware = pools_file.hardware(source.manifest)
    source = replace(source, manifest=with_branch_facts(source.manifest, hardware))
    nodes, strategy = node_hardware_of(pools_file, hardware)
    raise_all(
        pools_file.pool_error(node.pool, "machine", "its cloud is not known", "Set `provider`.")
        for node in nodes
        if not (_provider_of(file, requirements, node) or file.accelerator_label)
    )
    needs = _image_needs(file, requirements)
    unusable = unusable_flavors(pools_file, source.manifest, needs)
    pools = []
    refusals = {}
    # Many pools differ only in what the choice does not depend on.
    cached_choose = cache(partial(choose, source.manifest))
    for node in nodes:
        request = _requirements_of(file, source, requirements, node, hardware)
        request = replace(request, unwanted_flavors=unusable)
        os_versions = node.pool.os or file.os or ()
        try:
            choice = cached_choose(request, os_versions)
        except NothingFits as no_match:
            _blame_kubernetes(pools_file, source.manifest, request, os_versions, no_match)
            refusals[node.pool.name] = explain_refusal(source.manifest, needs, unusable, no_match)
            continue
        pin = _driver_pin(source.manifest, request, choice) if requirements.picks_at_boot else None
        pools.append(_resolved_pool(file, requirements, strategy, node, choice, pin))
    if refusals:
        raise UnservedError(refusals)
    raise_all(error for pool in pools for error in _too_new_profiles(pools_file, pool))
    _refuse_mixing(pools_file, pools)
    if requirements.makes_nodes:
        raise_all(
            error for pool in pools for error in ambiguity_errors(pools_file, pool.choice.flavors)
        )
    images = list(images_of(pool.built_pair for pool in pools))
    method = common_join_method(pools_file, images, needs)
    return Cluster(pools_file, source, requirements, strategy, tuple(pools), hardware, method)


def warnings_of(cluster: Cluster, pool: ResolvedPool) -> Iterator[str]:
    """Yield the warnings about a pool that hold for every consumer."""
    yield from pool.choice.warnings
    flavor = pool.built_pair.pair.flavor
    if image := pool.built_pair.image:
        for judgement in _image_needs(cluster.file, cluster.requirements).judgements(image):
            if judgement.answer == "unknown":
                yield f"flavor {flavor} {judgement.reason}"
    yield from _kubernetes_warnings(cluster, pool)
    if AUTODRIVER in names_in(flavor) and not cluster.requirements.picks_at_boot:
        yield f"flavor {flavor} installs its own driver: add --for device-plugin, not the operator"
    if pool.pin and pool.pin != pool.pool.driver:
        yield f"its nodes are pinned to {pool.pin}, as another driver is known to fail on them"
    if GPU_RESOURCE not in pool.resources:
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


def _image_needs(file: PoolsFile, requirements: ConsumerRequirements) -> ImageNeeds:
    return ImageNeeds(requirements.features, join_methods(file, requirements.join_methods))


def _blame_kubernetes(
    pools_file: LoadedPoolsFile,
    manifest: Manifest,
    request: NodeRequirements,
    os_versions: Sequence[str],
    no_match: NothingFits,
) -> None:
    """Raise an error at the file's `kubernetes`, if only that keeps a pool from having a pair."""
    if not request.kubernetes:
        return
    try:
        choice = choose(manifest, replace(request, kubernetes=None), os_versions)
    except NothingFits:
        return
    image = choice.resolution.built_pair.image
    assert image, "a stock pair is never known not to serve a version"
    reason = request.hardware.kubernetes.judge(image, request.kubernetes).reason
    message = f"{image.id} does not serve Kubernetes {request.kubernetes}: {reason}"
    raise pools_file.error(("kubernetes",), message, no_match.hint)


def _provider_of(
    file: PoolsFile, requirements: ConsumerRequirements, node: NodeHardware
) -> Provider | None:
    of_machine = labels.PROVIDER_OF[node.machine.cloud] if node.machine.cloud else None
    return requirements.provider or file.provider or of_machine


def _requirements_of(
    file: PoolsFile,
    source: ReleaseSource,
    requirements: ConsumerRequirements,
    node: NodeHardware,
    hardware: Hardware,
) -> NodeRequirements:
    # A flavor that is named is trusted: it may include a feature without naming it.
    return NodeRequirements(
        gpus=node.gpus if len(node.gpus) > 1 else (),
        machines=(node.machine,),
        cuda=node.pool.cuda,
        driver=node.pool.driver,
        flavor=file.flavor,
        kubernetes=file.kubernetes,
        features=() if file.flavor else requirements.features,
        unwanted_features=() if file.flavor or requirements.picks_at_boot else (AUTODRIVER,),
        channel=source.channel,
        # The consumers that bring a provider all start from an AMI.
        cloud="aws" if requirements.provider else None,
        needs_image=requirements.own_image,
        mig=node.mig_use,
        needs_device_plugin=True,
        under_operator=requirements.operator,
        rejects_vm_failure=True,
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
    provider = _provider_of(file, requirements, node)
    resources = node.resources(strategy)
    node_labels = {labels.POOL: node.pool.name}
    if not requirements.picks_at_boot and not requirements.extension:
        node_labels[labels.DRIVER] = choice.resolution.built_pair.installer.version
    accelerator_label = file.accelerator_label
    if not accelerator_label and provider:
        accelerator_label = labels.ACCELERATOR[provider]
    if accelerator_label and GPU_RESOURCE in resources:
        node_labels[accelerator_label] = labels.accelerator_value(node.gpus[0])
    node_labels |= labels.sharing_labels(node)
    zones = tuple(dict.fromkeys(zone.lower() for zone in node.pool.zones or file.zones))
    return ResolvedPool(node, choice, provider, node_labels, resources, zones, pin)


def _refuse_mixing(pools_file: LoadedPoolsFile, pools: Sequence[ResolvedPool]) -> None:
    """Refuse a cluster that has both stock nodes and images of gpubake's.

    The operator's toolkit is on or off for the whole cluster. Stock nodes need it, and it would
    replace the toolkit in an image.
    """
    stock = [pool.name for pool in pools if any(not built.image for built in pool.built_pairs)]
    with_image = [pool.name for pool in pools if any(built.image for built in pool.built_pairs)]
    if stock and with_image:
        raise pools_file.error(
            (),
            f"pool {stock[-1]} would run a stock image, and {with_image[-1]} one of gpubake's",
            "Set `flavor`: only stock nodes take the operator's toolkit.",
        )


def _too_new_profiles(pools_file: LoadedPoolsFile, pool: ResolvedPool) -> Iterator[InputError]:
    """Yield an error for each MIG profile that the pool's driver branch does not have yet."""
    for message in pool.node_hardware.profiles_missing_from(pool.built_pair.driver.branch):
        yield pools_file.pool_error(pool.pool, "mig", message, "Take another profile or driver.")
