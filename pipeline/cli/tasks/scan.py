"""The task `scan`. It imports late, so that other tasks start quickly."""

import re
from typing import TYPE_CHECKING

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.errors import InputError
from pipeline.formats.built_pairs import parse_channel
from pipeline.host.folders import local_folder
from pipeline.stores import layout
from pipeline.stores.manifest_source import ManifestSource

if TYPE_CHECKING:
    from pipeline.vulnerabilities.feeds import FeedOptions
    from pipeline.vulnerabilities.threshold import Threshold


@task(
    "gpubake scan --fail-on high --ignore-unfixed",
    channel="CHANNEL: The least trusted channel to scan: supported, preview or deprecated. "
    "Default: preview, which is all that has not been withdrawn.",
    fail_on="SEVERITY: Exit with 1 at a vulnerability that is this severe or worse: critical, "
    "high, medium, low or negligible. One of unknown severity fails too, as does a part that was "
    "not assessed.",
    ignore_unfixed="With --fail-on, pass over vulnerabilities that have no fix yet.",
    allow_unassessed="With --fail-on, pass over parts that were not assessed.",
    all="List every vulnerability, and not only a summary.",
    save_feeds="FOLDER: Download the feeds into this folder, for --feeds, and scan nothing.",
    to="LOCATION: Scan this store, a folder or s3://BUCKET/PREFIX, and record the result in it.",
    key="KEY: With --to, the key that signs the manifest. Default: the matrix's `publish.key`.",
)
def scan(
    manifest: str = "",
    out: str = "dist",
    public_key: list[str] | None = None,
    allow_expired: bool = False,
    channel: str = "preview",
    os: list[str] | None = None,
    driver: list[str] | None = None,
    feeds: str = "",
    max_feed_age: str = "",
    save_feeds: str = "",
    cache: str = "",
    fail_on: str = "",
    ignore_unfixed: bool = False,
    allow_unassessed: bool = False,
    all: bool = False,
    to: str = "",
    key: list[str] | None = None,
    matrix: str = "",
    dry_run: bool = False,
    json: bool = False,
) -> None:
    """List the known vulnerabilities of each image and installer."""
    from pipeline.vulnerabilities.tasks.save_feeds import SaveFeedsArgs, run_save_feeds
    from pipeline.vulnerabilities.tasks.scan import ScanArgs, run_scan

    if not to and (key or matrix or dry_run):
        raise InputError("--key, --matrix and --dry-run need --to", "Name the store to record in.")
    if to and (manifest or save_feeds):
        raise InputError(
            "--to names the store to scan, so it takes neither --manifest nor --save-feeds"
        )
    source = ManifestSource(manifest or out, public_key or (), allow_expired)
    threshold = _parse_threshold(fail_on, ignore_unfixed, allow_unassessed)
    if save_feeds:
        if feeds or threshold:
            raise InputError(
                "--save-feeds scans nothing, so it takes neither --feeds nor --fail-on",
                "Run `gpubake scan --feeds FOLDER` afterwards.",
            )
        has_manifest = manifest or (local_folder("--out", out) / layout.UNSIGNED_MANIFEST).exists()
        folder = local_folder("--save-feeds", save_feeds)
        saving = SaveFeedsArgs(folder, source if has_manifest else None, cache)
        finish(run_save_feeds(saving, TERMINAL), as_json=json)
        return
    args = ScanArgs(
        source,
        parse_feed_options(feeds, max_feed_age, cache),
        parse_channel(channel),
        os_versions=os or (),
        drivers=driver or (),
        threshold=threshold,
        lists_all=all,
    )
    if not to:
        finish(run_scan(args, TERMINAL), as_json=json)
        return
    from pipeline.publish.tasks.record_scan import RecordScanArgs, run_record_scan
    from pipeline.publish.tasks.store_access import StoreAccess

    flags = {"to": to, "key": key, "public_key": public_key}
    store = StoreAccess.despite_faults(matrix, cache, flags, TERMINAL)
    finish(run_record_scan(RecordScanArgs(store, args, dry_run), TERMINAL), as_json=json)


def parse_feed_options(feeds: str, max_feed_age: str, cache: str) -> "FeedOptions":
    """Read --feeds, --max-feed-age and --cache, for any task that has them."""
    from pipeline.vulnerabilities.feeds import DEFAULT_MAX_AGE_DAYS, FeedOptions

    days = max_feed_age.strip() or str(DEFAULT_MAX_AGE_DAYS)
    if not re.fullmatch("[1-9][0-9]{0,3}", days):
        raise InputError(f"--max-feed-age takes a number of days from 1 to 9999, not {days!r:.40}")
    folder = local_folder("--feeds", feeds) if feeds else None
    return FeedOptions(folder, cache, int(days))


def _parse_threshold(
    fail_on: str, ignore_unfixed: bool, allow_unassessed: bool
) -> "Threshold | None":
    from pipeline.formats.scan import parse_severity
    from pipeline.vulnerabilities.threshold import Threshold

    if fail_on:
        return Threshold(parse_severity(fail_on), ignore_unfixed, allow_unassessed)
    if ignore_unfixed or allow_unassessed:
        raise InputError(
            "--ignore-unfixed and --allow-unassessed only change --fail-on", "Add --fail-on high."
        )
    return None
