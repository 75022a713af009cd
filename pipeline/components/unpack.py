"""Turns a downloaded archive into the entries of a tar file that writes only below one folder."""

import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Literal

import zstandard

from pipeline.steps.tars import tar_entry

# An entry of a tar file, and its content if it is a plain file.
TarMember = tuple[tarfile.TarInfo, IO[bytes] | None]

MAX_UNPACKED_BYTES = 16 << 30
MAX_MEMBERS = 500_000
_MAX_LINK_BYTES = 4096
_ZSTANDARD_MAGIC = b"\x28\xb5\x2f\xfd"
# What the libraries raise for an archive that is damaged, encrypted or of another format.
READ_ERRORS = (
    EOFError,
    RuntimeError,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    zstandard.ZstdError,
)


class ArchiveError(Exception):
    """The archive holds something that may not go into an image. The text ends a sentence."""


@dataclass(frozen=True)
class Member:
    """One entry of an archive, whatever its format."""

    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "other"]
    size: int = 0
    is_executable: bool = False
    # What a link points to.
    target: str = ""
    content: IO[bytes] | None = None


def tar_members(file: Path) -> Iterator[Member]:
    """Yield the entries of a tar file, compressed or not. Read each before taking the next."""
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(file.open("rb"))
        is_zstandard = stream.read(len(_ZSTANDARD_MAGIC)) == _ZSTANDARD_MAGIC
        stream.seek(0)
        if is_zstandard:
            stream = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True)
        # Read as a stream, a gzip or bzip2 file of several parts would end after the first.
        mode: Literal["r|", "r:*"] = "r|" if is_zstandard else "r:*"
        archive = stack.enter_context(tarfile.open(fileobj=stream, mode=mode, encoding="utf-8"))
        for entry in archive:
            if entry.isfile():
                is_executable = bool(entry.mode & stat.S_IXUSR)
                content = archive.extractfile(entry)
                yield Member(entry.name, "file", entry.size, is_executable, content=content)
            elif entry.issym() or entry.islnk():
                kind: Literal["symlink", "hardlink"] = "symlink" if entry.issym() else "hardlink"
                yield Member(entry.name, kind, target=entry.linkname)
            else:
                yield Member(entry.name, "folder" if entry.isdir() else "other")


def zip_members(file: Path) -> Iterator[Member]:
    """Yield the entries of a zip file. Read each before taking the next."""
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            # Some programs on Windows write backslashes.
            name = entry.filename.replace("\\", "/")
            mode = entry.external_attr >> 16
            with archive.open(entry) as content:
                if name.endswith("/"):
                    yield Member(name, "folder")
                elif stat.S_ISLNK(mode):
                    target = content.read(_MAX_LINK_BYTES).decode(errors="surrogateescape")
                    yield Member(name, "symlink", target=target)
                else:
                    is_executable = bool(mode & stat.S_IXUSR)
                    yield Member(name, "file", entry.file_size, is_executable, content=content)


def placed_below(
    folder: PurePosixPath, members: Iterator[Member], strip: int
) -> Iterator[TarMember]:
    """Yield the members as entries below `folder`, which belong to root and have plain modes.

    The first `strip` parts of each name are dropped, and so is a member that has no more.
    """
    placer = _Placer(folder, strip)
    size = 0
    for count, member in enumerate(members):
        size += member.size
        if size > MAX_UNPACKED_BYTES or count >= MAX_MEMBERS:
            limits = f"{MAX_UNPACKED_BYTES >> 30} GiB or {MAX_MEMBERS} entries"
            raise ArchiveError(f"it holds more than the limit of {limits}")
        if entry := placer.entry_for(member):
            yield entry, member.content
    if not placer.files:
        raise ArchiveError(f"`strip: {strip}` leaves no file of it" if strip else "it has no file")


class _Placer:
    """Gives each member its place. Paths are relative to the folder."""

    def __init__(self, folder: PurePosixPath, strip: int) -> None:
        self._folder = folder.relative_to("/")
        self._strip = strip
        self._symlinks: set[PurePosixPath] = set()
        self.files: set[PurePosixPath] = set()

    def entry_for(self, member: Member) -> tarfile.TarInfo | None:
        path = self._path_of(member.name)
        if not path.parts:
            return None
        quoted = f"{member.name!r:.200}"
        if not self._symlinks.isdisjoint((path, *path.parents)):
            raise ArchiveError(f"{quoted} would be written through a link")
        entry = tar_entry(str(self._folder / path), member.size, executable=member.is_executable)
        if member.kind == "file":
            self.files.add(path)
        elif member.kind == "folder":
            entry.type = tarfile.DIRTYPE
            entry.mode = 0o755
        elif member.kind == "symlink":
            if not _stays_inside(path, member.target):
                raise ArchiveError(f"{quoted} is a link out of it, to {member.target!r:.200}")
            self._symlinks.add(path)
            self.files.discard(path)
            entry.type = tarfile.SYMTYPE
            entry.linkname = member.target
        elif member.kind == "hardlink":
            if (target := self._path_of(member.target)) not in self.files:
                raise ArchiveError(f"{quoted} is a hard link to no file of it")
            entry.type = tarfile.LNKTYPE
            entry.linkname = str(self._folder / target)
        else:
            raise ArchiveError(f"{quoted} is not a file, folder or link")
        return entry

    def _path_of(self, name: str) -> PurePosixPath:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise ArchiveError(f"{name!r:.200} would be written outside /{self._folder}")
        return PurePosixPath(*path.parts[self._strip :])


def _stays_inside(link: PurePosixPath, target: str) -> bool:
    """Whether a link's target is in the folder.

    A `..` may only lead the target. After a name, which may be a link, it could go anywhere.
    """
    parts = PurePosixPath(target).parts
    steps_up = parts.count("..")
    is_plain = bool(target) and not posixpath.isabs(target) and ".." not in parts[steps_up:]
    return is_plain and steps_up < len(link.parts)
