"""Finds the one setting that keeps a pool from having a pair, by choosing again without it."""

from collections.abc import Sequence
from dataclasses import replace

from pipeline.formats.manifest import Manifest
from pipeline.formats.naming import without_kubernetes
from pipeline.formats.pools import Pool
from pipeline.pools.choice import choose
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.fit import has_capability
from pipeline.resolve.no_match import NothingFits
from pipeline.resolve.request import NodeRequirements

# By the pool's key, what it needs of an image, and the feature that brings that.
CAPABILITIES = {"efa": ("efa", "efa"), "local_disks": ("local-disks", "localdisks")}


def blame_kubernetes(
    pools_file: LoadedPoolsFile,
    manifest: Manifest,
    request: NodeRequirements,
    os_versions: Sequence[str],
    no_match: NothingFits,
) -> None:
    """Raise an error at the file's `kubernetes`, if only that keeps a pool from having a pair."""
    if not request.kubernetes:
        return
    try:
        choice = choose(manifest, replace(request, kubernetes=None), os_versions)
    except NothingFits:
        return
    image = choice.resolution.built_pair.image
    assert image, "a stock pair is never known not to serve a version"
    reason = request.hardware.kubernetes.judge(image, request.kubernetes).reason
    message = f"{image.id} does not serve Kubernetes {request.kubernetes}: {reason}"
    raise pools_file.error(("kubernetes",), message, no_match.hint)


def blame_capabilities(
    pools_file: LoadedPoolsFile,
    manifest: Manifest,
    pool: Pool,
    request: NodeRequirements,
    os_versions: Sequence[str],
) -> None:
    """Raise an error at `efa` or `local_disks`, if only that keeps a pool from having a pair."""
    if not request.capabilities:
        return
    try:
        choice = choose(manifest, replace(request, capabilities=()), os_versions)
    except NothingFits:
        return
    built = choice.resolution.built_pair
    for key, (capability, feature) in CAPABILITIES.items():
        if getattr(pool, key) and not has_capability(built, capability):
            flavor = f"{without_kubernetes(built.pair.flavor)}-{feature}"
            hint = f"Build a flavor with the feature {feature}, such as {flavor}, and name that."
            message = f"`{key}` needs an image that has it, and {built.pair.node} does not"
            raise pools_file.pool_error(pool, key, message, hint)


def blame_modules(
    manifest: Manifest,
    pool: Pool,
    request: NodeRequirements,
    os_versions: Sequence[str],
    no_match: NothingFits,
) -> NothingFits:
    """Return the refusal, with other advice if only the pool's own `modules` is in the way."""
    if not pool.modules:
        return no_match
    try:
        fitting = choose(manifest, request, os_versions).resolution.module_type
    except NothingFits:
        return no_match
    hint = f"Remove the pool's `modules: {pool.modules}`. The {fitting} modules fit."
    return NothingFits(no_match.subject, no_match.reasons, hint)
