"""Audits a running fleet against a manifest, pool by pool."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache

from pipeline.audit.advisories import AdvisoryReport, advisory_report
from pipeline.audit.finding import NodeFinding, Status, severity_of
from pipeline.audit.fleet import AlikeNodes, NodeFacts
from pipeline.audit.kubernetes import (
    KubernetesAuditor,
    KubernetesQuestion,
    cluster_versions,
)
from pipeline.audit.node_auditor import NodeAuditor
from pipeline.audit.node_match import Members, NodeMatch
from pipeline.audit.package_query import PackageQuery
from pipeline.audit.packages import package_report
from pipeline.audit.progress import count_by_cluster, count_by_version
from pipeline.audit.reports import AuditReport, GroupReport, PoolReport, UpgradeReport
from pipeline.audit.sboms import Sboms
from pipeline.errors import InputError, suggest
from pipeline.formats.manifest import Channel, Manifest
from pipeline.formats.naming import flavor_covers
from pipeline.formats.tables import ExtraTables
from pipeline.formats.vendors import NVIDIA
from pipeline.formats.versions import os_order
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.fit import names_of
from pipeline.resolve.hardware import Hardware
from pipeline.resolve.vendors import with_all_tables
from pipeline.stores.base import Store
from pipeline.vulnerabilities.assessor import Assessor
from pipeline.vulnerabilities.feeds import Feeds


@dataclass(frozen=True)
class AuditOptions:
    """The questions to answer, and how strictly."""

    upgrade_to: str | None = None
    packages: tuple[PackageQuery, ...] = ()
    channel: Channel = "supported"
    flavor: str | None = None
    strict: bool = False
    # Rows of a pools file.
    tables: ExtraTables | None = None
    # A minor version of Kubernetes to move to.
    kubernetes: str | None = None
    # The minor version that the cluster has now, by its pools file.
    current_kubernetes: str | None = None
    # The ids of CVEs and other advisories.
    advisories: tuple[str, ...] = ()

    @property
    def has_questions(self) -> bool:
        return bool(self.upgrade_to or self.packages or self.kubernetes or self.advisories)

    def accepts(self, status: Status) -> bool:
        """Whether a pool with this status passes the audit."""
        return severity_of(status) <= severity_of("covered" if self.strict else "untested")


def audit(
    manifest: Manifest,
    store: Store,
    groups: Sequence[AlikeNodes],
    options: AuditOptions,
    today: date,
    feeds: Feeds | None = None,
    others: Sequence[tuple[Manifest, Store]] = (),
) -> AuditReport:
    """Audit the pools as they run now, and answer the options' questions.

    If there are questions, `ok` is their answer alone. The pools' present state then does not
    count, since an upgrade may well start from a withdrawn image. Only advisories need `feeds`.
    `others` are the manifests of further vendors, each with its store.
    """
    sources = [(manifest, store), *others]
    whole: dict[str, Manifest] = {each.vendor: each for each, _ in sources}
    manifests = _narrow_manifests(list(whole.values()), options)
    hardware = Hardware(with_all_tables(manifests), options.tables)
    manifests = [with_branch_facts(each, hardware) for each in manifests]
    pools = _pools_to_audit(manifests, hardware, groups, options.current_kubernetes)
    if options.has_questions and not pools:
        # The GPU pools may be scaled to zero, and "safe" would then be misleading.
        raise InputError(
            "no node in the list has a GPU or an image of this manifest",
            "Check the context of kubectl, and list the nodes while the GPU pools have some.",
        )

    def as_it_runs(node: NodeMatch) -> NodeFinding:
        finding = NodeAuditor(node, options.channel, today).as_it_runs()
        return KubernetesAuditor(node, today).as_it_runs(finding)

    def after_upgrade(node: NodeMatch, os_version: str) -> NodeFinding:
        finding = NodeAuditor(node, options.channel, today).after_upgrade(os_version)
        if options.kubernetes:
            # The new image is then held to the new version of Kubernetes, not to today's.
            return finding
        return KubernetesAuditor(node, today).after_upgrade(finding, os_version)

    current = _audit_pools(pools, options, as_it_runs)
    upgrade = None
    if version := options.upgrade_to:
        after = _audit_pools(pools, options, lambda node: after_upgrade(node, version))
        upgrade = UpgradeReport(version, safe=all(pool.ok for pool in after), pools=after)
    kubernetes = None
    if minor := options.kubernetes:
        question = KubernetesQuestion(minor, options.upgrade_to, whole, options.channel, today)
        kubernetes = question.report(pools)
    elsewhere = {image.digest: its for each, its in others for image in each.images}
    elsewhere |= {entry.digest: its for each, its in others for entry in each.all_installers}
    sboms = Sboms(store, elsewhere)
    packages = tuple(
        package_report(query, pools, sboms, manifests, options.channel)
        for query in options.packages
    )
    advisories: tuple[AdvisoryReport, ...] = ()
    if options.advisories:
        assert feeds, "the caller opens the feeds for advisories"
        assessors: dict[str, Assessor] = {
            each.vendor: Assessor(feeds, its, each) for each, its in sources
        }
        advisories = tuple(
            advisory_report(name, pools, feeds, assessors, options.channel)
            for name in options.advisories
        )
    feed_states = feeds.states() if feeds else ()

    if options.has_questions:
        statuses = {report.status for report in packages} | {report.status for report in advisories}
        ok = (
            statuses.isdisjoint(("affected", "unknown"))
            and all(move.safe for move in (upgrade, kubernetes) if move)
            and not any(feed.problem for feed in feed_states)
        )
    else:
        ok = all(pool.ok for pool in current)
    return AuditReport(
        ok=ok,
        clusters=count_by_cluster(groups, pools),
        versions=count_by_version(pools),
        pools=current,
        upgrade=upgrade,
        packages=packages,
        kubernetes=kubernetes,
        advisories=advisories,
        feeds=feed_states,
    )


def _pools_to_audit(
    manifests: Sequence[Manifest],
    hardware: Hardware,
    groups: Sequence[AlikeNodes],
    stated_kubernetes: str | None,
) -> dict[str, Members]:
    """Return, by pool, the groups that have a GPU or are adopted."""
    kubernetes = cluster_versions(groups, stated_kubernetes)

    # Nodes that are alike share one match, and so are judged once.
    @cache
    def match(facts: NodeFacts, version: str | None) -> NodeMatch:
        return NodeMatch(_manifest_for_node(manifests, facts, hardware), hardware, facts, version)

    pools: dict[str, list[tuple[AlikeNodes, NodeMatch]]] = {}
    for group in groups:
        node = match(group.facts, kubernetes.get(group.cluster))
        if node.has_gpu or node.is_adopted:
            pools.setdefault(group.pool, []).append((group, node))
    return dict(pools)


def _manifest_for_node(
    manifests: Sequence[Manifest], facts: NodeFacts, hardware: Hardware
) -> Manifest:
    """Return the manifest of the node's image, or else of its GPUs, or else of its kernel.

    The image comes first, so that a node on another vendor's image is found out.
    """
    vendor = facts.vendor(hardware)

    def likelihood(manifest: Manifest) -> tuple[bool, ...]:
        return (
            manifest.name == facts.image_name,
            manifest.vendor == vendor,
            any(image.kernel.lower() == facts.kernel for image in manifest.images),
            manifest.vendor == NVIDIA,
        )

    return max(manifests, key=likelihood)


def _narrow_manifests(manifests: list[Manifest], options: AuditOptions) -> list[Manifest]:
    """Check that some manifest has what the options name, and keep only the flavor asked for."""
    if not all(manifest.pairs for manifest in manifests):
        raise InputError("the manifest has no pair", "Run `gpubake build` first.")
    pairs = [pair for manifest in manifests for pair in manifest.pairs]
    versions = {pair.os_version for pair in pairs}
    if options.upgrade_to is not None and options.upgrade_to not in versions:
        raise InputError(
            f"the manifest has nothing for --upgrade-to {options.upgrade_to!r:.80}",
            f"It has {', '.join(sorted(versions, key=os_order))}.",
        )
    if options.flavor is None:
        return manifests
    if not any(flavor_covers(options.flavor, pair.flavor) for pair in pairs):
        raise InputError(
            f"the manifest has nothing for --flavor {options.flavor!r:.80}",
            suggest(options.flavor, {pair.flavor for pair in pairs}),
        )
    return [_with_only_flavor(manifest, options.flavor) for manifest in manifests]


def _with_only_flavor(manifest: Manifest, flavor: str) -> Manifest:
    """A manifest that lacks the flavor is another vendor's, and stays whole."""
    pairs = tuple(pair for pair in manifest.pairs if flavor_covers(flavor, pair.flavor))
    return manifest.model_copy(update={"pairs": pairs or manifest.pairs})


