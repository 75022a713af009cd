"""A running fleet against a manifest, pool by pool. These values are the task's JSON."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from pipeline.model.errors import InputError, suggest
from pipeline.model.manifest import Channel, Image, Installer, Manifest
from pipeline.model.targets import built_targets, images_of, installers_of
from pipeline.model.versions import numbers_of
from pipeline.node.gpus import ModuleType
from pipeline.pools.audit_nodes import Finding, Judge, Status, rank
from pipeline.pools.audit_packages import Exposure, Sboms, worst_exposure
from pipeline.pools.audit_query import PackageQuery
from pipeline.pools.fit import names_of
from pipeline.pools.fleet import Group
from pipeline.pools.hardware import Hardware
from pipeline.remote.stores.base import Store

_Pools = dict[str, list[tuple[Group, Judge]]]


@dataclass(frozen=True)
class Questions:
    upgrade_to: str | None = None
    packages: tuple[PackageQuery, ...] = ()
    channel: Channel = "supported"
    flavor: str | None = None
    strict: bool = False

    def accepts(self, status: Status) -> bool:
        return rank(status) <= rank("covered" if self.strict else "untested")


@dataclass(frozen=True)
class GroupReport:
    status: Status
    reasons: tuple[str, ...]
    adopted: bool
    os_version: str | None
    driver: str | None
    instance_type: str | None
    gpu: str | None
    image: str | None
    installer: str | None
    module_type: ModuleType | None
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class PoolReport:
    name: str
    status: Status
    ok: bool
    groups: tuple[GroupReport, ...]


@dataclass(frozen=True)
class Upgrade:
    os_version: str
    safe: bool
    pools: tuple[PoolReport, ...]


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
    fixed_in: tuple[str, ...]
    similar_names: tuple[str, ...]


@dataclass(frozen=True)
class Audit:
    ok: bool
    nodes: int
    nodes_left_out: int
    pools: tuple[PoolReport, ...]
    upgrade: Upgrade | None
    packages: tuple[PackageReport, ...]


def audit(
    manifest: Manifest, store: Store, groups: Sequence[Group], questions: Questions, today: date
) -> Audit:
    """`ok` answers the questions if there are any: one may well upgrade from a withdrawn image."""
    manifest = _narrowed(manifest, questions)
    hardware = Hardware(manifest)
    judges = {
        traits: Judge(manifest, hardware, traits, questions.channel, today)
        for traits in {group.traits for group in groups}
    }
    ours = [g for g in groups if judges[g.traits].has_gpu or judges[g.traits].is_adopted]
    pools: _Pools = {
        name: [(group, judges[group.traits]) for group in own]
        for name, own in groupby(ours, key=lambda group: group.pool)
    }
    now, upgrade = _judged(pools, questions, Judge.as_it_runs), None
    if version := questions.upgrade_to:
        after = _judged(pools, questions, lambda judge: judge.after_upgrade(version))
        upgrade = Upgrade(version, all(pool.ok for pool in after), after)
    sboms = Sboms(store)
    packages = tuple(
        _package(query, pools, sboms, manifest, questions.channel) for query in questions.packages
    )
    answers = [report.status not in ("affected", "unknown") for report in packages]
    answers += [upgrade.safe] if upgrade else []
    total = sum(len(group.nodes) for group in groups)
    left_out = total - sum(len(group.nodes) for group in ours)
    return Audit(all(answers or [p.ok for p in now]), total, left_out, now, upgrade, packages)


def _narrowed(manifest: Manifest, questions: Questions) -> Manifest:
    if not manifest.pairs:
        raise InputError("the manifest has no pair", "Run `gpubake build` first.")
    for flag, value, known in (
        ("--upgrade-to", questions.upgrade_to, {pair.os_version for pair in manifest.pairs}),
        ("--flavor", questions.flavor, {pair.flavor for pair in manifest.pairs}),
    ):
        if value is not None and value not in known:
            hint = f"It has {', '.join(sorted(known, key=numbers_of))}."
            hint = hint if flag == "--upgrade-to" else suggest(value, known)
            raise InputError(f"the manifest has nothing for {flag} {value!r:.80}", hint)
    pairs = tuple(pair for pair in manifest.pairs if questions.flavor in (None, pair.flavor))
    return manifest.model_copy(update={"pairs": pairs})


def _judged(
    pools: _Pools, questions: Questions, ask: Callable[[Judge], Finding]
) -> tuple[PoolReport, ...]:
    findings = {judge: ask(judge) for judge in {j for own in pools.values() for _, j in own}}
    reports = []
    for name, members in pools.items():
        groups = [_group(group, judge, findings[judge]) for group, judge in members]
        groups.sort(key=lambda group: -rank(group.status))
        status = groups[0].status
        reports.append(PoolReport(name, status, questions.accepts(status), tuple(groups)))
    return tuple(reports)


def _group(group: Group, judge: Judge, finding: Finding) -> GroupReport:
    traits, target = group.traits, finding.target
    return GroupReport(
        status=finding.status,
        reasons=tuple(dict.fromkeys(finding.reasons)),
        adopted=judge.is_adopted,
        os_version=traits.os_version if judge.is_adopted else None,
        driver=traits.wanted_driver or traits.loaded_driver,
        instance_type=traits.instance_type,
        gpu=names_of(judge.request.all_gpus) or traits.product,
        image=target.image.id if target else None,
        installer=target.installer.tag if target else None,
        module_type=finding.module_type,
        nodes=group.nodes,
    )


def _package(
    query: PackageQuery, pools: _Pools, sboms: Sboms, manifest: Manifest, channel: Channel
) -> PackageReport:
    reports: list[PoolExposure] = []
    affected: set[type] = set()
    for name, members in pools.items():
        seen: list[tuple[Exposure, tuple[str, ...], tuple[str, ...]]] = []
        for group, judge in members:
            artifacts, gap = judge.artifacts()
            if gap:
                seen.append(("unknown", (gap,), group.nodes))
            for artifact in artifacts:
                sighting = sboms.look_for(query, artifact)
                seen.append((sighting.status, sighting.reasons, group.nodes))
                if sighting.status == "affected":
                    affected.add(type(artifact))
        status = worst_exposure(exposure for exposure, _, _ in seen)
        told = [entry for entry in seen if entry[0] in (status, "unknown")]
        reasons = dict.fromkeys(reason for _, reasons, _ in told for reason in reasons)
        nodes = {node for exposure, _, nodes in seen if exposure == status for node in nodes}
        reports.append(PoolExposure(name, status, tuple(reasons), tuple(sorted(nodes))))

    fixed_in = tuple(
        artifact.id
        for artifact in _on_offer(manifest, channel)
        if type(artifact) in affected and sboms.look_for(query, artifact).status == "not-affected"
    )
    status = worst_exposure(report.status for report in reports)
    similar = sboms.near_names(query.name)
    is_misspelt = status in ("not-installed", "unknown") and query.name not in similar
    return PackageReport(
        str(query), status, tuple(reports), fixed_in, tuple(similar) if is_misspelt else ()
    )


def _on_offer(manifest: Manifest, channel: Channel) -> list[Image | Installer]:
    targets = [t for t in built_targets(manifest) if t.is_in(channel) and not t.pair.withdrawal]
    targets.sort(key=lambda target: numbers_of(target.pair.os_version), reverse=True)
    return [*images_of(targets), *installers_of(targets)]
