"""What an audit has found. These records are the JSON of the task."""

from dataclasses import dataclass

from pipeline.audit.advisories import AdvisoryReport
from pipeline.audit.finding import Status
from pipeline.audit.kubernetes import KubernetesReport
from pipeline.audit.packages import PackageReport
from pipeline.audit.progress import ClusterCount, VersionCount
from pipeline.formats.scan import FeedState
from pipeline.node.gpus import ModuleType


@dataclass(frozen=True)
class GroupReport:
    """The finding for the nodes of one pool that are alike."""

    status: Status
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    adopted: bool
    os_version: str | None
    driver: str | None
    instance_type: str | None
    gpu: str | None
    image: str | None
    installer: str | None
    module_type: ModuleType | None
    nodes: tuple[str, ...]
    # The kernel for which its nodes compile their driver, if they run a fallback installer.
    fallback_kernel: str | None = None

    def to_json(self) -> dict[str, object]:
        return {
            "status": self.status,
            "reasons": self.reasons,
            "warnings": self.warnings,
            "adopted": self.adopted,
            "os_version": self.os_version,
            "driver": self.driver,
            "instance_type": self.instance_type,
            "gpu": self.gpu,
            "image": self.image,
            "installer": self.installer,
            "module_type": self.module_type,
            "nodes": self.nodes,
            **({"fallback_kernel": self.fallback_kernel} if self.fallback_kernel else {}),
        }


@dataclass(frozen=True)
class PoolReport:
    """A pool's groups, the worst first. The pool has the status of that one."""

    name: str
    status: Status
    ok: bool
    groups: tuple[GroupReport, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "status": self.status,
            "ok": self.ok,
            "groups": [group.to_json() for group in self.groups],
        }


@dataclass(frozen=True)
class UpgradeReport:
    """The pools as they would be on another OS version."""

    os_version: str
    safe: bool
    pools: tuple[PoolReport, ...]

    def to_json(self) -> dict[str, object]:
        return {
            "os_version": self.os_version,
            "safe": self.safe,
            "pools": [pool.to_json() for pool in self.pools],
        }


@dataclass(frozen=True)
class AuditReport:
    """All that an audit found. `nodes_left_out` have no GPU and no image of the manifest."""

    ok: bool
    clusters: tuple[ClusterCount, ...]
    versions: tuple[VersionCount, ...]
    pools: tuple[PoolReport, ...]
    upgrade: UpgradeReport | None
    packages: tuple[PackageReport, ...]
    kubernetes: KubernetesReport | None
    advisories: tuple[AdvisoryReport, ...]
    # The feeds that the answers to `advisories` rest on.
    feeds: tuple[FeedState, ...]

    @property
    def nodes(self) -> int:
        return sum(cluster.nodes for cluster in self.clusters)

    @property
    def nodes_left_out(self) -> int:
        return sum(cluster.nodes_left_out for cluster in self.clusters)

    def to_json(self) -> dict[str, object]:
        """The document of `audit --json`."""
        return {
            "ok": self.ok,
            "nodes": self.nodes,
            "nodes_left_out": self.nodes_left_out,
            "pools": [pool.to_json() for pool in self.pools],
            "upgrade": self.upgrade.to_json() if self.upgrade else None,
            "packages": [package.to_json() for package in self.packages],
            "kubernetes": self.kubernetes.to_json() if self.kubernetes else None,
            "clusters": [cluster.to_json() for cluster in self.clusters],
            "versions": [version.to_json() for version in self.versions],
            "cves": [advisory.to_json() for advisory in self.advisories],
            "feeds": [feed.model_dump(mode="json") for feed in self.feeds],
        }
