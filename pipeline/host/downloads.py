"""Fetches pinned files into the cache, from whichever address has the right bytes."""

import os
import re
import shutil
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from urllib.parse import quote, unquote

import requests
import urllib3.exceptions
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from pipeline.errors import HostError
from pipeline.formats.lock import GO_ARCHIVE, Pin
from pipeline.host import interrupt, throttling
from pipeline.host.cache import Cache
from pipeline.host.files import sha256_of_file
from pipeline.host.mirrors import Mirrors, variable_for, without_credentials
from pipeline.host.retries import poll_until, retry
from pipeline.host.throttling import Throttle
from pipeline.node.autodriver.retry_after import retry_after

# The pause before each further attempt, after a server's error or a body that breaks off.
PAUSES_SECONDS: tuple[float, ...] = (0, 1, 2)
# requests lets the last two through when an address, perhaps that of a redirect, is malformed.
HTTP_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError, ValueError)

_PARALLEL_DOWNLOADS = 6
_SNAPSHOT_CONNECTIONS = 2
_CONNECT_AND_READ_TIMEOUTS = (15, 120)
_RECONNECT = Retry(total=3, connect=1, backoff_factor=0.5, respect_retry_after_header=False)

# Returns the mirrors that may have a pinned file, in the order to try them.
Locate = Callable[[Pin], Sequence[str]]


class DownloadError(HostError):
    """One address did not give the file. Another may."""


class ForbiddenError(DownloadError):
    """HTTP 403. A bucket that may not be listed also says that of a file that it lacks."""


class NoSuchDownloadError(DownloadError):
    """The server or the disk answered, and has no such file."""


def new_session(retries: Retry | int) -> requests.Session:
    """Return an HTTP session that keeps no cookies and asks for no compression."""
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"
    # Harbor takes a client that returns its cookie for a browser, and refuses every push from it.
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))
    # Trust the host's certificate authorities, as apt does, and not those that come with requests.
    trusted = ssl.get_default_verify_paths()
    session.verify = trusted.cafile or trusted.capath or True
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retries, pool_maxsize=64))
    return session


def url_of(mirror: str, path: str) -> str:
    """Return a file's address on a mirror. A `%` in the path is part of the name, as for apt."""
    return f"{mirror}/{quote(path, '/@!~')}"


class Downloader:
    """Downloads for one run. Its threads share connections, and each server's throttle."""

    def __init__(
        self, cache: Cache, scratch: Path, mirrors: Mirrors, note: Callable[[str], None]
    ) -> None:
        self._cache = cache
        self._scratch = scratch
        self._mirrors = mirrors
        self._note = note
        self._session = new_session(_RECONNECT)
        self._throttles: dict[str, Throttle] = {}
        self._snapshot_slots = threading.Semaphore(_SNAPSHOT_CONNECTIONS)
        self._lock = threading.Lock()
        self._advised: set[str] = set()

    def fetch(self, pins: Iterable[Pin], locate: Locate) -> None:
        """Make sure that the cache holds these files. What it has already is hashed again."""
        with interrupt.thread_pool(_PARALLEL_DOWNLOADS) as pool:
            list(pool.map(lambda pin: self._fetch_one(pin, locate), set(pins)))

    def download(self, url: str, max_bytes: int) -> Path:
        """Download to scratch space, and return the file. Its content is not verified."""
        file = self._scratch / f"download-{os.urandom(8).hex()}"
        if url.startswith("file://"):
            return _copy_local_file(Path(unquote(url.removeprefix("file://"))), file, max_bytes)
        self.advise_mirror(url)
        throttle = self.throttle_for(url)

        def attempt() -> None:
            with self._connection_to(url):
                throttle.wait()
                interrupt.run_interruptibly(lambda: self._stream(url, file, max_bytes))

        retry(attempt, partial(_pause_after, url, throttle, iter(PAUSES_SECONDS)))
        throttle.record_success()
        return file

    def throttle_for(self, url: str) -> Throttle:
        """Return the throttle of the server that has this address."""
        return self._throttles.setdefault(_server_of(url), Throttle(self._note))

    def advise_mirror(self, url: str) -> None:
        """Say once, before the first request, if a snapshot service stands in for a mirror."""
        archive = self._mirrors.snapshot_archive(url)
        with self._lock:
            if not archive or archive in self._advised:
                return
            self._advised.add(archive)
        if not self._mirrors.live(archive):
            self._note(
                f"note: no mirror of {archive} is known, so its files come from {_server_of(url)}, "
                f"which is slow and throttles. Set {variable_for(archive)}, or name a mirror "
                "under `mirrors` in the matrix."
            )

    @contextmanager
    def _connection_to(self, url: str) -> Iterator[None]:
        """Wait for a turn at a snapshot service, which gets only a few connections at once."""
        if not self._mirrors.snapshot_archive(url):
            yield
            return
        poll_until(
            lambda: self._snapshot_slots.acquire(timeout=interrupt.POLL_SECONDS), pause_seconds=0
        )
        try:
            yield
        finally:
            self._snapshot_slots.release()

    def _fetch_one(self, pin: Pin, locate: Locate) -> None:
        if self._cache.obtain(pin.blob):
            return
        with self._cache.lock(pin.sha256):
            if self._cache.is_intact(pin.sha256):
                return
            problems = []
            for mirror in locate(pin):
                try:
                    self._cache.add(self._download_and_verify(url_of(mirror, pin.path), pin))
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

    def _download_and_verify(self, url: str, pin: Pin) -> Path:
        file = self.download(url, pin.size)
        sha256 = sha256_of_file(file)
        if sha256 != pin.sha256:
            file.unlink()
            problem = f"wrong checksum, SHA-256 {sha256} where the lock has {pin.sha256}"
            raise DownloadError(without_credentials(f"{url}: {problem}"))
        return file

    def _apt_proxies_for(self, url: str) -> dict[str, str]:
        """requests applies `no_proxy` only to the environment's proxies, and apt to its own too."""
        is_exempt = requests.utils.should_bypass_proxies(url, no_proxy=None)
        return {} if is_exempt else dict(self._mirrors.apt_proxies)

    def _stream(self, url: str, file: Path, max_bytes: int) -> None:
        with (
            self._session.get(
                url,
                stream=True,
                timeout=_CONNECT_AND_READ_TIMEOUTS,
                proxies=self._apt_proxies_for(url),
            ) as response,
            file.open("wb") as output,
        ):
            response.raise_for_status()
            for chunk in response.iter_content(1 << 18):
                interrupt.check()
                output.write(chunk)
                if output.tell() > max_bytes:
                    raise DownloadError(without_credentials(f"{url}: more than {max_bytes} bytes"))


