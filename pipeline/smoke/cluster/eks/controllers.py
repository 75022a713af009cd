"""What EKS's own controllers do for a new node."""

from pipeline.smoke.cluster import admission, network
from pipeline.smoke.cluster.api import ApiClient
from pipeline.smoke.cluster.eks import instance
from pipeline.smoke.cluster.eks.authenticator import NODE_USER

_NODE = f"/api/v1/nodes/{instance.PRIVATE_DNS_NAME}"
_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


def initialize_node(api: ApiClient) -> None:
    """As the cloud controller does: if the node names its instance, describe it and let pods on."""
    node = api.get(_NODE)
    if not node or node["spec"].get("providerID") != instance.PROVIDER_ID:
        return
    if not admission.has_taint(node, _UNINITIALIZED):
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
    admission.put_without_taint(api, node, _UNINITIALIZED)


def approve_serving_certificates(api: ApiClient) -> None:
    """nodeadm's kubelet asks for one, and serves no logs until it has it."""
    wanted = (admission.KUBELET_SERVING, NODE_USER)
    admission.approve_certificates(
        api, lambda spec: (spec["signerName"], spec["username"]) == wanted
    )
