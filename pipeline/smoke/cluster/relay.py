"""Joins stdin and stdout to a port on loopback. It stands alone.

QEMU starts it for each connection that a guest makes to a forwarded address. It ends with that
connection, and so with QEMU.
"""

import os
import socket
import sys
import threading
from contextlib import suppress

_CHUNK_BYTES = 1 << 16


def main(port: int) -> None:
    # QEMU gives stderr to the guest as well, so an error must stay unspoken.
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        threading.Thread(target=_send, args=(server,), daemon=True).start()
        while chunk := server.recv(_CHUNK_BYTES):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()


def _send(server: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, _CHUNK_BYTES):
            server.sendall(chunk)
    with suppress(OSError):
        server.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    main(int(sys.argv[1]))
