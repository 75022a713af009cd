"""Fetches the keyring of an archive.

Nothing vouches for the download. apt is told to use only the keys with the pinned fingerprints.
"""

import lzma
import tarfile
from datetime import datetime
from pathlib import Path

from debian.arfile import ArError, ArFile
from debian.deb822 import Deb822

from pipeline.host.workspace import Workspace
from pipeline.model.catalog import KeyringPackage, Keys
from pipeline.model.errors import HostError

_MAX_KEYRING_BYTES = 16 << 20
_MAX_INDEX_BYTES = 128 << 20


def fetch_keyring(keys: Keys, workspace: Workspace, arch: str, now: datetime) -> bytes:
    if keys.url:
        return workspace.downloader.download(keys.url, _MAX_KEYRING_BYTES).read_bytes()
    package = keys.package
    assert package, "a matrix has either a url or a package"
    mirror = workspace.mirrors.for_locking(package.archive, now)
    index_url = f"{mirror}/dists/{package.suite}/main/binary-{arch}/Packages.xz"
    try:
        path = _path_of(package, workspace.downloader.download(index_url, _MAX_INDEX_BYTES))
        deb = workspace.downloader.download(f"{mirror}/{path}", _MAX_KEYRING_BYTES)
        return _member_of(deb, package.file)
    except (ArError, EOFError, LookupError, lzma.LZMAError, tarfile.TarError) as error:
        raise HostError(
            f"cannot read {package.file} from package {package.name} of {package.archive}: {error}",
            "Check that the mirror is one of that archive.",
        ) from None


def _path_of(package: KeyringPackage, index: Path) -> str:
    with lzma.open(index) as lines:
        for line in lines:
            if line == f"Package: {package.name}\n".encode():
                return str(Deb822(lines, fields=["Filename"])["Filename"])
    raise LookupError("the index does not list it")


def _member_of(deb: Path, name: str) -> bytes:
    with deb.open("rb") as file:
        data = ArFile(fileobj=file).getmembers()[-1]
        with tarfile.open(fileobj=data) as archive:  # type: ignore[call-overload]
            member = archive.extractfile(f"./{name}")
            content: bytes = member.read(_MAX_KEYRING_BYTES) if member else b""
            return content
