"""The addresses of the test cluster.

They exist only inside QEMU. On the host, every server listens on loopback.
"""

import socket
from contextlib import ExitStack

LOOPBACK = "127.0.0.1"

# QEMU forwards only addresses of the guest's own network. This one is wide enough to hold both a
# private address for the node and 169.254.169.254, where a cloud image looks for its user data.
GUEST_NETWORK = "160.0.0.0/4"
GATEWAY = "172.31.0.1"
NODE_ADDRESS = "172.31.0.15"
# Where a guest reaches the API server and the registry, each under the port it has on the host.
SERVERS_ADDRESS = "172.31.0.100"

POD_CIDR = "10.244.0.0/24"
SERVICE_CIDR = "10.96.0.0/16"
API_SERVICE_ADDRESS = "10.96.0.1"
# The kubelet wants one. Nothing answers there.
DNS_SERVICE_ADDRESS = "10.96.0.10"

KUBELET_PORT = 10250


def free_ports(count: int) -> list[int]:
    """Return different ports on which nothing listens on loopback."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]
