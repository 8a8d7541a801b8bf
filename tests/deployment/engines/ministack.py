"""ministack, which takes a real `sam deploy` and runs the functions, their URLs and their stream mappings."""

import os
import socket
import tempfile
from pathlib import Path

from farebox.local.environment import DUMMY_ACCOUNT
from tests.deployment.tools import programs
from tests.support.http import call
from tests.support.processes import Server, free_port


def installed():
    return programs("ministack", Path(__file__).parent) / "ministack"


class Ministack(Server):
    def __init__(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_engines.py"
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = {"BIND_HOST": "127.0.0.1", "GATEWAY_PORT": port, "SFTP_ENABLED": 0, "IOT_MTLS_ENABLED": 0}
        settings |= {"DOCKER_HOST": "unix:///no/docker.sock", "PATH": installed().parent, "LOG_LEVEL": "WARNING"}
        # Its functions inherit this environment, so it has nothing of the tests'.
        own = DUMMY_ACCOUNT | settings | {"TMPDIR": tempfile.gettempdir()}
        super().__init__([installed()], dict.fromkeys(os.environ) | own)
        self.await_ready(self._is_ready)

    def _is_ready(self):
        try:
            return call(f"{self.url}/_ministack/health").status == 200
        except OSError:
            return False
