"""Which pools run a version of a package, and what is on offer without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pipeline.model.manifest import Channel, Image, Installer, Manifest
from pipeline.model.targets import built_targets, images_of, installers_of
from pipeline.model.versions import os_order
from pipeline.pools.audit.fleet import Group
from pipeline.pools.audit.identity import Identity
from pipeline.pools.audit.query import PackageQuery
from pipeline.pools.audit.sboms import Exposure, Sboms, Sighting, loaded_driver, worst_exposure

Members = Sequence[tuple[Group, Identity]]


@dataclass(frozen=True)
class PoolExposure:
    name: str
    status: Exposure
    reasons: tuple[str, ...]
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class PackageReport:
    package: str
    status: Exposure
    pools: tuple[PoolExposure, ...]
    is_in_image: bool
    fixed_in: tuple[str, ...]
    is_in_no_sbom: bool
    similar_names: tuple[str, ...]


def package_report(
    query: PackageQuery,
    pools: Mapping[str, Members],
    sboms: Sboms,
    manifest: Manifest,
    channel: Channel,
) -> PackageReport:
    reports = tuple(_pool(name, members, query, sboms) for name, members in pools.items())
    affected = {
        (type(artifact), artifact.flavor if isinstance(artifact, Image) else None)
        for members in pools.values()
        for _, identity in members
        for artifact in identity.artifacts()[0]
        if sboms.look_for(query, artifact).status == "affected"
    }
    fixed_in = tuple(
        artifact.id
        for artifact in _on_offer(manifest, channel)
        if (type(artifact), artifact.flavor if isinstance(artifact, Image) else None) in affected
        and sboms.look_for(query, artifact).status in ("not-affected", "not-installed")
    )
    is_absent = sboms.all_lack(query.name)
    return PackageReport(
        package=str(query),
        status=worst_exposure(report.status for report in reports),
        pools=reports,
        is_in_image=any(kind is Image for kind, _ in affected),
        fixed_in=fixed_in,
        is_in_no_sbom=is_absent,
        similar_names=tuple(sboms.near_names(query.name)) if is_absent else (),
    )


def _pool(name: str, members: Members, query: PackageQuery, sboms: Sboms) -> PoolExposure:
    seen = [
        (sighting, group.nodes)
        for group, identity in members
        for sighting in _sightings(identity, query, sboms)
    ]
    status = worst_exposure(sighting.status for sighting, _ in seen)
    told = (sighting for sighting, _ in seen if sighting.status in (status, "unknown"))
    reasons = dict.fromkeys(reason for sighting in told for reason in sighting.reasons)
    nodes = {node for sighting, nodes in seen if sighting.status == status for node in nodes}
    return PoolExposure(name, status, tuple(reasons), tuple(sorted(nodes)))


def _sightings(identity: Identity, query: PackageQuery, sboms: Sboms) -> Iterator[Sighting]:
    artifacts, gap = identity.artifacts()
    if gap:
        told = loaded_driver(query, identity.traits.loaded_driver)
        yield told if told.status != "not-installed" else Sighting("unknown", (gap,))
    if identity.is_stock and not query.is_of_the_driver:
        yield Sighting("unknown", ("it runs a stock image, whose packages no SBOM here lists",))
    for artifact in artifacts:
        sighting = sboms.look_for(query, artifact)
        if sighting.status == "affected" and len(identity.os_versions) > 1:
            sighting = Sighting("affected", (*identity.guesses(), *sighting.reasons))
        yield sighting


def _on_offer(manifest: Manifest, channel: Channel) -> list[Image | Installer]:
    targets = [t for t in built_targets(manifest) if t.is_in(channel) and not t.pair.withdrawal]
    targets.sort(key=lambda target: os_order(target.pair.os_version), reverse=True)
    return [*images_of(targets), *installers_of(targets)]
