"""HTTP for stores and registries, with errors that hold no address's secrets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests

from pipeline.host import interrupt
from pipeline.host.downloads import cause_of, host_session
from pipeline.model.errors import HostError
from pipeline.remote.retries import TransientError

_TIMEOUTS = (15, 300)
_PASSING = (408, 429, 500, 502, 503, 504)


def session() -> requests.Session:
    """Retries are left to the caller, who can send a body again."""
    return host_session(retries=0)


@contextmanager
def reaching(name: str) -> Iterator[None]:
    try:
        yield
    except requests.exceptions.SSLError as error:
        hint = "Add its authority to this host's, or name that in SSL_CERT_FILE."
        raise HostError(f"{name}: {cause_of(error)}", hint) from None
    except requests.RequestException as error:
        raise TransientError(f"{name}: {cause_of(error)}") from None


def send(
    client: requests.Session, name: str, method: str, url: str, **more: Any
) -> requests.Response:
    """The body is still to be read."""
    options = {"timeout": _TIMEOUTS, "stream": True, "verify": client.verify, **more}
    with reaching(name):
        response = interrupt.abandonable(lambda: client.request(method, url, **options))
    if response.status_code in _PASSING:
        response.close()
        raise TransientError(f"{name}: HTTP {response.status_code}")
    return response
