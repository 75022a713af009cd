"""An output folder, as every stage reads it."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import ValidationError

from pipeline.host.files import exclusive, write_file
from pipeline.model.digests import Blob, digest_of
from pipeline.model.errors import InputError
from pipeline.model.manifest import Evidence, Installer, Manifest
from pipeline.model.merge import with_runs


def oci_blob_path(sha256: str) -> str:
    return f"oci/blobs/sha256/{sha256}"


class Dist:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = folder / "logs"
        self.manifest_path = folder / "manifest.json"
        # Runs cost time and money, so they are kept apart from the manifest that a build rewrites.
        self._runs = folder / "evidence"

    def read_manifest(self) -> Manifest | None:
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
        if (manifest := self.read_manifest()) is None:
            raise InputError(f"there is no {self.manifest_path}", "Run `gpubake build` first.")
        return manifest

    def blobs_of(self, installer: Installer) -> list[Blob]:
        """Its manifest, its config, and its layers in order."""
        content = (
            self.folder / oci_blob_path(installer.digest.removeprefix("sha256:"))
        ).read_bytes()
        document = json.loads(content)
        parts = (document["config"], *document["layers"])
        return [
            Blob.of(content),
            *(Blob(sha256=p["digest"].removeprefix("sha256:"), size=p["size"]) for p in parts),
        ]

    def runs(self) -> list[Evidence]:
        runs = []
        for path in sorted(self._runs.glob("*.json")):
            try:
                runs.append(Evidence.model_validate_json(path.read_bytes()))
            except ValidationError:
                raise InputError(
                    f"{path} is damaged", "Delete it, and run that test again."
                ) from None
        return runs

    def record(self, evidence: Iterable[Evidence]) -> Manifest:
        """Keep the evidence of a run, and show it in the manifest."""
        with exclusive(self.folder):
            for new in evidence:
                earlier = self.runs()
                if new.result == "not-run" and any(
                    old.key == new.key and old.result != "not-run" for old in earlier
                ):
                    continue
                write_file(self._path_of(new), new.model_dump_json(indent=2) + "\n")
                for old in earlier:
                    if old.result == "not-run" and old.key != new.key and _stands_in(new, old):
                        self._path_of(old).unlink(missing_ok=True)
            manifest = with_runs(self.built_manifest(), self.runs())
            write_file(self.manifest_path, manifest.render())
        return manifest

    def _path_of(self, evidence: Evidence) -> Path:
        return self._runs / f"{digest_of(evidence.key)}.json"


def _stands_in(new: Evidence, old: Evidence) -> bool:
    """Whether `new` is the run that `old` could not make, although of another instance type."""
    return new.key[:4] == old.key[:4] and old.gpu_model in (None, new.gpu_model)
