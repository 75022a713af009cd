"""Makes the document of changes between two versions."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pipeline.diff import contents
from pipeline.diff.contents import KERNEL_PACKAGE, UnknownContentError
from pipeline.diff.cves import AssessedVariant, cves_not_compared, fixed_cves, gained_cves
from pipeline.diff.inputs import DOWNLOADS, changes_between
from pipeline.diff.packages import differences, short_digest
from pipeline.diff.versions import BuiltVersion, Variant, matching_variants
from pipeline.errors import InputError
from pipeline.formats.changes import (
    ChangeEntry,
    Changes,
    CveChange,
    Difference,
    FeatureChange,
    NotCompared,
    Topic,
)
from pipeline.formats.scan import SEVERITIES, Scan
from pipeline.project.tables import shipped_gpus
from pipeline.text.lists import first_few

_Entry = TypeVar("_Entry", bound=ChangeEntry)


def compare(old: BuiltVersion, new: BuiltVersion, scan: Scan | None) -> Changes:
    """Compare each variant that both versions have. `scan` should include both."""
    matches = matching_variants(old, new)
    if not matches:
        raise InputError(
            f"{old.version} and {new.version} have nothing to compare: the first is built for "
            f"{_names_of(old.variants)}, and the second for {_names_of(new.variants)}",
            "Name two versions that share a flavor, or two drivers that share an OS.",
        )
    comparisons = [_Comparison(old, before, new, after, scan) for before, after in matches]
    matched_old = {before.name for before, _ in matches}
    matched_new = {after.name for _, after in matches}

    def topic(
        name: Topic, find: Callable[[_Comparison], list[_Entry]]
    ) -> tuple[_Entry, ...] | None:
        answers = {each.name: each.attempt(name, find) for each in comparisons}
        if all(answer is None for answer in answers.values()):
            return None
        return _merged({variant: answer or [] for variant, answer in answers.items()})

    return Changes(
        name=new.manifest.name,
        subject=new.subject,
        old=old.version,
        new=new.version,
        compared=tuple(each.name for each in comparisons),
        old_only=tuple(each.name for each in old.variants if each.name not in matched_old),
        new_only=tuple(each.name for each in new.variants if each.name not in matched_new),
        kernel=topic("kernel", _Comparison.kernel),
        components=topic("components", _Comparison.components),
        drivers=topic("drivers", _Comparison.drivers),
        fallbacks=_fallback_changes(old, new),
        gpus=topic("gpus", _Comparison.gpus),
        features=topic("features", _Comparison.features),
        packages=topic("packages", _Comparison.packages),
        cves_fixed=_worst_first(topic("cves", _Comparison.fixed)),
        cves_gained=_worst_first(topic("cves", _Comparison.gained)),
        feeds=scan.feeds if scan else (),
        # Last, since each topic adds to it.
        unknown=_merged({each.name: each.unknown for each in comparisons}),
    )


class _Comparison:
    """One variant in both versions. Each topic's method may raise `UnknownContentError`."""

    def __init__(
        self,
        old: BuiltVersion,
        before: Variant,
        new: BuiltVersion,
        after: Variant,
        scan: Scan | None,
    ) -> None:
        self.name = after.name if after.name == before.name else f"{after.name} (was {before.name})"
        self.unknown: list[NotCompared] = []
        self._old = old
        self._new = new
        self._before = before
        self._after = after
        self._scan = scan
        self._packages: list[Difference] | None = None

    def attempt(
        self, topic: Topic, find: Callable[["_Comparison"], list[_Entry]]
    ) -> list[_Entry] | None:
        """Return a topic's entries. If they are unknown, note why and return None."""
        try:
            return find(self)
        except UnknownContentError as error:
            self.unknown.append(NotCompared(topic=topic, reason=str(error)))
            return None

    def kernel(self) -> list[Difference]:
        before, after = self._before, self._after
        if before.kernel != after.kernel or self._new.subject == "driver":
            return differences(
                {"kernel": before.kernel or "any"}, {"kernel": after.kernel or "any"}
            )
        # A kernel that was built again keeps its release's name.
        if not (before.artifact and after.artifact):
            digests = (before.pairs[0].pair.kernel_digest, after.pairs[0].pair.kernel_digest)
            if not all(digests):
                raise UnknownContentError("only one of the two is a stock image")
            return differences({"kernel digest": before.digest}, {"kernel digest": after.digest})
        return [change for change in self._all_packages() if change.name == KERNEL_PACKAGE]

    def components(self) -> list[Difference]:
        return differences(*map(contents.components_in, (self._before, self._after)))

    def drivers(self) -> list[Difference]:
        if self._new.subject == "driver":
            return []
        return differences(*map(contents.drivers_of, (self._before, self._after)))

    def gpus(self) -> list[Difference]:
        # By PCI id, since NVIDIA renames GPUs.
        changes = differences(*map(contents.gpus_of, (self._before, self._after)))
        drivers = [built.driver for built in (*self._before.pairs, *self._after.pairs)]
        drivers += [driver for _, driver in (*self._before.installers, *self._after.installers)]
        names = {gpu.pci_id: gpu.name for gpu in shipped_gpus().gpus}
        names |= {gpu.pci_id: gpu.name for driver in drivers for gpu in driver.gpus}
        return [
            change.model_copy(update={"name": f"{names.get(change.name, 'GPU')} ({change.name})"})
            for change in changes
        ]

    def features(self) -> list[FeatureChange]:
        then = contents.read_inputs(self._before, self._old)
        now = contents.read_inputs(self._after, self._new)
        if not (then.settings and now.settings):
            reason = "an early gpubake recorded neither its recipes nor the archives' keys"
            self.unknown.append(NotCompared(topic="features", reason=reason))
        return [
            FeatureChange(name=change.input, text=change.text)
            for change in changes_between(then, now)
            if change.input != DOWNLOADS
        ]

    def packages(self) -> list[Difference]:
        components = self.components()
        return [change for change in self._all_packages() if change not in components]

    def fixed(self) -> list[CveChange]:
        old, new = self._assessed()
        self.unknown += cves_not_compared(old, new)
        problems = self._scan.feed_problems if self._scan else []
        self.unknown += [NotCompared(topic="cves", reason=problem) for problem in problems]
        return fixed_cves(old, new)

    def gained(self) -> list[CveChange]:
        return gained_cves(*self._assessed())

    def _all_packages(self) -> list[Difference]:
        if self._packages is None:
            self._packages = differences(
                contents.read_packages(self._before, self._old),
                contents.read_packages(self._after, self._new),
            )
        return self._packages

    def _assessed(self) -> tuple[AssessedVariant, AssessedVariant]:
        return (
            AssessedVariant(self._old, self._before, self._scan),
            AssessedVariant(self._new, self._after, self._scan),
        )


