"""What the controllers of a cluster's manager do to let a new node work."""

from collections.abc import Callable
from http import HTTPStatus

from pipeline.smoke.cluster.api import ApiClient, Object

KUBELET_SERVING = "kubernetes.io/kubelet-serving"

_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"


def approve_certificates(api: ApiClient, is_wanted: Callable[[Object], bool]) -> None:
    """Approve each open request for a certificate whose `spec` is wanted."""
    for request in api.list(_REQUESTS):
        if not request["status"].get("conditions") and is_wanted(request["spec"]):
            approved = {"type": "Approved", "status": "True", "reason": "AutoApproved"}
            path = f"{_REQUESTS}/{request['metadata']['name']}/approval"
            api.patch(path, {"status": {"conditions": [approved]}})


def has_taint(node: Object, key: str) -> bool:
    return any(taint["key"] == key for taint in node["spec"].get("taints", ()))


def put_without_taint(api: ApiClient, node: Object, key: str) -> None:
    """Write the Node back. If another controller has changed it meanwhile, nothing happens."""
    taints = node["spec"].get("taints", ())
    node["spec"]["taints"] = [taint for taint in taints if taint["key"] != key]
    path = f"/api/v1/nodes/{node['metadata']['name']}"
    api.request("PUT", path, json=node, allow=HTTPStatus.CONFLICT)
