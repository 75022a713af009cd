"""The checks before a release, such as: no published name ever gets other bytes."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from pipeline.diff.packages import differences, packages_in
from pipeline.errors import BuildError, InputError
from pipeline.formats.built_pairs import BuiltPair, images_of, installers_of, stock_kernels
from pipeline.formats.manifest import Artifact, Fallback, Image, Installer, Manifest
from pipeline.stores.base import Store
from pipeline.text.lists import first_few

_MOST_LISTED = 5


def refuse_proprietary(installers: Iterable[Installer], *, private: bool) -> None:
    """Raise if proprietary modules would go to a place that the user has not called private."""
    tags = [installer.tag for installer in installers if _has_proprietary_modules(installer)]
    if tags and not private:
        raise InputError(
            f"nothing was sent: there are proprietary modules in {first_few(tags, _MOST_LISTED)}",
            "NVIDIA's licence covers use in your own infrastructure. Whether closed modules that "
            "are already linked for a GPL kernel may be given to others is unsettled. Pass "
            "--private if only your organisation can read every target, or set `modules: [open]` "
            "or `fallback: only` on the driver's row and build again.",
        )


def refuse_unnamed_registry(installers: Iterable[Installer], registry: str) -> None:
    """Raise if proprietary modules would go to a registry that only the store's manifest names.

    `--private` speaks only for the places that the user has named in this run.
    """
    if any(map(_has_proprietary_modules, installers)):
        raise InputError(
            f"nothing was sent: proprietary modules would also go to this store's {registry}",
            "If that is private too, name it with --registry.",
        )


def _has_proprietary_modules(installer: Installer) -> bool:
    """A fallback installer has only NVIDIA's own files, with nothing linked for a kernel."""
    return "proprietary" in installer.module_types and not isinstance(installer, Fallback)


def refuse_stock_among_images(
    published: Manifest, store: Store, chosen: Sequence[BuiltPair]
) -> None:
    """Raise if pairs for stock nodes would join a store of node images.

    Such pairs raise the manifest's schema to 2, and a node that picks its driver may read only 1.
    """
    if published.format == 1 and published.images and any(not built.image for built in chosen):
        raise InputError(
            f"nothing was sent: {store.location} holds node images, whose nodes may be unable to "
            "read a manifest with pairs that have none",
            "Give the matrix with `images: false` a name and a store of its own.",
        )


def refuse_other_bytes(
    published: Manifest,
    store: Store,
    chosen: Sequence[BuiltPair],
    output: Store,
    fallbacks: Sequence[Fallback] = (),
) -> None:
    """Raise if the store has, or once had, other bytes under the name of a chosen artifact."""
    artifacts: dict[str, Image | Installer] = {image.id: image for image in published.images}
    artifacts |= {installer.id: installer for installer in published.all_installers}
    kernels = stock_kernels(published.name, published.pairs)
    digests = {pruned.id: pruned.digest for pruned in published.pruned}
    digests |= {name: artifact.digest for name, artifact in artifacts.items()}
    digests |= {name: str(pair.kernel_digest) for name, pair in kernels.items()}

    faults = []
    new_artifacts: list[Image | Installer] = [
        *images_of(chosen),
        *installers_of(chosen),
        *fallbacks,
    ]
    for new in new_artifacts:
        if new.id in digests and digests[new.id] != new.digest:
            change = _describe_difference(store, artifacts.get(new.id), output, new)
            faults.append(f"{new.id}: {change}. {_suggest_new_name(new, digests)}")
    for name, pair in stock_kernels(published.name, (built.pair for built in chosen)).items():
        if name in digests and digests[name] != pair.kernel_digest:
            change = "has other packages"
            if name in kernels and kernels[name].kernel != pair.kernel:
                change = f"{kernels[name].kernel} -> {pair.kernel}"
            faults.append(
                f"{pair.node}: kernel {change}. Restore its kernel in the lock, or list "
                "the new one under an OS version of its own."
            )
    if faults:
        lines = "".join(f"\n    {fault}" for fault in faults)
        raise BuildError(
            f"nothing was sent: these names are published with other bytes:{lines}",
            "To keep them as they are published, build with --manifest.",
        )


def _describe_difference(store: Store, old: Artifact | None, output: Store, new: Artifact) -> str:
    if (
        isinstance(old, Installer)
        and isinstance(new, Installer)
        and old.module_types != new.module_types
    ):
        return f"modules {'+'.join(old.module_types)} -> {'+'.join(new.module_types)}"
    if old and old.sbom and new.sbom:
        with suppress(BuildError):
            before = packages_in(store.document(old.sbom)) or {}
            after = packages_in(output.document(new.sbom)) or {}
            changes = [
                f"{change.name} {change.old or 'absent'} -> {change.new or 'absent'}"
                for change in differences(before, after)
            ]
            if changes:
                return first_few(changes, _MOST_LISTED)
            return "the same packages, so a feature, a patch or gpubake differs"
    return "its SBOM is gone, so what differs is unknown"


def _suggest_new_name(new: Image | Installer, taken: Collection[str]) -> str:
    """Return a hint with the next driver revision or OS version that the store has not used."""
    if isinstance(new, Installer):
        revisions = [new.revision]
        for name in taken:
            if match := re.match(rf"{re.escape(new.driver)}-r(\d+)-", name):
                revisions.append(int(match[1]))
        return f"Set `revision: {max(revisions) + 1}` on the row of driver {new.driver}."
    version = new.os_version
    while any(name.endswith(f"-{version}") for name in taken):
        version = _increase_last_number(version)
    return f"Release it as a new OS version, such as {version}."


def _increase_last_number(version: str) -> str:
    return re.sub(r"(\d+)(\D*)$", lambda last: f"{int(last[1]) + 1}{last[2]}", version)
