"""Leads the API server to the kubelets of guests, for `kubectl logs` and `kubectl exec`.

A node's address means nothing on the host. So the API server sends all that it has for the cluster
through this proxy, which knows the loopback port of each kubelet and refuses every other target.
"""

import selectors
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from pipeline.host import interrupt
from pipeline.host.files import plain_alias
from pipeline.smoke.cluster.network import KUBELET_PORT, LOOPBACK

_SOCKET = "kubelets.sock"
_CHUNK_BYTES = 1 << 16

# For the API server, which runs in the socket's folder.
EGRESS_CONFIGURATION = {
    "apiVersion": "apiserver.k8s.io/v1beta1",
    "kind": "EgressSelectorConfiguration",
    "egressSelections": [
        {
            "name": "cluster",
            "connection": {
                "proxyProtocol": "HTTPConnect",
                "transport": {"uds": {"udsName": _SOCKET}},
            },
        }
    ],
}


@contextmanager
def kubelet_proxy(folder: Path, ports: Mapping[str, int]) -> Iterator[None]:
    """Serve HTTP's CONNECT. `ports` is by a node's name or address, and may grow meanwhile."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            words = self.rfile.readline().decode(errors="replace").split()
            while self.rfile.readline().strip():
                pass
            node, _, port = words[1].rpartition(":") if len(words) > 1 else ("", "", "")
            with suppress(OSError):
                if node not in ports or port != str(KUBELET_PORT):
                    self.wfile.write(b"HTTP/1.1 502 Not a kubelet of the test cluster\r\n\r\n")
                    return
                with socket.create_connection((LOOPBACK, ports[node])) as kubelet:
                    self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                    _copy_both_ways(self.connection, kubelet)

    # A socket's path may have only 107 bytes.
    with plain_alias(folder) as alias:
        server = socketserver.ThreadingUnixStreamServer(str(alias / _SOCKET), Handler)
    server.daemon_threads = True
    with server:
        poll = (interrupt.POLL_SECONDS,)
        threading.Thread(target=server.serve_forever, args=poll, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _copy_both_ways(one: socket.socket, other: socket.socket) -> None:
    """Pass on what either side sends, until one of them closes."""
    with selectors.DefaultSelector() as selector:
        selector.register(one, selectors.EVENT_READ, (one, other))
        selector.register(other, selectors.EVENT_READ, (other, one))
        while True:
            for ready, _ in selector.select():
                source, target = ready.data
                if not (chunk := source.recv(_CHUNK_BYTES)):
                    return
                target.sendall(chunk)
