"""The task that finds newer kernels, drivers, toolkits and security fixes."""

from pipeline.cli.declare import task
from pipeline.cli.output import TERMINAL, finish
from pipeline.host.paths import local_path
from pipeline.stores.manifest_source import ManifestSource
from pipeline.update.tasks.update import UpdateArgs, run_update


@task(
    "gpubake update --dry-run",
    manifest="LOCATION: The published store to compare with. Default: the matrix's `publish.to`, "
    "else the build in --out.",
    only="PART: Take what is new in this part, and hold all else: kernel, toolkit, containerd, "
    "kubernetes, driver or packages.",
    nodes="FILE: Also add a row for each kernel for which these nodes compile their driver, from "
    "`kubectl get nodes,nvidiadrivers -o json`.",
    dry_run="Print the summary, but change neither the matrix nor the lock.",
)
def update(
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    manifest: str = "",
    public_key: list[str] | None = None,
    jobs: str = "",
    dry_run: bool = False,
    json: bool = False,
    only: list[str] | None = None,
    nodes: list[str] | None = None,
) -> None:
    """Add matrix rows for new kernels, drivers, toolkits, security fixes and changed features."""
    store = ManifestSource(manifest, public_key or ())
    lists = [local_path("--nodes", file) for file in nodes or ()]
    args = UpdateArgs(matrix, out, cache, store, jobs, dry_run, only or (), lists)
    finish(run_update(args, TERMINAL), as_json=json)
