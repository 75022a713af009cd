"""Keeps the texts of passed checks out of the signed manifest, so that it stays small.

Each pair has an evidence file with its test runs in full. The manifest keeps each run's result
and its failed checks.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from pipeline.errors import BuildError
from pipeline.formats.manifest import Evidence, File, Manifest, ManifestEntry, Pair
from pipeline.formats.user_file.fields import omit_if_empty
from pipeline.publish.transfer.uploader import Uploader, in_parallel
from pipeline.stores import layout
from pipeline.stores.base import WritableStore

# The content of each evidence file, by the ids of its pair.
CheckTexts = Mapping[tuple[str, str | None], bytes]


class EvidenceFile(ManifestEntry):
    evidence: tuple[Evidence, ...]
    cluster_evidence: tuple[Evidence, ...] = omit_if_empty(())


def split_off_check_texts(built: Manifest) -> tuple[Manifest, CheckTexts]:
    """Return the manifest without its passed checks, and each pair's whole evidence as JSON.

    As objects, the checks of a large build take ten times the memory of their text.
    """
    texts = {pair.ids: _render(pair.evidence, pair.cluster_evidence) for pair in built.pairs}
    pairs = tuple(_without_passed_checks(pair) for pair in built.pairs)
    return built.model_copy(update={"pairs": pairs}), texts


class EvidenceFileWriter:
    """Writes pairs' evidence files, from this build's texts and from those in the store."""

    def __init__(
        self, store: WritableStore, uploader: Uploader, published: Manifest, built_texts: CheckTexts
    ) -> None:
        self._store = store
        self._uploader = uploader
        self._built_texts = built_texts
        self._published = {pair.ids: pair for pair in published.pairs}
        # By installer, since stock OS versions on one kernel share their runs.
        self._files_by_installer = defaultdict[str | None, set[File]](set)
        for pair in published.pairs:
            if pair.evidence_file:
                self._files_by_installer[pair.installer].add(pair.evidence_file)

    def write_files(self, manifest: Manifest, pairs: Iterable[Pair]) -> Manifest:
        """Upload a file for each of these pairs of the manifest, and return it naming the files."""
        written = {pair.ids: pair for pair in in_parallel(self._write_file, pairs)}
        return manifest.model_copy(
            update={"pairs": tuple(written.get(pair.ids, pair) for pair in manifest.pairs)}
        )

    def is_current(self, pair: Pair) -> bool:
        """Return whether the pair is as it was published, and its file, if any, is intact.

        A pair that an earlier gpubake published has no file until it gains evidence.
        """
        if pair != self._published.get(pair.ids):
            return False
        return not pair.evidence_file or self._uploader.is_intact(self._store, pair.evidence_file)

    def _write_file(self, pair: Pair) -> Pair:
        slim = _without_passed_checks(pair)
        if not any(run.checks_omitted for run in _runs_in(slim)):
            return pair.model_copy(update={"evidence_file": None})
        full_runs = list(self._full_runs(pair))
        content = _render(
            _restored(pair.evidence, full_runs), _restored(pair.cluster_evidence, full_runs)
        )
        file = layout.evidence_file(self._uploader.blob_source.add(content))
        self._uploader.upload_file(self._store, file)
        return slim.model_copy(update={"evidence_file": file})

    def _full_runs(self, pair: Pair) -> Iterator[Evidence]:
        """Yield the runs, with all their checks, that the build and the store have for a pair."""
        if content := self._built_texts.get(pair.ids):
            yield from _runs_in(EvidenceFile.model_validate_json(content))
        for file in self._published_files(pair):
            with suppress(BuildError, ValidationError):
                yield from _runs_in(EvidenceFile.model_validate_json(self._store.document(file)))

    def _published_files(self, pair: Pair) -> Iterable[File]:
        if not pair.image:
            return self._files_by_installer.get(pair.installer, ())
        return [pair.evidence_file] if pair.evidence_file else []


def has_passed_checks(pair: Pair) -> bool:
    """Return whether the pair still carries the text of a passed check."""
    return any(check.result == "passed" for run in _runs_in(pair) for check in run.checks)


def _runs_in(holder: Pair | EvidenceFile) -> tuple[Evidence, ...]:
    return *holder.evidence, *holder.cluster_evidence


def _render(runs: tuple[Evidence, ...], cluster_runs: tuple[Evidence, ...]) -> bytes:
    return EvidenceFile(evidence=runs, cluster_evidence=cluster_runs).model_dump_json().encode()


def _restored(runs: Iterable[Evidence], full_runs: Sequence[Evidence]) -> tuple[Evidence, ...]:
    """Return those of the runs whose checks can all be put back."""
    restored = (_with_all_checks(run, full_runs) for run in runs)
    return tuple(run for run in restored if run)


def _with_all_checks(run: Evidence, full_runs: Iterable[Evidence]) -> Evidence | None:
    """Return the run with its omitted checks put back, or None if their texts are lost.

    The run's result in the manifest stands either way.
    """
    if not run.checks_omitted:
        return run
    for full in full_runs:
        # The static checks give one answer for one key, whenever they are repeated.
        is_same = full.key == run.key and (run.level == "static" or full.time == run.time)
        if is_same and len(full.checks) == run.check_count:
            return run.model_copy(update={"checks": full.checks, "checks_omitted": 0})
    return None


def _without_passed_checks(pair: Pair) -> Pair:
    if not has_passed_checks(pair):
        return pair
    return pair.model_copy(
        update={
            "evidence": tuple(map(_with_failed_checks_only, pair.evidence)),
            "cluster_evidence": tuple(map(_with_failed_checks_only, pair.cluster_evidence)),
        }
    )


def _with_failed_checks_only(run: Evidence) -> Evidence:
    failed = tuple(check for check in run.checks if check.result != "passed")
    omitted = run.check_count - len(failed)
    return run.model_copy(update={"checks": failed, "checks_omitted": omitted})
