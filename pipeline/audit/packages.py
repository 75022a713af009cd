"""Which pools run a version of a package, and what is on offer without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.audit.fleet import AlikeNodes
from pipeline.audit.node_match import Members, NodeMatch
from pipeline.audit.package_query import DRIVER_NAMES, PackageQuery
from pipeline.audit.reported_versions import (
    match_kubelet,
    match_loaded_driver,
    match_replaced_runtime,
)
from pipeline.audit.sboms import Exposure, PackageMatch, Sboms, similar_names, worst_exposure
from pipeline.formats.built_pairs import BuiltPair, built_pairs, images_of, installers_of
from pipeline.formats.manifest import Channel, Fallback, Image, Installer, Manifest
from pipeline.formats.versions import os_order
from pipeline.resolve.fallback import fallback_view
from pipeline.vulnerabilities.names import KUBELET


@dataclass(frozen=True)
class PoolExposure:
    """A pool's worst exposure to a package, and the nodes that have it."""

    name: str
    status: Exposure
    reasons: tuple[str, ...]
    nodes: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "status": self.status,
            "reasons": self.reasons,
            "nodes": self.nodes,
        }


@dataclass(frozen=True)
class PackageReport:
    """The answer to one --package. docs/reference/audit-findings.md explains its fields."""

    package: str
    status: Exposure
    pools: tuple[PoolExposure, ...]
    is_in_image: bool
    fixed_in: tuple[str, ...]
    is_in_no_sbom: bool
    similar_names: tuple[str, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "package": self.package,
            "status": self.status,
            "pools": [pool.to_json() for pool in self.pools],
            "is_in_image": self.is_in_image,
            "fixed_in": self.fixed_in,
            "is_in_no_sbom": self.is_in_no_sbom,
            "similar_names": self.similar_names,
        }


def package_report(
    query: PackageQuery,
    pools: Mapping[str, Members],
    sboms: Sboms,
    manifests: Sequence[Manifest],
    channel: Channel,
) -> PackageReport:
    """Find the pools that have the package, and the artifacts in `channel` that fix it."""
    in_use = {
        (node.manifest.vendor, artifact.id): artifact
        for members in pools.values()
        for _, node in members
        for artifact in node.artifacts()[0]
    }
    known_names = sboms.names_in(in_use.values())
    # A name that one SBOM lacks counts as absent only if another SBOM lists it. Any other name may
    # be mistyped, or be something that a feature's script installed.
    is_known_package = query.name in known_names or query.name in DRIVER_NAMES
    affected = {
        _kind_of(artifact, vendor)
        for (vendor, _), artifact in in_use.items()
        if sboms.look_for(query, artifact).status == "affected"
    }
    cleared = ("not-affected", "not-installed") if is_known_package else ("not-affected",)
    fixed_in = tuple(
        artifact.id
        for manifest in manifests
        for artifact in _on_offer(manifest, channel)
        if _kind_of(artifact, manifest.vendor) in affected
        and sboms.look_for(query, artifact).status in cleared
    )
    reports = tuple(
        _pool_exposure(name, members, query, sboms, is_known_package=is_known_package)
        for name, members in pools.items()
    )
    is_found = is_known_package or any(
        sboms.has_name(query.name, artifact) for artifact in in_use.values()
    )
    is_absent = bool(known_names) and not is_found
    return PackageReport(
        package=str(query),
        status=worst_exposure(report.status for report in reports),
        pools=reports,
        is_in_image=any(kind is Image for kind, *_ in affected),
        fixed_in=fixed_in,
        is_in_no_sbom=is_absent,
        similar_names=tuple(similar_names(query.name, known_names)) if is_absent else (),
    )


def _kind_of(artifact: Image | Installer, vendor: str) -> tuple[type, str, str, str | None]:
    """Return a key that is equal for artifacts that can take each other's place."""
    if isinstance(artifact, Fallback):
        return Fallback, vendor, artifact.arch, artifact.os_tag
    flavor = artifact.flavor if isinstance(artifact, Image) else None
    return type(artifact), vendor, artifact.arch, flavor


def _pool_exposure(
    name: str, members: Members, query: PackageQuery, sboms: Sboms, *, is_known_package: bool
) -> PoolExposure:
    results: list[tuple[PackageMatch, AlikeNodes]] = []
    for group, node in members:
        matches = list(_matches_on(node, query, sboms))
        if not is_known_package and all(match.status == "not-installed" for match in matches):
            reason = f"no SBOM lists a package {query.name}, which does not show it to be absent"
            matches = [PackageMatch("unknown", (reason,))]
        results += [(match, group) for match in matches]

    status = worst_exposure(match.status for match, _ in results)
    reasons: list[str] = []
    nodes: set[str] = set()
    for match, group in results:
        if match.status in (status, "unknown"):
            reasons += match.reasons
        if match.status == status:
            nodes.update(group.nodes)
    return PoolExposure(name, status, tuple(dict.fromkeys(reasons)), tuple(sorted(nodes)))


def _matches_on(node: NodeMatch, query: PackageQuery, sboms: Sboms) -> Iterator[PackageMatch]:
    """Yield a match for each place from which the node may have the package."""
    if query.is_about(KUBELET):
        yield match_kubelet(query, node)
        # Under its other names, other programs of the image may hold it too.
        if node.facts.kubelet and query.name == KUBELET:
            return
    if runtime := match_replaced_runtime(query, node):
        yield runtime
    artifacts, gap = node.artifacts()
    if gap:
        loaded = match_loaded_driver(query, node)
        yield loaded if loaded.status != "not-installed" else PackageMatch("unknown", (gap,))
    if node.is_stock and not query.is_driver_package:
        yield PackageMatch("unknown", ("it runs a stock image, whose packages no SBOM here lists",))
    for artifact in artifacts:
        match = sboms.look_for(query, artifact)
        if match.status == "affected" and len(node.os_versions) > 1:
            match = PackageMatch("affected", (*node.os_version_caveats(), *match.reasons))
        yield match


def _on_offer(manifest: Manifest, channel: Channel) -> list[Image | Installer]:
    """Return the artifacts that a node could move to, the newest OS version first."""
    offered = (
        built
        for built in built_pairs(manifest)
        if built.is_in(channel) and not built.pair.withdrawal
    )
    usable = [built for built in offered if not has_only_failed(built)]
    usable.sort(key=lambda built: os_order(built.pair.os_version), reverse=True)
    return [*images_of(usable), *installers_of(usable), *_fallbacks_on_offer(manifest, channel)]


def _fallbacks_on_offer(manifest: Manifest, channel: Channel) -> list[Fallback]:
    """Return those that a pool in the channel could get, on some OS version of the manifest."""
    tags = {
        built.installer.tag
        for arch in {fallback.arch for fallback in manifest.fallbacks}
        for built in built_pairs(fallback_view(manifest, arch))
        if built.is_in(channel) and not built.pair.withdrawal
    }
    return [fallback for fallback in manifest.fallbacks if fallback.tag in tags]


def has_only_failed(built: BuiltPair) -> bool:
    """Whether the pair has failed a boot test, and passed none."""
    results = {run.result for run in built.last_runs() if run.level != "static"}
    return "failed" in results and "passed" not in results
