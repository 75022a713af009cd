"""A store in a folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pipeline.host import interrupt
from pipeline.host.files import exclusive, replacing
from pipeline.model.digests import sha256_of_bytes
from pipeline.model.manifest import File
from pipeline.remote.stores.base import CHUNK_BYTES, Advance, Versioned, WritableStore


class FolderStore(WritableStore):
    def __init__(self, folder: Path) -> None:
        super().__init__(str(folder))
        self.folder = folder

    @property
    def identity(self) -> str:
        return str(self.folder.resolve())

    def chunks(self, path: str) -> Iterator[bytes]:
        try:
            with (self.folder / path).open("rb") as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")
        except (FileNotFoundError, NotADirectoryError):
            raise self.absent(path) from None

    def size(self, path: str) -> int | None:
        file = self.folder / path
        return file.stat().st_size if file.is_file() else None

    def upload(self, file: File, source: Path, advance: Advance) -> None:
        with (
            replacing(self.folder / file.file) as target,
            target.open("wb") as output,
            source.open("rb") as original,
        ):
            while chunk := original.read(CHUNK_BYTES):
                interrupt.check()
                advance(output.write(chunk))
        self._persist(file.file)

    def write(self, path: str, content: bytes) -> None:
        with replacing(self.folder / path) as target:
            target.write_bytes(content)
        self._persist(path)

    def versioned(self, path: str) -> Versioned:
        content = self.read(path)
        return Versioned(content, None if content is None else sha256_of_bytes(content))

    def swap(self, path: str, seen: Versioned, content: bytes) -> None:
        # On a file of its own, since NFS shares no lock on a folder.
        with exclusive(self.folder / ".lock"):
            if self.versioned(path).token != seen.token:
                raise self.conflict(path)
            self.write(path, content)

    def sizes(self, folder: str) -> dict[str, int]:
        names = (str(p.relative_to(self.folder)) for p in (self.folder / folder).rglob("*"))
        return {name: size for name in names if (size := self.size(name)) is not None}

    def delete(self, path: str) -> None:
        (self.folder / path).unlink(missing_ok=True)

    def _persist(self, path: str) -> None:
        """After a power cut, the manifest's rename must not have outlived those before it."""
        descriptor = os.open((self.folder / path).parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
