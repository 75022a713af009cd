"""The task that looks after the local cache."""

from pipeline.cli.declare import task
from pipeline.cli.output import finish
from pipeline.formats.sizes import parse_size
from pipeline.host.folders import open_cache
from pipeline.host.tasks.cache import CacheArgs, run_cache


@task(
    "gpubake cache --trim 20GB",
    trim="SIZE: Shrink the cache to this size. What has been unused for longest goes first.",
)
def cache(trim: str = "", cache: str = "", dry_run: bool = False, json: bool = False) -> None:
    """List what the local cache holds, or shrink it."""
    local = open_cache(cache)
    size = parse_size("--trim", trim) if trim else None
    finish(run_cache(CacheArgs(local, size, dry_run=dry_run)), as_json=json)
