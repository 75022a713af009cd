"""EC2's instance metadata service, version 2."""

import gzip
import os
import urllib.request
from http.client import HTTPException

from pipeline.node.eks.errors import JoinError

_ADDRESS = "http://169.254.169.254"
_SECONDS = 30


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
    try:
        lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": "300"}
        token = _ask("PUT", f"{address}/latest/api/token", lifetime).decode()
        return _ask("GET", f"{address}/latest/{path}", {"X-aws-ec2-metadata-token": token})
    except (OSError, HTTPException) as error:
        raise JoinError(
            f"cannot read {path} from the instance metadata service: {error}; "
            "the instance's metadata options must leave its endpoint on"
        ) from None


def _ask(method: str, url: str, headers: dict[str, str]) -> bytes:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, headers=headers, method=method)
    with without_proxy.open(request, timeout=_SECONDS) as answer:
        return bytes(answer.read())
