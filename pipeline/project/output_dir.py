"""An output folder, as every stage reads it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from pipeline.errors import InputError
from pipeline.formats.digests import Blob, digest_of
from pipeline.formats.manifest import CLUSTER, Evidence, Installer, Manifest
from pipeline.host.files import file_lock, write_file
from pipeline.project.carry_over import with_runs
from pipeline.stores import layout
from pipeline.stores.oci.documents import blob_of


def oci_blob_path(sha256: str) -> str:
    return f"{layout.BLOBS}/{sha256}"


def blobs_named_by(oci_manifest: bytes) -> list[Blob]:
    """Return an OCI manifest's own blob, then its config, then its layers in order."""
    document = json.loads(oci_manifest)
    return [Blob.of(oci_manifest), *map(blob_of, (document["config"], *document["layers"]))]


def _subject_of(run: Evidence) -> tuple[str, ...]:
    """Return what a run tested, whichever GPU and machine it ran on."""
    return run.level, run.image_digest, run.installer_digest, run.module_type


class OutputDir:
    """The folder that `build` writes, and that `smoke` adds its evidence to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.manifest_path = folder / "manifest.json"
        # Runs cost time and money, so they are kept apart from the manifest that a build rewrites.
        self._runs = folder / "evidence"
        # The first release takes a run of a level that it does not know for a damaged file.
        self._cluster_runs = self._runs / CLUSTER

    def read_manifest(self) -> Manifest | None:
        """Return the manifest, or None if nothing has been built here."""
        try:
            return Manifest.model_validate_json(self.manifest_path.read_bytes())
        except FileNotFoundError:
            return None
        except ValidationError:
            raise InputError(
                f"{self.manifest_path} is not a manifest that this gpubake reads",
                "It was left as it is. Move it away, or pass another --out.",
            ) from None

    def built_manifest(self) -> Manifest:
        """Return the manifest, or raise an error that says to build first."""
        if (manifest := self.read_manifest()) is None:
            raise InputError(f"there is no {self.manifest_path}", "Run `gpubake build` first.")
        return manifest

    def blobs_of(self, installer: Installer) -> list[Blob]:
        """Return the installer's OCI manifest, then its config, then its layers in order."""
        path = self.folder / oci_blob_path(installer.digest.removeprefix("sha256:"))
        return blobs_named_by(path.read_bytes())

    def runs(self) -> list[Evidence]:
        """Return the evidence of every test run that was recorded here."""
        runs = []
        for path in sorted([*self._runs.glob("*.json"), *self._cluster_runs.glob("*.json")]):
            try:
                runs.append(Evidence.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise InputError(
                    f"{path} is damaged", "Delete it, and run that test again."
                ) from None
        return runs

    def record(self, evidence: Iterable[Evidence]) -> Manifest:
        """Save the evidence of test runs, and return the manifest, rewritten to show it."""
        with file_lock(self.folder):
            by_subject: defaultdict[object, dict[object, Evidence]] = defaultdict(dict)
            for run in self.runs():
                by_subject[_subject_of(run)][run.key] = run
            for new in evidence:
                self._save(new, by_subject[_subject_of(new)])
            manifest = with_runs(self.built_manifest(), self.runs())
            write_file(self.manifest_path, manifest.render())
        return manifest

    def _save(self, new: Evidence, earlier: dict[object, Evidence]) -> None:
        """Write one run's file, unless it is a `not-run` that would hide a real result.

        `earlier` has the runs with the same subject, by their keys. It is kept up to date.
        """
        same = earlier.get(new.key)
        if new.result == "not-run" and same and same.result != "not-run":
            return
        write_file(self._path_of(new), new.model_dump_json(indent=2) + "\n")
        for old in list(earlier.values()):
            # Drop a `not-run` record that this run makes up for, even if that record named
            # another instance type.
            is_replaced = old.key != new.key and old.gpu_model in (None, new.gpu_model)
            if old.result == "not-run" and is_replaced:
                self._path_of(earlier.pop(old.key)).unlink(missing_ok=True)
        earlier[new.key] = new

    def _path_of(self, evidence: Evidence) -> Path:
        folder = self._cluster_runs if evidence.level == CLUSTER else self._runs
        return folder / f"{digest_of(evidence.key)}.json"
