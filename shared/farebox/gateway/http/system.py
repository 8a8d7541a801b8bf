"""What the server asks of the operating system. It runs without any of it."""

import asyncio
import socket
import sys
from contextlib import suppress

if sys.platform != "win32":
    import resource

    import uvloop

_TCP_NOTSENT_LOWAT = {"linux": 25, "darwin": 0x201}  # Some builds of Python have no name for it.
_UNSENT_BYTES = 1 << 17
_SPARE_FILES = 128


def new_event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop() if sys.platform == "win32" else uvloop.new_event_loop()


def keep_little_unsent(listener: socket.socket) -> None:
    """The system would take megabytes for each caller, and a slow reader would then look like one who has stopped."""
    if option := _TCP_NOTSENT_LOWAT.get(sys.platform):
        with suppress(OSError):
            listener.setsockopt(socket.IPPROTO_TCP, option, _UNSENT_BYTES)


def allow_connections(wanted: int) -> int:
    """Raise the limit on open files if need be, and return how many callers fit. Each needs a second for a provider."""
    if sys.platform == "win32":
        return wanted
    needed = 2 * wanted + _SPARE_FILES
    files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if files == resource.RLIM_INFINITY or files >= needed:
        return wanted
    if most_files != resource.RLIM_INFINITY:
        needed = min(needed, most_files)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, most_files))
        files = needed
    return (files - _SPARE_FILES) // 2
