"""Joins stdin and stdout to a port on loopback. It stands alone.

QEMU starts it for each connection that a guest makes to a forwarded address. It ends with that
connection, and so with QEMU.

It must start fast: AWS's SDK gives the metadata service half a second to answer. So it imports only
the C halves of `socket` and `threading`, which cuts its start to a fraction.
"""

import _socket
import _thread
import sys

_CHUNK_BYTES = 1 << 16


def main(port: int) -> None:
    server = _socket.socket()
    try:
        server.connect(("127.0.0.1", port))
        _thread.start_new_thread(_send, (server,))
        while chunk := server.recv(_CHUNK_BYTES):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    except OSError:
        # QEMU gives stderr to the guest as well, so an error must stay unspoken.
        return


def _send(server: _socket.socket) -> None:
    # Unbuffered, since Python cannot exit while a thread holds a buffer's lock.
    with open(0, "rb", buffering=0, closefd=False) as guest:
        try:
            try:
                while chunk := guest.read(_CHUNK_BYTES):
                    server.sendall(chunk)
            finally:
                server.shutdown(_socket.SHUT_WR)
        except OSError:
            return


if __name__ == "__main__":
    main(int(sys.argv[1]))
