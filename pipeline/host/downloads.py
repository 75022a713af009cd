"""Fetches pinned files into the cache, from whichever address has the right bytes."""

import os
import re
import shutil
import ssl
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote, unquote

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from pipeline.host import interrupt
from pipeline.host.cache import Cache
from pipeline.host.files import sha256_of_file
from pipeline.host.mirrors import variable_for, without_credentials
from pipeline.model.errors import HostError
from pipeline.model.lock import GO_ARCHIVE, Pin

_PARALLEL = 6
_ATTEMPTS = 3
_TIMEOUTS = (15, 120)
_RETRY = Retry(
    total=3,
    connect=1,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    respect_retry_after_header=False,
)

Locate = Callable[[Pin], Sequence[str]]


class DownloadError(HostError):
    pass


class ForbiddenError(DownloadError):
    """Also what a bucket that may not be listed says of a file that it lacks."""


class NoSuchDownloadError(DownloadError):
    """The server or the disk answered, and has no such file."""


def host_session(retries: Retry | int) -> requests.Session:
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    # The host's authorities, as apt has them, and not those that come with requests.
    trusted = ssl.get_default_verify_paths()
    session.verify = trusted.cafile or trusted.capath or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries, pool_maxsize=64))
    return session


class Downloader:
    def __init__(
        self, cache: Cache, scratch: Path, proxies: Callable[[], Mapping[str, str]]
    ) -> None:
        self._cache = cache
        self._scratch = scratch
        self._proxies = proxies
        self._session = host_session(_RETRY)

    def fetch(self, pins: Iterable[Pin], locate: Locate) -> None:
        """Make sure that the cache holds these, hashing what it already has."""
        with interrupt.thread_pool(_PARALLEL) as pool:
            list(pool.map(lambda pin: self._fetch_one(pin, locate), set(pins)))

    def download(self, url: str, max_bytes: int) -> Path:
        """An unverified file in scratch space."""
        file = self._scratch / f"download-{os.urandom(8).hex()}"
        if url.startswith("file://"):
            return _copied(Path(unquote(url.removeprefix("file://"))), file, max_bytes)
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                interrupt.abandonable(lambda: self._stream(url, file, max_bytes))
                break
            except requests.RequestException as error:
                # The adapter retries a request, but not a body that breaks off.
                broke_off = isinstance(error, requests.exceptions.ChunkedEncodingError)
                if attempt == _ATTEMPTS or not broke_off:
                    status = 0 if error.response is None else error.response.status_code
                    failure = {403: ForbiddenError, 404: NoSuchDownloadError}.get(
                        status, DownloadError
                    )
                    raise failure(without_credentials(f"{url}: {cause_of(error)}")) from None
        return file

    def _fetch_one(self, pin: Pin, locate: Locate) -> None:
        if self._cache.obtain(pin.blob):
            return
        with self._cache.building(pin.sha256):
            if self._cache.is_intact(pin.sha256):
                return
            problems = []
            for base in locate(pin):
                try:
                    self._cache.add(self._checked(f"{base}/{quote(pin.path, '/@!~')}", pin))
                    return
                except DownloadError as error:
                    problems.append(error.message)
        variable = "GOPROXY" if pin.archive == GO_ARCHIVE else variable_for(pin.archive)
        causes = "; ".join(problems) or "no mirror is known"
        raise HostError(
            f"cannot download {pin.name} {pin.version}: {causes}",
            f"Check the network, or set {variable} to a mirror that has it. If the file is gone "
            "for good, remove its section from the lock and run `gpubake lock`.",
        )

    def _checked(self, url: str, pin: Pin) -> Path:
        file = self.download(url, pin.size)
        if (found := sha256_of_file(file)) != pin.sha256:
            file.unlink()
            problem = f"wrong checksum, SHA-256 {found} where the lock has {pin.sha256}"
            raise DownloadError(without_credentials(f"{url}: {problem}"))
        return file

    def _stream(self, url: str, file: Path, max_bytes: int) -> None:
        with (
            self._session.get(
                url, stream=True, timeout=_TIMEOUTS, proxies=dict(self._proxies())
            ) as response,
            file.open("wb") as output,
        ):
            response.raise_for_status()
            for chunk in response.iter_content(1 << 18):
                interrupt.check()
                output.write(chunk)
                if output.tell() > max_bytes:
                    raise DownloadError(without_credentials(f"{url}: more than {max_bytes} bytes"))


def _copied(source: Path, file: Path, max_bytes: int) -> Path:
    if not source.is_file():
        raise NoSuchDownloadError(f"{source}: no such file")
    if source.stat().st_size > max_bytes:
        raise DownloadError(f"{source}: more than {max_bytes} bytes")
    return Path(shutil.copyfile(source, file))


def cause_of(error: requests.RequestException) -> str:
    if error.response is not None:
        return f"HTTP {error.response.status_code}"
    # requests wraps the cause in several layers of its own.
    match = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\")]+)|(too many \d+ error)", str(error))
    return (match[1] or match[2]) if match else type(error).__name__
