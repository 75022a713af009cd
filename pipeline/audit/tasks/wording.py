"""Puts the answers of `audit` into a table and sentences."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from pipeline.audit.kubernetes import KubernetesReport
from pipeline.audit.packages import PackageReport
from pipeline.audit.progress import VersionCount
from pipeline.audit.reports import AuditReport, PoolReport, UpgradeReport
from pipeline.audit.tasks.advisory_wording import describe_advisory
from pipeline.text.lists import first_few
from pipeline.text.plurals import count_of
from pipeline.text.printout import BLANK_LINE, Line, Printout, TextTable
from pipeline.vulnerabilities.tasks.wording import describe_feeds


def describe_audit(report: AuditReport) -> Printout:
    # On the morning of a CVE, the state of each pool of many clusters would bury the answer.
    if report.advisories:
        for advisory in report.advisories:
            yield from describe_advisory(advisory)
            yield BLANK_LINE
        yield Line(f"Feeds: {describe_feeds(report.feeds)}")
    elif report.pools:
        rows = [_row_of(pool) for pool in report.pools]
        yield TextTable(("POOL", "STATUS", "NODES", "GPU", "OS", "DRIVER"), rows)
        yield from _describe_reasons(report.pools)
    if report.versions and (report.advisories or len(report.clusters) > 1):
        yield BLANK_LINE
        yield _table_of_versions(report.versions)
    if report.nodes_left_out:
        count = f"{report.nodes_left_out} of {_count_nodes(report.nodes)}"
        yield BLANK_LINE
        yield Line(f"Left out: {count}, with neither a GPU nor an image of this manifest.")
    empty = [each.name for each in report.clusters if each.nodes_left_out == each.nodes]
    if empty and len(report.clusters) > 1:
        yield Line(f"That is every node of {', '.join(empty)}. Are its GPU pools scaled to zero?")
    if report.upgrade:
        yield from _describe_upgrade(report.upgrade)
    if report.kubernetes:
        yield from _describe_kubernetes(report.kubernetes)
    for package in report.packages:
        yield from _describe_package(package)


def _table_of_versions(versions: Sequence[VersionCount]) -> TextTable:
    total = sum(version.nodes for version in versions)
    rows = [
        (
            version.os_version or "unknown",
            version.driver,
            f"{version.nodes} of {total}",
            ", ".join(f"{name} ({count})" for name, count in version.by_cluster.items()),
        )
        for version in versions
    ]
    return TextTable(("OS", "DRIVER", "NODES", "CLUSTERS"), rows)


def _row_of(pool: PoolReport) -> list[str]:
    os_versions = []
    for group in pool.groups:
        fallback = "unknown" if group.adopted else "other"
        os_versions.append(group.os_version or fallback)
    return [
        pool.name,
        pool.status,
        str(sum(len(group.nodes) for group in pool.groups)),
        _list_some(group.gpu for group in pool.groups),
        _list_some(os_versions),
        _list_some(group.driver for group in pool.groups),
    ]


def _describe_reasons(pools: Iterable[PoolReport]) -> Printout:
    """Give each pool's reasons, once for all its nodes that have the same."""
    for pool in pools:
        alike: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
        for group in pool.groups:
            if group.reasons:
                alike[group.status, group.reasons].extend(group.nodes)
        for (status, reasons), nodes in alike.items():
            yield BLANK_LINE
            yield Line(f"{pool.name}: {status}, {_name_nodes(nodes)}")
            for reason in reasons:
                yield Line(reason, indent=2)


def _describe_upgrade(upgrade: UpgradeReport) -> Printout:
    safe = [pool for pool in upgrade.pools if pool.ok]
    unsafe = [pool for pool in upgrade.pools if not pool.ok]
    pools_by_warning: dict[str, list[str]] = defaultdict(list)
    for pool in safe:
        for group in pool.groups:
            for warning in group.warnings:
                pools_by_warning[warning].append(pool.name)
    if unsafe:
        verdict = f"not safe for {_list_some(pool.name for pool in unsafe)}"
    elif pools_by_warning:
        verdict = "safe for every node, unless a warning below applies"
    else:
        verdict = "safe for every node"

    yield BLANK_LINE
    yield Line(f"Upgrade to {upgrade.os_version}: {verdict}.")
    for warning, names in pools_by_warning.items():
        yield Line(f"Warning for {_list_some(names)}: {warning}")
    untested = [pool.name for pool in safe if pool.status == "untested"]
    if untested:
        yield Line(f"It fits {_list_some(untested)}, but is untested there. --strict refuses that.")
    yield from _describe_reasons(unsafe)


def _describe_kubernetes(report: KubernetesReport) -> Printout:
    unserved = [pool.name for pool in report.pools if pool.status == "no"]
    unknown = [pool.name for pool in report.pools if pool.status == "unknown"]
    verdicts = [f"not safe for {_list_some(unserved)}"] if unserved else []
    if unknown:
        verdicts.append(f"not known to be safe for {_list_some(unknown)}")
    pools_by_warning: dict[str, list[str]] = defaultdict(list)
    for pool in report.pools:
        for warning in pool.warnings:
            pools_by_warning[warning].append(pool.name)

    on_os = f" on OS version {report.os_version}" if report.os_version else ""
    verdict = "; ".join(verdicts) or "safe for every pool above"
    yield BLANK_LINE
    yield Line(f"Kubernetes {report.version}{on_os}: {verdict}.")
    for warning, names in pools_by_warning.items():
        yield Line(f"Warning for {_list_some(names)}: {warning}")
    for pool in report.pools:
        if pool.status != "yes":
            yield BLANK_LINE
            yield Line(f"{pool.name}: {pool.status}, {_name_nodes(pool.nodes)}")
            for reason in pool.reasons:
                yield Line(reason, indent=2)


def _describe_package(package: PackageReport) -> Printout:
    yield BLANK_LINE
    yield Line(f"{package.package}: {package.status}")
    if package.is_in_no_sbom:
        text = "No SBOM of these nodes has that name."
        if package.similar_names:
            text += f" Did you mean {_list_some(package.similar_names)}?"
        yield Line(text)
    for pool in package.pools:
        yield Line(f"{pool.name}: {pool.status}, {_name_nodes(pool.nodes)}", indent=2)
        for reason in pool.reasons:
            yield Line(reason, indent=4)
    if package.fixed_in:
        yield Line(f"Not affected, and on offer: {_list_some(package.fixed_in)}")
    elif package.status == "affected":
        yield Line("Nothing in the channel is known to be without it.")
    if package.is_in_image:
        yield Line(
            "It is baked into the image, so a fix replaces the nodes. --upgrade-to checks that."
        )


def _name_nodes(nodes: Sequence[str]) -> str:
    return f"{_count_nodes(len(nodes))} ({_list_some(sorted(nodes))})"


def _count_nodes(count: int) -> str:
    return count_of(count, "node")


def _list_some(values: Iterable[str | None]) -> str:
    """List the first few distinct values, and count the others."""
    return first_few(filter(None, values))
