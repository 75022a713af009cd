"""Puts the changes between two versions into words, for a terminal, Markdown and the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC

from pipeline.formats.changes import (
    ChangeEntry,
    Changes,
    CveChange,
    Difference,
    FeatureChange,
    Topic,
)
from pipeline.formats.scan import FeedState
from pipeline.text.lists import first_few
from pipeline.text.markdown import as_markdown
from pipeline.text.printout import BLANK_LINE, Line, Printout


@dataclass(frozen=True)
class Chapter:
    """One topic in words: a title, a verdict or a count, a line for each change, and any doubts."""

    title: str
    summary: str
    lines: list[str]
    doubts: list[str]


def title_of(changes: Changes) -> str:
    noun = "OS version" if changes.subject == "os" else "driver"
    return f"{changes.name}: {noun} {changes.old} to {changes.new}"


def scope_of(changes: Changes) -> list[str]:
    """Return the sentences that say what was compared, and by which feeds."""
    sentences = [f"Compared: {first_few(changes.compared)}."]
    for version, names in ((changes.old, changes.old_only), (changes.new, changes.new_only)):
        if names:
            sentences.append(f"Only in {version}: {first_few(names)}.")
    if changes.feeds and changes.cves_fixed is not None:
        sentences.append(f"Feeds: {', '.join(map(describe_feed, changes.feeds))}.")
    return sentences


def describe_feed(feed: FeedState) -> str:
    age = f"of {feed.date.astimezone(UTC):%Y-%m-%d}" if feed.date else "of no date"
    return f"{feed.name} {age}"


def chapters_of(changes: Changes) -> Iterator[Chapter]:
    """Yield the topics, with the long list of packages last."""
    is_os = changes.subject == "os"
    if is_os or changes.kernel:
        yield _chapter(changes, "Kernel", "kernel", changes.kernel)
    yield _chapter(changes, "Components", "components", changes.components)
    if is_os:
        yield _chapter(changes, "Drivers", "drivers", changes.drivers)
    if changes.fallbacks:
        yield _chapter(changes, "Fallback installers", "fallbacks", changes.fallbacks)
    yield _chapter(changes, "Supported GPUs", "gpus", changes.gpus)
    title = "Features and settings" if is_os else "Patches and settings"
    yield _chapter(changes, title, "features", changes.features)
    if changes.cves_fixed is None:
        yield _chapter(changes, "CVEs", "cves", None)
    else:
        fixed = _chapter(changes, "CVEs fixed", "cves", changes.cves_fixed)
        # The doubts are about both lists, and stand once, below the second.
        yield Chapter(fixed.title, fixed.summary, fixed.lines, [])
        yield _chapter(changes, "CVEs gained", "cves", changes.cves_gained)
    yield _chapter(changes, "Packages", "packages", changes.packages)


def describe_changes(changes: Changes) -> Printout:
    yield Line(title_of(changes))
    yield from map(Line, scope_of(changes))
    for chapter in chapters_of(changes):
        yield BLANK_LINE
        yield Line(f"{chapter.title}: {chapter.summary}")
        for text in (*chapter.lines, *chapter.doubts):
            yield Line(text, indent=2)


def changes_as_markdown(changes: Changes) -> str:
    blocks = [f"# {as_markdown(title_of(changes))}", as_markdown(" ".join(scope_of(changes)))]
    for chapter in chapters_of(changes):
        blocks.append(f"## {chapter.title}: {chapter.summary}")
        if chapter.lines:
            blocks.append("\n".join(f"- {as_markdown(text)}" for text in chapter.lines))
        blocks += map(as_markdown, chapter.doubts)
    return "\n\n".join(blocks) + "\n"


def _chapter(
    changes: Changes,
    title: str,
    topic: Topic,
    entries: Sequence[Difference | FeatureChange | CveChange] | None,
) -> Chapter:
    doubts = [
        _with_variants(f"Unknown: {each.reason}", each)
        for each in changes.unknown
        if each.topic == topic
    ]
    if entries is None:
        return Chapter(title, "not assessed" if topic == "cves" else "unknown", [], doubts)
    lines = [_with_variants(_describe_entry(entry), entry) for entry in entries]
    if topic == "cves":
        count = len({entry.id for entry in entries if isinstance(entry, CveChange)})
        summary = str(count or "none")
    else:
        count = len({entry.name for entry in entries if not isinstance(entry, CveChange)})
        summary = f"{count} changed" if count else "no change"
    return Chapter(title, f"{summary}, as far as is known" if doubts else summary, lines, doubts)


def _describe_entry(entry: Difference | FeatureChange | CveChange) -> str:
    if isinstance(entry, FeatureChange):
        return entry.text
    if isinstance(entry, CveChange):
        doubt = "" if entry.is_certain else "; the old version was not assessed for it"
        return f"{entry.id} ({entry.severity}) in {', '.join(entry.packages)}{doubt}"
    if entry.old is None:
        return f"{entry.name}: added ({entry.new})"
    if entry.new is None:
        return f"{entry.name}: removed (was {entry.old})"
    return f"{entry.name}: from {entry.old} to {entry.new}"


def _with_variants(text: str, entry: ChangeEntry) -> str:
    return f"{text} [{first_few(entry.only)}]" if entry.only else text
