"""Renders an update's report as Markdown, for the body of a pull request."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pipeline.formats.naming import installer_version
from pipeline.formats.vendors import IN_TREE
from pipeline.text.markdown import as_markdown
from pipeline.update.report import Report

# GitHub's limit for the body of a pull request.
MAX_BYTES = 65_536
_MAX_VALUE = 400
_LIST_LIMITS = (1000, 300, 100, 30, 10, 3, 1)
_UNKNOWN_UNTIL_BUILT = "Unknown until the build, which reads them from each image."
_END_OF_LIFE = {
    "past": "Driver branch {} **reached its end of life** on {}.",
    "near": "Driver branch {} reaches its end of life on {}.",
    "unknown": "No end of life is known for driver branch {}.",
}
_CONTAINERD_END_OF_LIFE = {
    "past": "containerd {} **reached its end of life** on {}.",
    "near": "containerd {} reaches its end of life on {}.",
    "unknown": "No end of life is known for containerd {}.",
}


def render_summary(report: Report) -> str:
    """Return the summary, in at most MAX_BYTES.

    If it is too long, every list is shortened until it fits, so that no section is lost.
    """
    for limit in _LIST_LIMITS:
        writer = _SummaryWriter(limit, has_only=bool(report["only"]))
        text = "\n\n".join(writer.blocks(report)) + "\n"
        if len(text.encode()) <= MAX_BYTES:
            break
    return text


def _fill(template: str, *values: object) -> str:
    """Fill a template with values that are shortened and escaped.

    Every value passes through here, so that none can be read as Markdown.
    """
    texts = []
    for value in values:
        text = str(value)
        if len(text) > _MAX_VALUE:
            text = text[:_MAX_VALUE] + "…"
        texts.append(as_markdown(text))
    return template.format(*texts)


def _format_change(change: Report) -> str:
    return _fill("{} {} → {}", change["name"], change["old"], change["new"])


def _only_flags(parts: Sequence[str]) -> str:
    return "`" + " ".join(f"--only {part}" for part in parts) + "`"


def _format_gpu(gpu: Report) -> str:
    return _fill("{} ({}), {}", gpu["name"], gpu["pci_id"], " and ".join(gpu["module_types"]))


class _SummaryWriter:
    """Writes the summary's paragraphs, with at most `limit` items in each list."""

    def __init__(self, limit: int, *, has_only: bool) -> None:
        self._limit = limit
        self._has_only = has_only

    def blocks(self, report: Report) -> Iterator[str]:
        yield from self._introduction(report)
        problems = (
            _fill("Of {}: {}. {}", each["subject"], each["message"].rstrip("."), each["hint"])
            for each in report["problems"]
        )
        yield from self._section("Not checked", problems)
        changes = [
            *map(self._os, report["os"]),
            *map(self._driver, report["drivers"]),
            *map(self._revision, report["revisions"]),
            *self._dropped_rows(report["dropped"]),
        ]
        yield from self._section("What changes", changes)
        held_back = [self._held_back(held) for held in report["held_back"]]
        if report["only"] and not held_back:
            held_back = ["Nothing was found." if report["problems"] else "Nothing else is new."]
        yield from self._section("Held back", held_back)
        yield from self._section("Not shipped", (_fill("{}.", text) for text in report["waiting"]))
        yield from self._builds(report["pairs"], report["steps"])
        gpus = [self._gpus(driver) for driver in report["drivers"]]
        if report["changed"] and not gpus:
            is_in_tree = any(pair["driver"] == IN_TREE for pair in report["pairs"])
            gpus = [_UNKNOWN_UNTIL_BUILT if is_in_tree else "None: no driver release is added."]
        yield from self._section("GPUs gained or lost", gpus)
        ends = [
            _fill(_END_OF_LIFE[each["status"]], each["branch"], each["date"])
            for each in report["end_of_life"]
        ]
        ends += [
            _fill(_CONTAINERD_END_OF_LIFE[each["status"]], each["series"], each["date"])
            for each in report["containerd_end_of_life"]
        ]
        yield from self._section("End of life", ends)
        yield from self._section("Notes", (_fill("{}.", note) for note in report["notes"]))

    def _introduction(self, report: Report) -> Iterator[str]:
        if report["changed"]:
            yield _fill("## Update of {}", report["matrix"])
        else:
            verdict = "Nothing found" if report["problems"] else "Nothing new"
            yield _fill("## {} for {}", verdict, report["matrix"])
        if report["only"]:
            yield f"This update was limited by {_only_flags(report['only'])}."
        if report["first_lock"]:
            yield "There was no lock, so every row is pinned to what the archives have now."
        if report["dry_run"] and report["changed"]:
            yield "This is a dry run: nothing was written."

    def _os(self, new: Report) -> str:
        title = _fill(
            "**OS version {}** follows {} on {}", new["version"], new["follows"], new["base"]
        )
        moves = (*new["kernels"], new["toolkit"], *new["components"])
        details = [_format_change(change) for change in moves if change]
        details += self._inputs(new["inputs"], new["follows"]) + self._security(new["security"])
        details += [f"needed by the above: {_format_change(change)}" for change in new["needed"]]
        return self._with_details(title, details + self._other_packages(new["other_packages"]))

    def _other_packages(self, changes: Sequence[Report]) -> list[str]:
        if self._has_only:
            # They were asked for, so each is shown in full.
            return [_format_change(change) for change in changes]
        names = self._shorten([_fill("{}", change["name"]) for change in changes])
        return [f"other updates that come along: {', '.join(names)}"] if names else []

    def _held_back(self, held: Report) -> str:
        title = _fill("From {}, ", held["subject"]) + f"what {_only_flags(held['parts'])} takes"
        details = self._security(held["security"]) + list(map(_format_change, held["changes"]))
        return self._with_details(title, details)

    def _driver(self, new: Report) -> str:
        template = "**Driver {}** from {} follows {}, which stays pinned for a rollback"
        return _fill(template, new["version"], new["source"], new["follows"])

    def _revision(self, new: Report) -> str:
        title = _fill("**Driver {}** goes to revision {}", new["version"], new["revision"])
        builds = sorted({(change["old"], change["new"]) for change in new["packaging"]})
        details = [_fill("its packages: {} → {}", *build) for build in builds]
        details += self._inputs(new["inputs"], new["version"]) + self._security(new["security"])
        return self._with_details(title, details + self._other_packages(new["other_packages"]))

    def _inputs(self, changes: Sequence[Report], version: str) -> list[str]:
        return [_fill("since {} was published, {}", version, each["text"]) for each in changes]

    def _dropped_rows(self, dropped: Report) -> Iterator[str]:
        for key, title in (
            ("os", "**OS versions that leave the matrix**, as `retention` has retired them"),
            ("drivers", "**Drivers that leave the matrix**, as `retention` keeps later releases"),
        ):
            if versions := self._shorten([_fill("{}", version) for version in dropped[key]]):
                yield f"{title}: {', '.join(versions)}"

    def _security(self, changes: Sequence[Report]) -> list[str]:
        return [f"security fix: {_format_change(change)}" for change in changes]

    def _gpus(self, driver: Report) -> str:
        title = _fill("Driver {} against {}", driver["version"], driver["follows"])
        if driver["gpus_lost"] is None:
            return f"{title}: **not known**"
        lost = driver["gpus_lost"]
        gained = driver["gpus_gained"]
        details = [f"**lost**: {_format_gpu(gpu)}" for gpu in lost]
        details += [f"gained: {_format_gpu(gpu)}" for gpu in gained]
        return self._with_details(f"{title}: {len(lost)} lost, {len(gained)} gained", details)

    def _builds(self, pairs: Sequence[Report], steps: Sequence[Report]) -> Iterator[str]:
        if not pairs:
            return
        yield "### What must be built"
        rows = [
            _fill(
                "| {} | {} | {} | {} | {} |",
                pair["os_version"],
                pair["flavor"],
                pair["kernel"],
                installer_version(pair["driver"], pair["revision"]),
                f"excluded: {pair['reason']}" if pair["reason"] else "to build",
            )
            for pair in pairs
        ]
        head = ["| OS version | Flavor | Kernel | Driver | Status |", "|---|---|---|---|---|"]
        yield "\n".join([*head, *self._shorten(rows)])
        kinds = Counter(step["kind"] for step in steps)
        counts = ", ".join(_fill("{} {}", count, kind) for kind, count in kinds.items())
        yield f"New steps: {counts or 'none'}."

    def _section(self, title: str, items: Iterable[str]) -> Iterator[str]:
        if lines := self._shorten(list(items)):
            yield f"### {title}"
            yield "\n".join(f"- {line}" for line in lines)

    def _with_details(self, title: str, details: list[str]) -> str:
        return "\n  - ".join([title, *self._shorten(details)])

    def _shorten(self, items: list[str]) -> list[str]:
        rest = len(items) - self._limit
        return [*items[: self._limit], f"and {rest} more"] if rest > 0 else items