def _audit_pools(
    pools: Mapping[str, Members],
    options: AuditOptions,
    ask: Callable[[NodeMatch], NodeFinding],
) -> tuple[PoolReport, ...]:
    """Put one question to each kind of node, and collect the findings by pool."""
    nodes = {node for members in pools.values() for _, node in members}
    findings = {node: ask(node) for node in nodes}
    reports = []
    for name, members in pools.items():
        groups = [_group_report(group, node, findings[node]) for group, node in members]
        groups.sort(key=lambda group: -severity_of(group.status))
        status = groups[0].status
        reports.append(PoolReport(name, status, options.accepts(status), tuple(groups)))
    return tuple(reports)


def _group_report(group: AlikeNodes, node: NodeMatch, finding: NodeFinding) -> GroupReport:
    facts = group.facts
    built = finding.built_pair
    return GroupReport(
        status=finding.status,
        reasons=tuple(dict.fromkeys(finding.reasons)),
        warnings=tuple(dict.fromkeys(finding.warnings)),
        adopted=node.is_adopted,
        os_version=node.os_version,
        driver=node.fallbacks[-1].version
        if node.fallbacks
        else facts.requested_driver or facts.loaded_driver or next(iter(node.drivers), None),
        instance_type=facts.hardware.instance_type,
        gpu=names_of(node.request.all_gpus) or facts.hardware.product,
        image=built.pair.image if built else None,
        installer=built.installer.tag if built and not built.is_in_tree else None,
        module_type=finding.module_type,
        nodes=group.nodes,
        fallback_kernel=(facts.kernel or "unknown") if node.fallbacks else None,
    )
