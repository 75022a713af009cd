"""The tools that `pools` writes configuration for, and the function that makes it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pipeline.clouds.table import CLOUDS
from pipeline.errors import InputError, raise_all, suggest
from pipeline.formats.pools import Provider
from pipeline.formats.vendors import NVIDIA, TITLES, KnownVendor
from pipeline.pools.ami_keys import key_files
from pipeline.pools.by_vendor import joined, plan_by_vendor
from pipeline.pools.cluster import (
    Cluster,
    ConsumerRequirements,
    ReleaseSource,
)
from pipeline.pools.exporters import (
    autoscaler,
    cluster_api,
    device_plugin,
    dra,
    efa,
    eks,
    gardener,
    gardener_extension,
    gpu_operator,
    karpenter,
    kops,
    kubeadm,
    terraform,
)
from pipeline.pools.exporters.common import common_files, image_list
from pipeline.pools.exporters.files import ConsumerFiles
from pipeline.pools.exporters.other_vendors import amd_gpu_operator, intel_device_plugin
from pipeline.pools.in_tree import CONSUMER_OF
from pipeline.pools.joining import JoinMethod
from pipeline.pools.places import placeless_settings
from pipeline.pools.pool_warnings import warnings_of
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.fit import AUTODRIVER


@dataclass(frozen=True)
class _Consumer:
    """A tool that reads the configuration. A cluster has at most one in each role."""

    export: Callable[[Cluster], ConsumerFiles]
    role: str
    requirements: ConsumerRequirements
    # Set if it serves GPUs. It then gets this vendor's pools alone.
    vendor: KnownVendor | None = None

    @property
    def pulls_installers(self) -> bool:
        return self.requirements.operator or self.requirements.picks_at_boot


def _joining_by(*methods: JoinMethod, provider: Provider | None = None) -> ConsumerRequirements:
    """Return the requirements of a consumer that makes nodes, and brings no kubelet.

    Those with a provider start the machines themselves, and on AWS alone.
    """
    return ConsumerRequirements(
        provider=provider,
        clouds=("aws",) if provider else (),
        own_image=True,
        makes_nodes=True,
        join_methods=methods,
    )


CONSUMERS = {
    "gpu-operator": _Consumer(
        gpu_operator.export, "serve the GPUs", ConsumerRequirements(operator=True), NVIDIA
    ),
    "device-plugin": _Consumer(
        device_plugin.export,
        "serve the GPUs",
        ConsumerRequirements(features=(AUTODRIVER,), own_image=True),
        NVIDIA,
    ),
    "dra": _Consumer(
        dra.export,
        "serve the GPUs",
        # With DRA the operator brings no toolkit, which on a stock node turns CDI on.
        ConsumerRequirements(
            operator=True, own_image=True, dra=True, oldest_branch=(dra.OLDEST_BRANCH, "DRA")
        ),
        NVIDIA,
    ),
    "amd-gpu-operator": _Consumer(
        amd_gpu_operator.export, "serve AMD's GPUs", ConsumerRequirements(), "amd"
    ),
    "intel-device-plugin": _Consumer(
        intel_device_plugin.export, "serve Intel's GPUs", ConsumerRequirements(), "intel"
    ),
    "gardener": _Consumer(
        gardener.export,
        "make the nodes",
        ConsumerRequirements(
            features=("gardener",), provider="gardener", clouds=tuple(CLOUDS), makes_nodes=True
        ),
    ),
    "kops": _Consumer(
        kops.export,
        "make the nodes",
        ConsumerRequirements(
            features=("kops",),
            clouds=tuple(name for name, cloud in CLOUDS.items() if cloud.clusters.kops),
            own_image=True,
            makes_nodes=True,
        ),
    ),
    "karpenter": _Consumer(
        karpenter.export, "make the nodes", _joining_by("eks", "kubeadm", "script", provider="aws")
    ),
    "eks": _Consumer(eks.export, "make the nodes", _joining_by("eks", provider="aws")),
    "cluster-api": _Consumer(
        cluster_api.export, "make the nodes", _joining_by("kubeadm", provider="cluster-api")
    ),
    "kubeadm": _Consumer(kubeadm.export, "make the nodes", _joining_by("kubeadm")),
    "terraform": _Consumer(
        terraform.export, "make the nodes", ConsumerRequirements(makes_nodes=True)
    ),
    "cluster-autoscaler": _Consumer(autoscaler.export, "scale", ConsumerRequirements()),
}


@dataclass(frozen=True)
class Configuration:
    """The result of one run: the resolved cluster, and the files by consumer."""

    cluster: Cluster
    exports: Mapping[str, ConsumerFiles]
    warnings: tuple[str, ...]


def consumers_from(given: Sequence[str]) -> list[str]:
    """Parse the values of --for, and refuse consumers that cannot share a cluster."""
    words = (word.strip().lower() for text in given for word in text.split(","))
    names = list(dict.fromkeys(filter(None, words)))
    if not names:
        raise InputError("--for is missing", suggest("", CONSUMERS))
    by_role: dict[str, str] = {}
    for name in names:
        if name not in CONSUMERS:
            raise InputError(f"--for {name!r:.60} is not a consumer", suggest(name, CONSUMERS))
        other = by_role.setdefault(CONSUMERS[name].role, name)
        if other != name:
            raise InputError(
                f"{other} and {name} would both {CONSUMERS[name].role}",
                "One run describes one cluster. Give each its own run and --out.",
            )
    return names


def configure(
    pools_file: LoadedPoolsFile, source: ReleaseSource, names: Sequence[str]
) -> Configuration:
    """Make each named consumer's files. The pools are resolved once, so that all of them agree."""
    requirements = _combine([CONSUMERS[name].requirements for name in names])
    if "gardener" in names:
        requirements = gardener_extension.requirements_with(pools_file, requirements)
    if "terraform" in names:
        requirements = terraform.requirements_with(pools_file.file, requirements)
    raise_all(placeless_settings(pools_file, names))
    parts = plan_by_vendor(pools_file, source.through(pools_file.file.mirror), requirements)
    cluster = joined(pools_file, list(parts.values()))
    _require_pools_to_serve(cluster, names)

    for_efa = efa.plugin_files(cluster)
    shared_files = {**common_files(cluster), **for_efa.files}
    exports = {}
    warnings = [
        (pool.name, text)
        for pool in cluster.pools
        for text in warnings_of(parts[pool.vendor], pool)
    ]
    warnings += _unserved_warnings(cluster, names)
    warnings += for_efa.warnings
    for name in names:
        vendor = CONSUMERS[name].vendor
        own = parts[vendor] if vendor else cluster
        export = CONSUMERS[name].export(own)
        for_keys = key_files(cluster, name)
        files = {**export.files, **for_keys.files, **shared_files}
        if CONSUMERS[name].pulls_installers:
            charts = {**export.chart_images, **for_efa.chart_images}
            files["images.txt"] = image_list(own, source.repository, charts)
        exports[name] = replace(export, files=files)
        warnings += [*export.warnings, *for_keys.warnings]
    return Configuration(cluster, exports, _merge_warnings(warnings))


