"""A gateway with the least memory budget and little patience, which the system kills if it outgrows its cap."""

import re
import resource
import socket
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ORIGIN = "https://app.example.com"
BUDGET_MB = 256
CAP_MB = 800


def megabytes(gateway, name="VmRSS"):
    return int(re.search(rf"{name}:\s+(\d+) kB", Path(f"/proc/{gateway.pid}/status").read_text())[1]) / 1024


def capped(gateway):
    if sys.platform == "linux":
        most_bytes = int(megabytes(gateway, "VmData") + CAP_MB) << 20
        resource.prlimit(gateway.pid, resource.RLIMIT_DATA, (most_bytes, most_bytes))
    return gateway


@pytest.fixture(scope="package")
def strict_gateway(make_gateway):
    env = {"FAREBOX_CALLER_SILENCE_SECONDS": 1, "FAREBOX_MEMORY_BUDGET_MB": BUDGET_MB, "FAREBOX_CORS_ORIGINS": ORIGIN}
    with make_gateway(env=env) as gateway:
        yield capped(gateway)
        assert "Traceback" not in gateway.log and '"failed"' not in gateway.log


@pytest.fixture
def gateway(strict_gateway, provider):
    return strict_gateway


@pytest.fixture
def dial():
    """`dial(gateway, b"GET ...")` gives a socket that has sent those bytes."""
    with ExitStack() as stack:

        def connect(gateway, content=b""):
            line = stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), timeout=15))
            line.sendall(content)
            return line

        yield connect
