"""A content-addressed cache that may lose any entry but never returns a wrong one.

blobs/<sha256>   downloads and step outputs
steps/<key>      which blobs a step produced
stamps/          the size, times and inode that a file had when it was last hashed
locks/, tmp/     one builder for each key; scratch space
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import mkdtemp

from pydantic import BaseModel, ValidationError

from pipeline.host.files import exclusive, remove_tree, sha256_of_file, try_lock, write_file
from pipeline.model.digests import Blob, Sha256, digest_of, sha256_of_bytes
from pipeline.model.errors import HostError


class DamagedEntryError(HostError):
    """A blob no longer had its hash. It has been dropped, so another attempt makes it again."""


Outputs = Mapping[str, Blob]


class _Record(BaseModel):
    outputs: dict[str, Blob]
    seal: Sha256


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._hashed: dict[str, str] = {}

    def blob_path(self, sha256: str) -> Path:
        return self.folder / "blobs" / sha256

    def add(self, file: Path) -> Blob:
        """Move a file from scratch space into the cache."""
        blob = Blob(sha256=sha256_of_file(file), size=file.stat().st_size)
        path = self.blob_path(blob.sha256)
        # Replacing a sound blob would pull it from under a sandbox that has it mounted.
        with self.building(f"blob-{blob.sha256[:2]}"):
            if self.is_intact(blob.sha256):
                file.unlink()
                return blob
            path.parent.mkdir(exist_ok=True)
            file.chmod(0o444)
            file.replace(path)
            self._hashed[blob.sha256] = self.stamp(path, blob.sha256)
        return blob

    def is_intact(self, sha256: str) -> bool:
        """Hash a blob, once in a run, and drop it if it is damaged."""
        path = self.blob_path(sha256)
        if not path.is_file():
            return False
        if self._hashed.get(sha256) != _identity(path, sha256):
            if sha256_of_file(path) != sha256:
                path.unlink(missing_ok=True)
                return False
            self._hashed[sha256] = self.stamp(path, sha256)
        return True

    def verified(self, blob: Blob) -> Path:
        if not self.is_intact(blob.sha256):
            raise DamagedEntryError(
                f"cache entry {self.blob_path(blob.sha256)} was damaged",
                "Run the build again. If this recurs, check the disk.",
            )
        return self.blob_path(blob.sha256)

    def holds(self, path: Path, sha256: str) -> bool:
        """Whether any file has this content, hashing it only if it was touched since last time."""
        if not path.is_file():
            return False
        stamp = self._stamp_path(path)
        if stamp.is_file() and stamp.read_bytes() == _identity(path, sha256).encode():
            return True
        if sha256_of_file(path) != sha256:
            return False
        self.stamp(path, sha256)
        return True

    def stamp(self, path: Path, sha256: str) -> str:
        identity = _identity(path, sha256)
        write_file(self._stamp_path(path), identity, durable=False)
        return identity

    def lookup(self, key: str) -> Outputs | None:
        try:
            record = _Record.model_validate_json((self.folder / "steps" / key).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        hashes = [blob.sha256 for blob in record.outputs.values()]
        sound = record.seal == _seal(key, record.outputs)
        present = sound and all(self.holds(self.blob_path(sha256), sha256) for sha256 in hashes)
        return record.outputs if present else None

    def record(self, key: str, outputs: Outputs) -> None:
        record = _Record(outputs=dict(outputs), seal=_seal(key, outputs))
        write_file(self.folder / "steps" / key, record.model_dump_json(), durable=False)

    def building(
        self, key: str, waiting: Callable[[], None] | None = None
    ) -> AbstractContextManager[None]:
        return exclusive(self.folder / "locks" / key, waiting)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for this run, on the cache's file system. Those of killed runs are removed."""
        parent = self.folder / "tmp"
        parent.mkdir(parents=True, exist_ok=True)
        with exclusive(parent):
            for folder in parent.iterdir():
                _remove_if_abandoned(folder)
            own = Path(mkdtemp(dir=parent))
            descriptor = os.open(own, os.O_RDONLY)
            try_lock(descriptor)
        try:
            yield own
        finally:
            remove_tree(own)
            os.close(descriptor)

    def _stamp_path(self, path: Path) -> Path:
        return self.folder / "stamps" / sha256_of_bytes(os.fsencode(path.absolute()))


def _identity(path: Path, sha256: str) -> str:
    stat = path.stat()
    return json.dumps([sha256, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino])


def _seal(key: str, outputs: Outputs) -> str:
    """Ties a record to its key, so that a damaged or misplaced one is a miss."""
    return digest_of([key, {name: blob.model_dump() for name, blob in outputs.items()}])


def _remove_if_abandoned(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except (FileNotFoundError, PermissionError):
        return
    try:
        if try_lock(descriptor):
            remove_tree(folder)
    finally:
        os.close(descriptor)
