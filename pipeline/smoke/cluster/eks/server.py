"""A small HTTP server on loopback, in threads of this process."""

import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from pipeline.smoke.cluster.network import LOOPBACK


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes


@dataclass(frozen=True)
class HttpReply:
    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    # For the log.
    remark: str = ""


@contextmanager
def serve(answer: Callable[[Request], HttpReply], log: Path) -> Iterator[int]:
    """Yield the server's port. Each request adds a line to `log`."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, self.path, self.headers, body))
            with log.open("a") as file:
                print(self.command, self.path, reply.status, reply.remark, file=file)
            content = reply.body.encode()
            self.send_response(reply.status)
            headers = {"Content-Type": "text/plain", "Content-Length": str(len(content))}
            for name, value in (headers | reply.headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = respond  # noqa: N815

        def log_message(self, *_: object) -> None:
            """The default would write to the user's terminal."""

    class Server(ThreadingHTTPServer):
        def handle_error(self, *_: object) -> None:
            """A guest that reboots, or gives up on a request, breaks its connection."""
            with log.open("a") as file:
                traceback.print_exc(file=file)

    with Server((LOOPBACK, 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.1], daemon=True)
        thread.start()
        try:
            yield server.server_port
        finally:
            server.shutdown()
