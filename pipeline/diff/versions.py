"""Finds an OS version or a driver in a manifest, with its variants and the version before it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pipeline.errors import InputError, suggest
from pipeline.formats.built_pairs import BuiltPair, built_pairs
from pipeline.formats.manifest import Driver, Fallback, Image, Installer, Manifest, Subject
from pipeline.formats.naming import without_kubernetes
from pipeline.formats.versions import os_order
from pipeline.project.features.model import names_in
from pipeline.stores.base import Store


@dataclass(frozen=True)
class Variant:
    """One flavor of an OS version, or one installer of a driver."""

    name: str
    # Its architecture, with its features or its OS. It leaves out the kernel and Kubernetes.
    family: frozenset[str]
    # Empty for a fallback installer.
    kernel: str
    # None for stock nodes.
    artifact: Image | Installer | None
    # By which a scan names it. That of stock nodes is their kernel's.
    digest: str
    os_tag: str
    arch: str
    # Empty for a fallback installer, which is in no pair.
    pairs: tuple[BuiltPair, ...]

    @property
    def installers(self) -> list[tuple[Installer, Driver]]:
        """Its installer, or those that the flavor is built with, each with its driver's entry."""
        if isinstance(self.artifact, Fallback):
            return [(self.artifact, self.artifact.driver_entry)]
        return [(built.installer, built.driver) for built in self.pairs if not built.is_in_tree]


@dataclass(frozen=True)
class BuiltVersion:
    """An OS version, or a driver at one revision, and the store that holds its files."""

    manifest: Manifest
    store: Store
    subject: Subject
    version: str
    variants: tuple[Variant, ...]

    @property
    def has_pairs(self) -> bool:
        return any(variant.pairs for variant in self.variants)

    def own_fallbacks(self, fallbacks: Iterable[Fallback]) -> list[Fallback]:
        """Return those of this driver, or those that this OS version's nodes can run."""
        if self.subject == "driver":
            return [each for each in fallbacks if each.version == self.version]
        systems = {(variant.os_tag, variant.arch) for variant in self.variants}
        return [each for each in fallbacks if (each.os_tag, each.arch) in systems]


def versions_of(manifest: Manifest, store: Store, subject: Subject) -> list[BuiltVersion]:
    """Return the OS versions or the drivers of which something is built, the oldest first."""
    by_version: dict[str, list[Variant]] = {}
    variants_of = _flavors if subject == "os" else _installers
    for version, pairs in _pairs_by_version(manifest, subject).items():
        by_version[version] = list(variants_of(pairs))
    if subject == "driver":
        for fallback in manifest.fallbacks:
            by_version.setdefault(fallback.version, []).append(_fallback_variant(fallback))
    return [
        BuiltVersion(manifest, store, subject, version, tuple(by_version[version]))
        for version in sorted(by_version, key=os_order)
    ]


def find_version(manifest: Manifest, store: Store, flag: str, text: str) -> BuiltVersion:
    """Return the version that a user's text names. A driver's branch means its newest version."""
    name = text.strip().lower()
    drivers = versions_of(manifest, store, "driver")
    known = [*versions_of(manifest, store, "os"), *drivers]
    for candidate in known:
        if candidate.version == name:
            return candidate
    for candidate in reversed(drivers):
        installer, _ = candidate.variants[0].installers[0]
        if installer.has_driver(name):
            return candidate
    pruned = {pair.os_version for pair in manifest.pruned_pairs}
    pruned |= {pair.installer_version for pair in manifest.pruned_pairs}
    pruned |= {fallback.installer_version for fallback in manifest.pruned_fallbacks}
    if name in pruned:
        raise InputError(
            f"{flag} {name} was pruned from {store.location}",
            "Name a version that is still there, or a backup that has this one.",
        )
    hint = suggest(name, (candidate.version for candidate in known))
    raise InputError(
        f"{flag} {name!r:.80} is no OS version or driver with a built pair in {store.location}",
        hint if known else "Run `gpubake build` first.",
    )


def version_before(new: BuiltVersion, versions: Sequence[BuiltVersion]) -> BuiltVersion | None:
    """Return the newest of the earlier versions that `new` can be compared with."""
    earlier = [old for old in versions if os_order(old.version) < os_order(new.version)]
    return next((old for old in reversed(earlier) if matching_variants(old, new)), None)


def matching_variants(old: BuiltVersion, new: BuiltVersion) -> list[tuple[Variant, Variant]]:
    """Return each variant of `new` with the one of `old` that it follows.

    That is the one of its name. If a family has no name on both sides, as when every kernel or
    every Kubernetes version is new, its newest variants are compared. What is then left is matched
    with a family that has only gained or lost features, as aws-eks with aws-eks-efa.
    """
    old_by_name = {variant.name: variant for variant in old.variants}
    matches = [(old_by_name[each.name], each) for each in new.variants if each.name in old_by_name]
    matched = {variant.family for variant, _ in matches}
    left_old = {each.family: each for each in old.variants if each.family not in matched}
    left_new = {each.family: each for each in new.variants if each.family not in matched}
    for family in [family for family in left_new if family in left_old]:
        matches.append((left_old.pop(family), left_new.pop(family)))
    for family, variant in left_new.items():
        related = [other for other in left_old if other < family or other > family]
        if len(related) == 1:
            matches.append((left_old[related[0]], variant))
    return matches


def _pairs_by_version(manifest: Manifest, subject: Subject) -> dict[str, list[BuiltPair]]:
    by_version: dict[str, list[BuiltPair]] = {}
    for built in built_pairs(manifest):
        if subject == "driver" and built.is_in_tree:
            # It changes with the OS version, and has no versions of its own.
            continue
        version = built.pair.os_version if subject == "os" else built.installer.version
        by_version.setdefault(version, []).append(built)
    return by_version


def _flavors(pairs: Sequence[BuiltPair]) -> tuple[Variant, ...]:
    groups: dict[tuple[str, str], list[BuiltPair]] = {}
    for built in pairs:
        groups.setdefault((built.pair.flavor, built.pair.arch), []).append(built)
    return tuple(
        Variant(
            name=f"{flavor}/{arch}",
            family=frozenset([*names_in(without_kubernetes(flavor)), arch]),
            kernel=group[0].pair.kernel,
            artifact=group[0].image,
            digest=group[0].digests[0],
            os_tag=group[0].os_tag,
            arch=arch,
            pairs=tuple(group),
        )
        for (flavor, arch), group in sorted(groups.items())
    )


def _installers(pairs: Sequence[BuiltPair]) -> tuple[Variant, ...]:
    # Any one pair will do for an installer, since they all have the same driver.
    by_id = {built.installer.id: built for built in pairs}
    return tuple(
        Variant(
            name=f"{built.installer.kernel}/{built.installer.os_tag}",
            family=frozenset([built.installer.os_tag, built.installer.arch]),
            kernel=built.installer.kernel,
            artifact=built.installer,
            digest=built.installer.digest,
            os_tag=built.installer.os_tag,
            arch=built.installer.arch,
            pairs=(built,),
        )
        for built in sorted(by_id.values(), key=lambda built: os_order(built.installer.kernel))
    )


def _fallback_variant(fallback: Fallback) -> Variant:
    return Variant(
        name=f"fallback-{fallback.arch}/{fallback.os_tag}",
        # As one more feature, so that it follows precompiled installers that nothing else follows.
        family=frozenset([fallback.os_tag, fallback.arch, "fallback"]),
        kernel="",
        artifact=fallback,
        digest=fallback.digest,
        os_tag=fallback.os_tag,
        arch=fallback.arch,
        pairs=(),
    )