def _require_pools_to_serve(cluster: Cluster, names: Sequence[str]) -> None:
    for name in names:
        vendor = CONSUMERS[name].vendor
        if vendor and vendor not in cluster.vendors:
            fitting = CONSUMER_OF[cluster.vendors[0]]
            raise InputError(
                f"{name} serves {TITLES[vendor]}'s GPUs, and no pool has any",
                f"Drop --for {name}. For these pools there is {fitting}.",
            )


def _unserved_warnings(cluster: Cluster, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Warn if a run serves the GPUs of some vendors, and leaves those of another out."""
    served = {CONSUMERS[name].vendor for name in names} - {None}
    if not served or cluster.requirements.extension:
        return
    for pool in cluster.pools:
        if pool.vendor not in served:
            fitting = CONSUMER_OF[pool.vendor]
            yield pool.name, f"nothing in this run serves its GPUs: add --for {fitting}"


def _combine(requirements: Sequence[ConsumerRequirements]) -> ConsumerRequirements:
    return ConsumerRequirements(
        features=tuple(sorted(feature for each in requirements for feature in each.features)),
        provider=next((each.provider for each in requirements if each.provider), None),
        clouds=next((each.clouds for each in requirements if each.clouds), ()),
        own_image=any(each.own_image for each in requirements),
        operator=any(each.operator for each in requirements),
        makes_nodes=any(each.makes_nodes for each in requirements),
        join_methods=tuple(method for each in requirements for method in each.join_methods),
        dra=any(each.dra for each in requirements),
        oldest_branch=max(filter(None, (e.oldest_branch for e in requirements)), default=None),
    )


def _merge_warnings(warnings: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Give each text once, after the names of the pools that it is about."""
    pools_by_text: dict[str, list[str]] = {}
    for pool, text in warnings:
        names = pools_by_text.setdefault(text, [])
        if pool:
            names.append(pool)
    return tuple(
        f"{', '.join(names)}: {text}" if names else text for text, names in pools_by_text.items()
    )