def _fallback_changes(old: BuiltVersion, new: BuiltVersion) -> tuple[Difference, ...]:
    """Return the fallback installers that only one version has, or that have other bytes."""
    before = old.own_fallbacks(old.manifest.fallbacks)
    # `new` may be a build, which leaves out those that the store has. They stay in the store.
    after = new.own_fallbacks((*old.manifest.fallbacks, *new.manifest.fallbacks))
    then = {each.tag: short_digest(each.digest) for each in before}
    now = {each.tag: short_digest(each.digest) for each in after}
    return tuple(differences(then, now))


def _merged(by_variant: dict[str, list[_Entry]]) -> tuple[_Entry, ...]:
    """Return each entry once. One that not every variant has names those that do."""
    holders: dict[_Entry, list[str]] = {}
    for variant, entries in by_variant.items():
        for entry in dict.fromkeys(entries):
            holders.setdefault(entry, []).append(variant)
    merged = [
        entry if len(names) == len(by_variant) else entry.model_copy(update={"only": tuple(names)})
        for entry, names in holders.items()
    ]
    return tuple(sorted(merged, key=lambda entry: entry.only))


def _worst_first(cves: Iterable[CveChange] | None) -> tuple[CveChange, ...] | None:
    if cves is None:
        return None
    return tuple(sorted(cves, key=lambda cve: SEVERITIES.index(cve.severity)))


def _names_of(variants: Sequence[Variant]) -> str:
    return first_few(variant.name for variant in variants)
