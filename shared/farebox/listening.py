"""A listening socket, by default one that only this machine can reach."""

import errno
import os
import socket

from farebox.errors import Conflict, Invalid

LOOPBACK = "127.0.0.1"
BACKLOG = 2048


def listen(port: int, backlog: int = BACKLOG, host: str = LOOPBACK) -> socket.socket:
    if not 0 <= port <= 65535:
        raise Invalid(f"--port must be from 0 to 65535, not {port}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=backlog)
    except (OSError, TypeError) as error:
        if not isinstance(error, OSError) or error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise Invalid(f"cannot listen on {host!r}: give --host an address of this machine") from None
        cause = os.strerror(error.errno or 0).lower()
        raise Conflict(f"cannot listen on port {port}: {cause}; choose another --port, or 0 for any") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
