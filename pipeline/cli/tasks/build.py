"""The tasks that plan, lock and build. Each parses its flags, calls the pipeline and prints."""

from pipeline.build.tasks.build import BuildArgs, run_build
from pipeline.build.tasks.merge import MergeArgs, run_merge
from pipeline.build.tasks.plan import PlanArgs, run_plan
from pipeline.build.tasks.plan_jobs import PlanJobsArgs, run_plan_jobs
from pipeline.build.tasks.remote_cache import open_remote_cache
from pipeline.cli.declare import task
from pipeline.cli.github import tell_github
from pipeline.cli.output import TERMINAL, finish
from pipeline.errors import InputError
from pipeline.lock.tasks.lock import LockArgs, run_lock
from pipeline.project.opened import open_project
from pipeline.project.selection import PairSelection
from pipeline.stores.manifest_source import ManifestSource

_HELP = {
    "manifest": "LOCATION: A published store. What it holds is fetched instead of being built.",
    "read_only": "Read from the remote cache but add nothing to it, as a pull request should.",
    "remote_cache": "LOCATION: A cache that several machines share: a folder or s3://BUCKET/PREFIX."
    " Default: $GPUBAKE_REMOTE_CACHE.",
}


@task(
    "gpubake plan --os 13.1.0 --driver 550",
    **_HELP,
    native="ARCH: With --github: plan the jobs of this architecture for runners that have it. "
    "Default: all runners are like this machine.",
    disk="SIZE: With --github: the free disk space of each CI runner. Default: 14GB.",
    github="Print the remaining work as GitHub Actions jobs, for $GITHUB_OUTPUT.",
    gpu="With --github: also plan jobs for published pairs that no GPU has tested.",
)
def plan(
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    remote_cache: str = "",
    read_only: bool = False,
    os: list[str] | None = None,
    driver: list[str] | None = None,
    manifest: str = "",
    public_key: list[str] | None = None,
    github: bool = False,
    disk: str = "",
    gpu: bool = False,
    json: bool = False,
    native: list[str] | None = None,
) -> None:
    """List what a build would make, and what is cached or excluded."""
    if (disk or gpu) and not github:
        raise InputError("--disk and --gpu need --github")
    if native and not github:
        raise InputError("--native needs --github")
    shared = open_remote_cache(remote_cache, TERMINAL, read_only=read_only)
    opened = open_project(matrix, out, cache, shared)
    pairs = PairSelection(os or (), driver or ())
    store = ManifestSource(manifest, public_key or ())
    if github:
        args = PlanJobsArgs(opened, pairs, store, disk, on_gpu=gpu, native=native or ())
        jobs = run_plan_jobs(args, TERMINAL)
        tell_github(jobs.unshipped)
        finish(jobs, as_json=json)
    else:
        finish(run_plan(PlanArgs(opened, pairs, store), TERMINAL), as_json=json)


@task("gpubake lock --matrix matrices/debian.yaml")
def lock(
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    jobs: str = "",
    json: bool = False,
) -> None:
    """Pin each input of the matrix by its SHA-256, keeping the pins that still match."""
    finish(run_lock(LockArgs(open_project(matrix, out, cache), jobs), TERMINAL), as_json=json)


@task(
    "gpubake build --os 13.1.0 --driver 550",
    **_HELP,
    secure_boot_key="FILE: The private key of the matrix's Secure Boot certificate.",
    unsigned="Skip the Secure Boot signing that the matrix asks for, so that no key is needed.",
)
def build(
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    remote_cache: str = "",
    read_only: bool = False,
    os: list[str] | None = None,
    driver: list[str] | None = None,
    shard: str = "",
    manifest: str = "",
    public_key: list[str] | None = None,
    secure_boot_key: str = "",
    unsigned: bool = False,
    jobs: str = "",
    json: bool = False,
) -> None:
    """Build and check the node images and driver installers, and write the manifest."""
    if unsigned and secure_boot_key:
        raise InputError("pass --unsigned or --secure-boot-key, not both")
    shared = open_remote_cache(remote_cache, TERMINAL, read_only=read_only)
    opened = open_project(matrix, out, cache, shared)
    pairs = PairSelection(os or (), driver or ())
    store = ManifestSource(manifest, public_key or ())
    args = BuildArgs(opened, pairs, store, shard, jobs, secure_boot_key, unsigned=unsigned)
    finish(run_build(args, TERMINAL), as_json=json)


@task(
    "gpubake merge --from results",
    remote_cache=_HELP["remote_cache"],
    from_="FOLDER: A shard's output folder, or a folder that holds several. Required.",
    shard="SHARD: Expect only this shard's pairs. An expected pair that no folder holds is listed "
    "as missing. Default: expect the whole matrix.",
    manifest="LOCATION: A published store. A pair that it holds does not count as missing.",
    files="Join only the manifests, and copy no disk or installer.",
)
def merge(
    from_: list[str] | None = None,
    matrix: str = "",
    out: str = "dist",
    cache: str = "",
    remote_cache: str = "",
    shard: str = "",
    manifest: str = "",
    public_key: list[str] | None = None,
    files: bool = True,
    json: bool = False,
) -> None:
    """Join the results of parallel build jobs (shards) in one output folder."""
    shared = open_remote_cache(remote_cache, TERMINAL, read_only=True)
    opened = open_project(matrix, out, cache, shared)
    store = ManifestSource(manifest, public_key or ())
    args = MergeArgs(opened, from_ or (), store, shard, copies_files=files)
    finish(run_merge(args, TERMINAL), as_json=json)
