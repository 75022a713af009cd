"""Disks are mostly zeros, which need take no space."""

from pathlib import Path
from typing import IO

from pipeline.host import interrupt

_CHUNK_BYTES = 1 << 20


def copy_sparse(source: IO[bytes], path: Path, size: int) -> None:
    """Stops soon after `size` bytes, whatever the source unpacks to."""
    with path.open("wb") as target:
        while target.tell() <= size and (chunk := source.read(_CHUNK_BYTES)):
            interrupt.check()
            if chunk.count(0) == len(chunk):
                target.seek(len(chunk), 1)
            else:
                target.write(chunk)
        target.truncate()
