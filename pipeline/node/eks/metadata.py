"""EC2's instance metadata service, version 2."""

import gzip
import os
import time
import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError

from pipeline.node.eks.errors import JoinError

_ADDRESS = "http://169.254.169.254"
_SECONDS = 30
# Nothing starts a failed step again, so one lost request would keep the node out of its cluster.
PATIENCE_SECONDS = 300
PAUSE_SECONDS = 2


def read(name: str) -> str:
    """Return a value below meta-data/, such as that of `instance-id`."""
    return _get(f"meta-data/{name}").decode().strip()


def user_data() -> str:
    data = _get("user-data")
    is_packed = data.startswith(b"\x1f\x8b")
    return (gzip.decompress(data) if is_packed else data).decode(errors="replace")


def _get(path: str) -> bytes:
    # nodeadm and `aws` follow the same variable.
    address = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", _ADDRESS).rstrip("/")
    lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "300"}
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            token = _ask("PUT", f"{address}/latest/api/token", lifetime).decode()
            return _ask("GET", f"{address}/latest/{path}", {"X-aws-ec2-metadata-token": token})
        except (OSError, HTTPException) as error:
            problem = f"cannot read {path} from the instance metadata service: {error}"
            if _is_refusal(error) or time.monotonic() > deadline:
                raise JoinError(
                    f"{problem}; the instance's metadata options must leave its endpoint on"
                ) from None
        print(f"warning: {problem}. Trying again", flush=True)
        time.sleep(PAUSE_SECONDS)


def _is_refusal(error: Exception) -> bool:
    """Whether the service would say the same again. With 429 it only asks us to slow down."""
    return isinstance(error, HTTPError) and error.code < 500 and error.code != 429


def _ask(method: str, url: str, headers: dict[str, str]) -> bytes:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, headers=headers, method=method)
    with without_proxy.open(request, timeout=_SECONDS) as answer:
        return bytes(answer.read())
