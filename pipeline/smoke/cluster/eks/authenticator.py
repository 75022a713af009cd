"""The API server's webhook for the tokens of `aws eks get-token`.

A token is a signed request to STS, which EKS sends on to learn who signed it. This makes
aws-iam-authenticator's checks of the request, and then checks the signature as STS would. It leaves
out the token's age, since an emulated guest's clock falls behind.
"""

import base64
import hashlib
import hmac
import json
from urllib.parse import parse_qsl, quote, urlsplit

from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.instance import RoleKeys
from pipeline.smoke.cluster.eks.server import HttpReply, Request

# What an access entry of the type EC2_LINUX makes of a node's role.
NODE_USER = f"system:node:{instance.PRIVATE_DNS_NAME}"
_NODE_GROUPS = ["system:bootstrappers", "system:nodes"]

_PREFIX = "k8s-aws-v1."
_HOSTS = ("sts.amazonaws.com", f"sts.{instance.REGION}.amazonaws.com")
_CLUSTER_HEADER = "x-k8s-aws-id"
_SIGNATURE = "X-Amz-Signature"
_ALGORITHM = "AWS4-HMAC-SHA256"
_SCOPE = f"{instance.REGION}/sts/aws4_request"


def answer(keys: RoleKeys, cluster: str, request: Request) -> HttpReply:
    """Answer a TokenReview."""
    review = json.loads(request.body)
    fault = fault_of(review["spec"]["token"], keys, cluster)
    user = {"username": NODE_USER, "groups": _NODE_GROUPS}
    status = {"error": fault} if fault else {"authenticated": True, "user": user}
    body = {"apiVersion": review["apiVersion"], "kind": "TokenReview", "status": status}
    return HttpReply(
        200, json.dumps(body), {"Content-Type": "application/json"}, fault or NODE_USER
    )


def fault_of(token: str, keys: RoleKeys, cluster: str) -> str | None:
    """Return why the token is not one of the instance's role for this cluster, or None."""
    if not token.startswith(_PREFIX):
        return f"the token does not start with {_PREFIX}"
    try:
        url = urlsplit(base64.urlsafe_b64decode(f"{token.removeprefix(_PREFIX)}==").decode())
    except ValueError:
        return "the token holds no address in base64"
    if (url.scheme, url.path) != ("https", "/") or url.netloc not in _HOSTS:
        return "the token's request does not go to STS in the instance's region"
    query = dict(parse_qsl(url.query))
    given = query.pop(_SIGNATURE, "")
    if query.get("Action") != "GetCallerIdentity":
        return "the token's request is not for GetCallerIdentity"
    if query.get("X-Amz-SignedHeaders") != f"host;{_CLUSTER_HEADER}":
        return f"the token's request does not sign the header {_CLUSTER_HEADER}"
    if query.get("X-Amz-Security-Token") != keys.session_token:
        return "the token is not from the instance's role"
    expected = _signature(url.netloc, query, keys, cluster)
    if not hmac.compare_digest(given.encode(), expected.encode()):
        return f"the token is not signed by the instance's role for the cluster {cluster}"
    return None


def _signature(host: str, query: dict[str, str], keys: RoleKeys, cluster: str) -> str:
    """Return the request's signature by AWS's Signature Version 4."""
    time = query.get("X-Amz-Date", "")
    scope = f"{time[:8]}/{_SCOPE}"
    pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in query.items())
    request = [
        "GET",
        "/",
        "&".join(f"{name}={value}" for name, value in pairs),
        f"host:{host}\n{_CLUSTER_HEADER}:{cluster}\n",
        f"host;{_CLUSTER_HEADER}",
        _sha256(""),
    ]
    signed = "\n".join([_ALGORITHM, time, scope, _sha256("\n".join(request))])
    key = f"AWS4{keys.secret_key}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.digest(key, signed.encode(), "sha256").hex()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
