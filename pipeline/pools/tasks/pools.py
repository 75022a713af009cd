"""The task `pools`: chooses a pair for each worker pool, and writes the cluster's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.errors import InputError
from pipeline.formats.manifest import Channel
from pipeline.formats.vendors import NVIDIA
from pipeline.host.files import expand_user
from pipeline.host.paths import local_path
from pipeline.host.reporter import Reporter
from pipeline.host.user_files import display_path
from pipeline.pools.cluster import ReleaseSource, UnservedError
from pipeline.pools.consumers import CONSUMERS, Configuration, configure
from pipeline.pools.exporters.common import description_of
from pipeline.pools.labels import as_flag
from pipeline.pools.output import drift, stale_folders, write_configuration
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.pools.tasks.mirror_caveats import mirror_caveats, require_mirror_registry
from pipeline.stores.manifest_source import ManifestSource, read_public_keys
from pipeline.text.printout import (
    BLANK_LINE,
    JsonResult,
    Line,
    Printout,
    TextTable,
    warning_remarks,
)


@dataclass(frozen=True)
class PoolsArgs:
    source: ManifestSource
    pools_file: Path
    # The programs to write files for, as keys of CONSUMERS.
    consumers: Sequence[str]
    # The least trusted channel to take pairs from.
    channel: Channel = "supported"
    # The files go to pools/CONSUMER/ in this folder.
    out: str = "dist"
    # Where the installers are. Default: as the manifest says.
    registry: str = ""
    # Whether to compare the files, and write none.
    check: bool = False


@dataclass(frozen=True)
class PoolsResult(JsonResult):
    configuration: Configuration
    files: Sequence[Path]
    warnings: Sequence[str]
    # After a check, what is wrong with each file that is not as it would be written.
    drift: Mapping[Path, str] | None = None

    @property
    def exit_code(self) -> int:
        return 1 if self.drift else 0

    def to_json(self) -> dict[str, object]:
        cluster = self.configuration.cluster
        document: dict[str, object] = {
            "pools": [description_of(pool) for pool in cluster.pools],
            "mig_strategy": cluster.mig_strategy,
            "files": [str(path) for path in self.files],
            "warnings": self.warnings,
        }
        if self.drift is not None:
            document["drift"] = {str(path): fault for path, fault in self.drift.items()}
        return document

    def describe(self) -> Printout:
        rows = [
            (
                pool["name"],
                pool["machine"],
                pool["image"] or f"stock {pool['os_version']}",
                f"{pool['driver']} (fallback)" if pool.get("fallback") else pool["driver"],
                pool["module_type"],
                as_flag(pool["resources"]),
            )
            for pool in map(description_of, self.configuration.cluster.pools)
        ]
        yield TextTable(("POOL", "MACHINE", "IMAGE", "DRIVER", "MODULES", "A NODE OFFERS"), rows)
        yield BLANK_LINE
        for path in self.files:
            yield Line(f"wrote {display_path(path)}")
        for path, fault in (self.drift or {}).items():
            yield Line(f"{fault} {display_path(path)}")
        if self.drift is not None:
            stale = "To bring the files up to date, run this without --check."
            yield Line(stale if self.drift else "The files are up to date.")
        yield from warning_remarks(self.warnings)


def run_pools(args: PoolsArgs, reporter: Reporter) -> PoolsResult:
    """Write each consumer's files. Raise `UnservedError`, and write none, if a pool has no pair."""
    if not args.out or expand_user(args.out).is_file():
        raise InputError(f"--out {args.out!r} is not a folder")
    pools_file = LoadedPoolsFile.read(args.pools_file)
    by_location = args.source.read_all(reporter)
    # Only NVIDIA's store has installers, and nodes that read it.
    location, *others = sorted(
        by_location, key=lambda at: by_location[at].manifest.vendor != NVIDIA
    )
    loaded = by_location[location]
    if any(CONSUMERS[name].pulls_installers for name in args.consumers):
        require_mirror_registry(loaded, args.registry)
    release = ReleaseSource(
        loaded.manifest,
        args.channel,
        loaded.repository(args.registry),
        location if location.lower().startswith(("http://", "https://")) else None,
        tuple(key.pem for key in read_public_keys(args.source.key_files)),
        tuple(by_location[other].manifest for other in others),
    )
    configuration = configure(pools_file, release, args.consumers)
    caveats = [
        caveat
        for each in by_location.values()
        for caveat in mirror_caveats(each, args.registry, args.channel)
    ]
    configuration = replace(configuration, warnings=(*configuration.warnings, *caveats))

    folder = local_path("--out", args.out) / "pools"
    if args.check:
        return PoolsResult(configuration, [], configuration.warnings, drift(configuration, folder))
    files = write_configuration(configuration, folder)
    warnings = list(configuration.warnings)
    for path in stale_folders(configuration, folder):
        warnings.append(
            f"{display_path(path)} disagrees with this run; write it again or remove it"
        )
    return PoolsResult(configuration, files, warnings)


def unserved_to_json(unserved: UnservedError) -> dict[str, object]:
    """Return the document of `pools --json` when some pool has no pair."""
    refused = {
        name: {"reasons": refusal.reasons, "advice": refusal.hint}
        for name, refusal in unserved.refusals.items()
    }
    return {"pools": [], "files": [], "warnings": [], "refused": refused}
