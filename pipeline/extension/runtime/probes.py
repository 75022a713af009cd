"""Answers the kubelet's probes, and Prometheus."""

import socket
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pipeline.errors import HostError

# Says what is wrong, or returns None.
Probe = Callable[[], str | None]


def probe_server(address: str, port: int, probes: Mapping[str, Probe]) -> ThreadingHTTPServer:
    """Return a server that is bound, and has /metrics and each probe's path."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path == "/metrics":
                self._answer(HTTPStatus.OK, generate_latest(), CONTENT_TYPE_LATEST)
            elif self.path not in probes:
                self._answer(HTTPStatus.NOT_FOUND, b"not found\n")
            elif fault := probes[self.path]():
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{fault}\n".encode())
            else:
                self._answer(HTTPStatus.OK, b"ok\n")

        def log_message(self, format: str, *arguments: object) -> None:
            """A line for each probe would drown the others."""

        def _answer(self, status: int, body: bytes, content_type: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    try:
        return Server((address, port), Handler)
    except OSError as error:
        raise HostError(
            f"cannot listen on port {port} of {address}: {error.strerror}",
            "Pass another --port or --address.",
        ) from None
