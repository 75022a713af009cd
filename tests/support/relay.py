"""Joins stdin and stdout to a port on loopback, for QEMU's guestfwd."""

import os
import socket
import sys
import threading

if __name__ == "__main__":
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:

        def send():
            while data := os.read(0, 1 << 16):
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

        threading.Thread(target=send, daemon=True).start()
        while data := server.recv(1 << 16):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