def _pause_after(
    url: str, throttle: Throttle, pauses: Iterator[float], error: Exception
) -> float | None:
    """The retry policy of a download. It gives up on an HTTP error by raising a `DownloadError`."""
    if not isinstance(error, HTTP_ERRORS):
        return None
    cause = without_credentials(f"{url}: {cause_of(error)}")
    status = 0
    asked_seconds = None
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        asked_seconds = retry_after(error.response.headers)
    if throttling.is_throttling(status, asked_seconds):
        if throttle.plan_retry(f"{_server_of(url)} answers HTTP {status}", asked_seconds):
            return 0  # The next attempt waits for the throttle.
        raise DownloadError(throttling.give_up_message(cause, asked_seconds)) from None
    broke_off = isinstance(error, requests.exceptions.ChunkedEncodingError)
    if broke_off or status in throttling.PASSING_STATUSES:
        pause_seconds = next(pauses, None)
        if pause_seconds is not None:
            return pause_seconds
    error_class = {403: ForbiddenError, 404: NoSuchDownloadError}.get(status, DownloadError)
    raise error_class(cause) from None


def _server_of(url: str) -> str:
    return without_credentials(url).partition("://")[2].partition("/")[0]


def _copy_local_file(source: Path, file: Path, max_bytes: int) -> Path:
    if not source.is_file():
        raise NoSuchDownloadError(f"{source}: no such file")
    if source.stat().st_size > max_bytes:
        raise DownloadError(f"{source}: more than {max_bytes} bytes")
    return Path(shutil.copyfile(source, file))


def is_malformed(error: Exception) -> bool:
    """Whether an address or a header was at fault, so that another try would end alike."""
    return isinstance(error, ValueError) and not isinstance(error, requests.JSONDecodeError)


def cause_of(error: Exception) -> str:
    """Describe an HTTP error in a few words. Its own text is not used: it may quote a password."""
    if isinstance(error, requests.RequestException) and error.response is not None:
        if isinstance(error, requests.TooManyRedirects):
            return "its redirects never end"
        return f"HTTP {error.response.status_code}"
    if is_malformed(error):
        return f"the address, a proxy's or a redirect's is malformed ({type(error).__name__})"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the answer was cut short"
    # requests wraps the cause in several layers of its own.
    match = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\")]+)", str(error))
    return match[1] if match else type(error).__name__
