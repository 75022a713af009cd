"""Lists the files that came with a node's image, so that they can be compared with a built disk.

The build gives every file of a disk the same time. The kernel never sets a file's birth time or
its time of change back, so these two tell which files are still as they were built.
"""

import ctypes
import hashlib
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# What is at each path below the root. None stands for anything made or changed since the build.
Listing = dict[str, str | None]

# FAT has neither of those times. It is mounted read-only, and all its files are listed.
EFI = "efi"
_FOLDER = "folder"

_AT_FDCWD = -100
# Follow no link, mount nothing, and ask no file server.
_STATX_FLAGS = 0x100 | 0x800 | 0x4000
_STATX_BTIME = 0x800
_STATX_BYTES, _BTIME_OFFSET = 256, 80


def list_node(root: Path, built_at: float) -> Listing:
    """List a running node. It looks only into the folders that came with the image."""
    listing: Listing = {}
    pending = [root]
    while pending:
        for path in pending.pop().iterdir():
            name = str(path.relative_to(root))
            # A file may go while this runs.
            with suppress(FileNotFoundError):
                status = path.lstat()
                is_original = _birth_time(path) <= built_at
                if is_original and status.st_ctime <= built_at:
                    listing |= _entry(root, path)
                else:
                    listing[name] = None
                if is_original and stat.S_ISDIR(status.st_mode) and name != EFI:
                    pending.append(path)
    for path in _all_below(root / EFI):
        listing |= _entry(root, path)
    return listing


def list_disk(root: Path) -> Listing:
    """List the unpacked files of a built disk."""
    listing: Listing = {}
    for path in _all_below(root):
        listing |= _entry(root, path)
    return listing


def _all_below(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir() if folder.is_dir() else ():
        yield path
        if not path.is_symlink():
            yield from _all_below(path)


def _entry(root: Path, path: Path) -> Listing:
    """Describe a folder, a link or a file. A device or a pipe gets no entry."""
    name = path.relative_to(root)
    mode = path.lstat().st_mode
    if stat.S_ISDIR(mode):
        return {str(name): _FOLDER}
    if stat.S_ISLNK(mode):
        return {str(name): f"link to {path.readlink()}"}
    if not stat.S_ISREG(mode):
        return {}
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    # On FAT the mode comes from the options of the mount.
    return {str(name): sha256 if name.parts[0] == EFI else f"{mode & 0o777:o} {sha256}"}


def _birth_time(path: Path) -> float:
    """Python has no call for this on Linux. A file system that keeps none gives infinity."""
    answer = ctypes.create_string_buffer(_STATX_BYTES)
    failed = ctypes.CDLL(None).statx(_AT_FDCWD, bytes(path), _STATX_FLAGS, _STATX_BTIME, answer)
    (filled,) = struct.unpack_from("I", answer)
    if failed or not filled & _STATX_BTIME:
        return float("inf")
    seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9)
