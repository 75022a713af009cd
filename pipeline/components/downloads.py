"""A feature's downloads: how each is pinned, and the step that gives it its place in an image."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pipeline.components.unpack import (
    READ_ERRORS,
    ArchiveError,
    TarMember,
    placed_below,
    tar_members,
    zip_members,
)
from pipeline.errors import BuildError, HostError, InputError
from pipeline.formats.feature_inputs import Download
from pipeline.formats.lock import Pin
from pipeline.host.downloads import DownloadError, NoSuchDownloadError, url_of
from pipeline.host.files import sha256_of_file
from pipeline.host.mirrors import variable_for, without_credentials
from pipeline.host.workspace import Workspace
from pipeline.steps.step import Step, StepRun
from pipeline.steps.tars import tar_entry, write_tar

_MAX_BYTES = 16 << 30
# How a compiled program and a script start.
_PROGRAM_STARTS = (b"\x7fELF", b"#!")


def pin_download(
    workspace: Workspace, download: Download, archive: str, arch: str, where: str
) -> Pin:
    """Fetch a download into the cache, and check its hash. `where` is its info.yaml.

    It is fetched even if the cache has a file of that hash. Else a new address with the old hash
    would pin the old bytes under the new version.
    """
    path = download.path_for(arch)
    url = url_of(workspace.mirrors.live(archive) or download.folder_url, path)
    try:
        file = workspace.downloader.download(url, _MAX_BYTES)
    except DownloadError as error:
        error_class = InputError if isinstance(error, NoSuchDownloadError) else HostError
        raise error_class(
            f"{where}: cannot download {download.name} {download.version}: {error.message}",
            f"Check its `url` and the network, or name a mirror in {variable_for(archive)}.",
        ) from None
    sha256 = sha256_of_file(file)
    if sha256 != download.sha256_for(arch):
        raise InputError(
            f"{where}: download {download.name} has the wrong hash: {without_credentials(url)} "
            f"has SHA-256 {sha256}, and `sha256` says {download.sha256_for(arch)}",
            "Take the hash from the file's publisher. If that is what you have, the server has "
            "another file: do not use it.",
        )
    blob = workspace.cache.add(file)
    return Pin(
        name=download.name, version=download.version, archive=archive, path=path, **dict(blob)
    )


def download_step(download: Download, pin: Pin, arch: str) -> Step:
    """Return the step that packs a file, or the content of an archive, into files.tar."""
    kind = download.kind
    destination = download.destination_for(arch)
    strip = download.strip

    def run(job: StepRun) -> None:
        file = job.download(pin)
        if kind == "file":
            members = _as_one_file(file, destination)
        else:
            read = zip_members if kind == "zip" else tar_members
            members = placed_below(destination, read(file), strip)
        try:
            write_tar(job.out / "files.tar", members)
        except ArchiveError as error:
            raise BuildError(
                f"{pin.path} cannot be unpacked: {error}",
                "Check its `strip`. Or set `format: file`, and unpack it in exec.config.",
            ) from None
        except READ_ERRORS as error:
            cause = " ".join(str(error).split())[:200]
            raise BuildError(
                f"{pin.path} cannot be read as a {kind} file: {cause}",
                "Check its `url`, or set its `format`.",
            ) from None

    return Step(
        "download",
        f"download {download.name} {download.version}",
        run,
        inputs=[kind, str(destination), strip],
        pins=(pin,),
        uses=(placed_below, write_tar),
    )


def _as_one_file(file: Path, destination: PurePosixPath) -> Iterator[TarMember]:
    """A download has no mode of its own, so its content says whether it is a program."""
    with file.open("rb") as content:
        is_program = content.read(4).startswith(_PROGRAM_STARTS)
        content.seek(0)
        name = str(destination.relative_to("/"))
        yield tar_entry(name, file.stat().st_size, executable=is_program), content
