"""The task `audit`: checks whether a manifest covers the nodes that a cluster runs."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from pipeline.audit.fleet import groups_of_clusters
from pipeline.audit.node_lists import NodeList, read_clusters
from pipeline.audit.reports import AuditReport
from pipeline.audit.run import AuditOptions, audit
from pipeline.audit.tasks.wording import describe_audit
from pipeline.errors import HostError
from pipeline.host.reporter import Reporter
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.vendors import with_all_tables
from pipeline.stores.manifest_source import ManifestSource
from pipeline.text.printout import JsonResult, Printout, Remark
from pipeline.vulnerabilities.feeds import FeedOptions, open_feeds
from pipeline.vulnerabilities.tasks.scan import feed_remarks


@dataclass(frozen=True)
class AuditArgs:
    source: ManifestSource
    # The output of `kubectl get nodes -o json`, for each cluster.
    nodes: Sequence[NodeList]
    options: AuditOptions
    # The node label that names a pool. Default: the cluster manager's.
    pool_label: str = ""
    # A pools file, whose extra table rows and Kubernetes version then count.
    pools_file: Path | None = None
    # Used only if the options name advisories.
    feeds: FeedOptions = field(default_factory=FeedOptions)


@dataclass(frozen=True)
class AuditResult(JsonResult):
    report: AuditReport

    @property
    def feed_problems(self) -> list[str]:
        return [feed.problem for feed in self.report.feeds if feed.problem]

    @property
    def exit_code(self) -> int:
        if self.feed_problems:
            return HostError.exit_code
        return 0 if self.report.ok else 1

    def to_json(self) -> dict[str, object]:
        return self.report.to_json()

    def describe(self) -> Printout:
        return describe_audit(self.report)

    def remarks(self) -> Iterable[Remark]:
        return feed_remarks(self.feed_problems)


def run_audit(args: AuditArgs, reporter: Reporter) -> AuditResult:
    """Judge each pool of the node lists, and answer the questions in the options."""
    sources = [(each.manifest, each.store) for each in args.source.read_all(reporter).values()]
    options = args.options
    clusters = read_clusters(args.nodes)
    if args.pools_file:
        pools_file = LoadedPoolsFile.read(args.pools_file)
        tables = with_all_tables([manifest for manifest, _ in sources])
        options = replace(options, tables=pools_file.hardware(tables).extra)
        if len(clusters) == 1:
            options = replace(options, current_kubernetes=pools_file.file.kubernetes)
        elif pools_file.file.kubernetes:
            reporter.warn("the pools file's `kubernetes` is for one cluster, so it is not used")
    groups = groups_of_clusters(clusters, args.pool_label)
    today = datetime.now(UTC).date()
    with open_feeds(args.feeds, reporter) if options.advisories else nullcontext() as feeds:
        return AuditResult(audit(*sources[0], groups, options, today, feeds, sources[1:]))
