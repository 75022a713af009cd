"""Gives a pool a fallback installer, if the pools file allows that, and checks its settings."""

from collections.abc import Iterable, Iterator, Sequence

from pipeline.errors import InputError, suggest
from pipeline.formats.manifest import Manifest
from pipeline.host import shipped
from pipeline.host.mirrors import variable_for
from pipeline.pools.choice import Choice, choose
from pipeline.pools.cluster import ConsumerRequirements
from pipeline.pools.node_hardware import NodeHardware
from pipeline.pools.pools_file import LoadedPoolsFile
from pipeline.resolve.branches import with_branch_facts
from pipeline.resolve.fallback import fallback_families, fallback_view
from pipeline.resolve.module_types import with_only_module_type
from pipeline.resolve.no_match import NothingFits, no_fallback_fits
from pipeline.resolve.request import NodeRequirements


def choose_fallback(
    pools_file: LoadedPoolsFile,
    manifest: Manifest,
    node: NodeHardware,
    request: NodeRequirements,
    no_pair: NothingFits | None,
) -> Choice:
    """Choose among the fallback installers. `no_pair` says why no pair fits, if that was asked.

    Raises `NothingFits`.
    """
    os_versions = node.pool.os or pools_file.file.os or ()
    family = _family_of(pools_file, manifest, os_versions)
    view = fallback_view(manifest, node.machine.arch, os_versions, family)
    view = with_branch_facts(view, request.hardware)
    if node.pool.modules:
        view = with_only_module_type(view, node.pool.modules)
    try:
        return choose(view, request, os_versions)
    except NothingFits as no_fallback:
        raise no_fallback_fits(no_pair, no_fallback, has_any=bool(view.pairs)) from None


def fallback_setting_errors(
    pools_file: LoadedPoolsFile, requirements: ConsumerRequirements
) -> Iterator[InputError]:
    """Yield an error for each setting that would leave nodes without a driver, or do nothing."""
    settings = pools_file.file.fallback
    pools = [pool for pool in pools_file.file.pools if pool.fallback != "never"]
    if not pools:
        # The settings may be for the pools of another vendor.
        is_used = any(pool.fallback != "never" for pool in pools_file.all_pools)
        if settings.model_fields_set and not is_used:
            hint = "Give a pool `fallback: if-needed` or `fallback: always`."
            yield pools_file.error(("fallback",), "no pool uses these settings", hint)
        return
    if not requirements.picks_at_boot:
        if settings.cache and not settings.secret:
            message = "nodes sign what they put into the `cache`, with a key from a Secret"
            yield pools_file.error(("fallback", "cache"), message, "Name it in `secret`.")
        return
    for pool in (each for each in pools if each.fallback == "always"):
        message = "a node that picks its own driver takes a pair wherever one fits"
        yield pools_file.pool_error(pool, "fallback", message, "Write `if-needed`.")
    if requirements.extension:
        for key in sorted(settings.model_fields_set):
            message = "the extension gives no such settings to nodes that pick their own driver"
            yield pools_file.error(("fallback", key), message, "Remove it.")
    elif settings.cache and not settings.secret_folder:
        message = "a node picks its driver before it can read a Secret, and `cache` needs a key"
        yield pools_file.error(("fallback", "cache"), message, "Set `secret_folder`.")


def mirrored_archives(pools_file: LoadedPoolsFile) -> set[str]:
    """Return the names under `mirrors`, and those that files in `secret_folder` stand for."""
    settings = pools_file.file.fallback
    names = set(settings.mirrors)
    if settings.secret_folder:
        prefix = variable_for("")
        for path in (pools_file.path.parent / settings.secret_folder).glob(f"{prefix}*"):
            names.add(path.name.removeprefix(prefix).lower().replace("_", "-"))
    return names


def mirror_warnings(manifest: Manifest, names: Iterable[str]) -> Iterator[str]:
    """Warn of each archive that `fallback` gives a mirror, and that no node would look for.

    It is no error, since a file may also serve a store whose installers have other archives.
    """
    known = set()
    for fallback in manifest.fallbacks:
        known |= set(fallback.archives or _shipped_archives())
    # A node sees only the variable, which is the same for a dot and a dash.
    variables = set(map(variable_for, known))
    for name in sorted(names):
        if known and variable_for(name) not in variables:
            yield (
                f"`fallback` names a mirror of {name!r}. No fallback installer is known to use "
                f"such an archive, so nodes would ignore that mirror. {suggest(name, known)}"
            )


def _shipped_archives() -> list[str]:
    return [path.stem for path in (shipped.IMAGES / "archives").glob("*.yaml")]


def _family_of(
    pools_file: LoadedPoolsFile, manifest: Manifest, os_versions: Sequence[str]
) -> str | None:
    """Return the OS family of the versions that the manifest does not list."""
    families = fallback_families(manifest)
    given = pools_file.file.fallback.os_family
    if given and families and given not in families:
        message = f"the manifest has no fallback installer for {given}"
        raise pools_file.error(("fallback", "os_family"), message, suggest(given, families))
    unlisted = set(os_versions) - {pair.os_version for pair in manifest.pairs}
    if unlisted and not given and len(families) > 1 and not manifest.images:
        message = f"OS version {min(unlisted)} may be of {' or '.join(families)}"
        raise pools_file.error(("fallback",), message, "Set `fallback.os_family`.")
    return given or next(iter(families), None)
