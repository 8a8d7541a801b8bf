"""A listening socket that only this machine can reach."""

import os
import socket

from farebox.errors import Conflict, Invalid

LOOPBACK = "127.0.0.1"


def listen_on_loopback(port: int, backlog: int | None = None) -> socket.socket:
    if not 0 <= port <= 65535:
        raise Invalid(f"--port must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((LOOPBACK, port), backlog=backlog)
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise Conflict(f"cannot listen on port {port}: {cause}; choose another --port, or 0 for any") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
