"""What EKS's own controllers do for a new node."""

from pipeline.smoke.cluster import network
from pipeline.smoke.cluster.api import ApiClient
from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.authenticator import NODE_USER

_NODE = f"/api/v1/nodes/{instance.PRIVATE_DNS_NAME}"
_REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_CONFLICT = 409


def initialize_node(api: ApiClient) -> None:
    """As the cloud controller does: if the node names its instance, describe it and let pods on."""
    node = api.get(_NODE)
    if not node or node["spec"].get("providerID") != instance.PROVIDER_ID:
        return
    if all(taint["key"] != _UNINITIALIZED for taint in node["spec"].get("taints", [])):
        return
    addresses = [
        {"type": "InternalIP", "address": network.NODE_ADDRESS},
        {"type": "InternalDNS", "address": instance.PRIVATE_DNS_NAME},
        {"type": "Hostname", "address": instance.PRIVATE_DNS_NAME},
    ]
    node = api.patch(f"{_NODE}/status", {"status": {"addresses": addresses}})
    node["metadata"]["labels"] = node["metadata"].get("labels", {}) | {
        "node.kubernetes.io/instance-type": instance.TYPE,
        "topology.kubernetes.io/region": instance.REGION,
        "topology.kubernetes.io/zone": instance.ZONE,
    }
    taints = node["spec"].get("taints", [])
    node["spec"]["taints"] = [taint for taint in taints if taint["key"] != _UNINITIALIZED]
    # If another controller has changed the node meanwhile, the next call tries again.
    api.request("PUT", _NODE, json=node, allow=_CONFLICT)


def approve_serving_certificates(api: ApiClient) -> None:
    """nodeadm's kubelet asks for one, and serves no logs until it has it."""
    for request in api.list(_REQUESTS):
        asked = (request["spec"]["signerName"], request["spec"]["username"])
        is_open = not request["status"].get("conditions")
        if is_open and asked == ("kubernetes.io/kubelet-serving", NODE_USER):
            approved = {"type": "Approved", "status": "True", "reason": "AutoApproved"}
            path = f"{_REQUESTS}/{request['metadata']['name']}/approval"
            api.patch(path, {"status": {"conditions": [approved]}})
