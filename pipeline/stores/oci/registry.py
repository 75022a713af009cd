"""One repository of an OCI registry. As a store, it has the blobs of an OCI layout."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests

from pipeline.errors import HostError
from pipeline.formats import oci
from pipeline.formats.digests import sha256_of_bytes
from pipeline.formats.manifest import File
from pipeline.formats.oci_repository import OciRepository
from pipeline.host import interrupt
from pipeline.host.retries import TransientError, retry
from pipeline.stores import http
from pipeline.stores.base import CHUNK_BYTES, Advance, DeniedError, Store
from pipeline.stores.oci.login import AuthHeader, Challenge, Login

# A registry says "not found" of a manifest whose type is not accepted, and its tag would seem free.
_ACCEPT = (
    f"{oci.MANIFEST_TYPE}, {oci.INDEX_TYPE}, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
_API_HOSTS = {"docker.io": "registry-1.docker.io"}


@dataclass(frozen=True)
class _UploadBody:
    """A file that is read as it is sent, from its start on each attempt."""

    path: Path
    advance: Advance

    def __len__(self) -> int:
        return self.path.stat().st_size

    def __iter__(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            while chunk := file.read(CHUNK_BYTES):
                interrupt.check()
                yield chunk
                self.advance(len(chunk))


class Registry(Store):
    """A client for one repository. `actions` is the access to ask for, such as `pull,push`."""

    def __init__(self, repository: OciRepository, actions: str = "pull") -> None:
        super().__init__(repository.reference)
        self.repository = repository
        host = _API_HOSTS.get(repository.plain_host, repository.plain_host)
        self._base = f"{repository.scheme}://{host}/v2/{repository.path}/"
        self._session = http.session()
        self._login = Login(repository, self._session, actions)

    def name_of(self, path: str) -> str:
        return f"blob {_digest_in(path)} of {self.location}"

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._request("GET", f"blobs/{_digest_in(path)}", (200, 404)) as response:
            if response.status_code == 404:
                raise self.absent(path)
            with http.translate_http_errors(self.name_of(path)):
                yield from response.iter_content(CHUNK_BYTES)

    def has_blob(self, file: File) -> bool:
        return self._status("HEAD", f"blobs/sha256:{file.sha256}", (200, 404)) == 200

    def put_blob(self, file: File, source: Path, advance: Advance) -> None:
        def attempt() -> None:
            with (
                self._request("POST", "blobs/uploads/", (202,)) as started,
                http.translate_http_errors(self.location),
            ):
                url = urljoin(started.url, started.headers.get("Location", ""))
            self._request(
                "PUT",
                url,
                (201,),
                params={"digest": f"sha256:{file.sha256}"},
                headers={"Content-Type": "application/octet-stream"},
                data=_UploadBody(source, advance),
            ).close()

        retry(attempt)

    def manifest(self, reference: str) -> bytes | None:
        """Return the manifest with this tag or digest, or None if there is none."""

        def attempt() -> bytes | None:
            path = f"manifests/{reference}"
            headers = {"Accept": _ACCEPT}
            with self._request("GET", path, (200, 404), headers=headers) as response:
                if response.status_code == 404:
                    return None
                with http.translate_http_errors(self.location):
                    return self._join_chunks(reference, response.iter_content(CHUNK_BYTES))

        return retry(attempt)

    def digest_of(self, reference: str) -> str | None:
        """Return a manifest's digest, or None. It is hashed here, not taken from the registry."""
        content = self.manifest(reference)
        return None if content is None else f"sha256:{sha256_of_bytes(content)}"

    def put_manifest(self, reference: str, content: bytes) -> None:
        headers = {"Content-Type": oci.MANIFEST_TYPE}
        self._status("PUT", f"manifests/{reference}", (201,), headers=headers, data=content)

    def delete_manifest(self, digest: str) -> bool:
        """Delete a manifest. Returns False if the registry does not allow it."""
        with suppress(DeniedError):
            status = self._status("DELETE", f"manifests/{digest}", (202, 404, 400, 405))
            return status in (202, 404)
        return False

    def _status(self, method: str, path: str, expected: tuple[int, ...], **more: Any) -> int:
        """Send a request, with retries, and return only its status."""

        def attempt() -> int:
            with self._request(method, path, expected, **more) as response:
                return response.status_code

        return retry(attempt)

    def _request(
        self, method: str, path: str, expected: tuple[int, ...], **more: Any
    ) -> requests.Response:
        """Send a request, logging in if need be. Raises unless the status is `expected`."""
        url = urljoin(self._base, path)
        # An upload may be sent on to other storage, which must not see the credentials.
        with http.translate_http_errors(self.location):
            is_registry = http.origin_of(url) == http.origin_of(self._base)

        def send(header: AuthHeader) -> requests.Response:
            auth = header if is_registry else AuthHeader(None)
            return http.send(self._session, self.location, method, url, auth=auth, **more)

        header = self._login.header
        response = send(header)
        answered: set[bool] = set()  # one challenge of each kind, Basic and Bearer
        # Harbor meets a stale token with a Basic challenge, and only then with a Bearer one.
        while response.status_code == 401 and is_registry:
            challenge = Challenge.parse(response.headers.get("WWW-Authenticate", ""))
            if challenge.wants_token in answered:
                break
            response.close()
            answered.add(challenge.wants_token)
            self._login.answer(challenge, refused=header)
            header = self._login.header
            response = send(header)
        if response.status_code in expected:
            return response
        if method == "HEAD":
            # Its answer has no body, so only a GET brings the registry's reason.
            response.close()
            return self._request("GET", path, expected, **more)
        with response:
            raise self._error_for(method, response, is_registry)

    def _error_for(self, method: str, response: requests.Response, is_registry: bool) -> HostError:
        refusal = http.refusal_in(response)
        if response.status_code in (401, 403):
            if is_registry:
                return self._login.denied_error(refusal)
            return HostError(
                f"{self.location} sent an upload on to {http.origin_of(response.url)}, "
                f"which gets no credentials, and answers {refusal}",
                "Give the registry's address as the registry itself spells it. Behind a proxy, "
                "it needs the Host and X-Forwarded-Proto headers.",
            )
        problem = f"{self.location}: {method} gave {refusal}"
        if "BLOB_UPLOAD_" in refusal:  # the registry has forgotten this upload
            return TransientError(problem)
        # docker-registry has said this of good bytes, with several publishers at work at once.
        if "DIGEST_INVALID" in refusal:
            return TransientError(problem)
        return HostError(
            problem, "Check the address, and the registry's rules for this repository."
        )


def _digest_in(path: str) -> str:
    """Return the digest of the blob at this path of an OCI layout."""
    return f"sha256:{path.rpartition('/')[2]}"
