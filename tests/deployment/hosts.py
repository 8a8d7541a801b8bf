"""The built bundles, run as Lambda runs them: with its variables, the template's, and none of this process's."""

import json
import os
import platform
import select
import signal
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from tests.deployment.tools import programs
from tests.support.http import Response, call
from tests.support.processes import Process, Server, free_port


def _only(variables, folder):
    ours = {"PATH": programs("lambda-runtime"), "LAMBDA_TASK_ROOT": folder, "AWS_EC2_METADATA_DISABLED": "true"}
    return dict.fromkeys(os.environ) | variables | ours


def _logged(log):
    return [json.loads(line) for line in log.splitlines() if line.startswith('{"')]


class Emulated(Process):
    """A handler under the SAM CLI's Lambda emulator."""

    def __init__(self, folder, handler, variables):
        machine = {"aarch64": "arm64"}.get(platform.machine(), platform.machine())
        (emulator,) = programs("sam").parent.glob(f"lib/*/site-packages/samcli/local/rapid/aws-lambda-rie-{machine}")
        self._port = free_port()
        addresses = ["--runtime-interface-emulator-address", f"127.0.0.1:{self._port}"]
        addresses += ["--runtime-api-address", f"127.0.0.1:{free_port()}"]
        runtime = [programs("lambda-runtime") / "python", "-B", "-m", "awslambdaric", handler]
        super().__init__([emulator, *addresses, *runtime], _only(variables, folder), cwd=folder)
        self.await_ready(self._is_listening)

    def invoke(self, event, context=None):
        reply = call(f"http://127.0.0.1:{self._port}/2015-03-31/functions/function/invocations", event)
        assert reply.status == 200 and b'"errorType"' not in reply.body, reply.body.decode() + self.log[-3000:]
        return reply.json

    @property
    def lines(self):
        return _logged(self.log + self.output)

    def close(self):
        for children in Path(f"/proc/{self.pid}/task").glob("*/children"):  # The runtime would outlive its emulator.
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)
        super().close()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


class Adapted(Server):
    """run.sh behind a stand-in for Lambda Web Adapter. Between requests the process is frozen."""

    def __init__(self, folder, handler, variables):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self._readiness_path = variables["AWS_LWA_READINESS_CHECK_PATH"]
        # A mount of its own makes the folder read-only even to root.
        script = 'mount --bind -o ro "$0" "$0" && ! test -w "$0" && PATH="$2" exec "$0/$1"'
        command = ["/usr/bin/unshare", "--map-root-user", "--mount", "/bin/sh", "-c", script]
        env = _only(variables | {"AWS_LWA_PORT": port}, folder)
        super().__init__([*command, folder, handler, env["PATH"]], env | {"PATH": "/usr/bin:/bin"})
        self.await_ready(self._is_ready)
        os.kill(self.pid, signal.SIGSTOP)

    @contextmanager
    def open_call(self, path, body=None, *, seconds_left=900, headers=None, **options):
        context = {"request_id": "invocation", "deadline": int((time.time() + seconds_left) * 1000)}
        added = {"x-amzn-lambda-context": json.dumps(context), "x-amzn-request-context": "{}"}
        os.kill(self.pid, signal.SIGCONT)
        try:
            with super().open_call(path, body, headers=added | (headers or {}), **options) as response:
                try:
                    yield response
                finally:
                    os.kill(self.pid, signal.SIGSTOP)
        finally:
            os.kill(self.pid, signal.SIGSTOP)

    def call(self, path, body=None, **options):
        with self.open_call(path, body, **options) as response:
            content = response.read()
        return Response(response.status, response.headers, content)

    @property
    def lines(self):
        return _logged(self.log)

    @property
    def peak_memory_mb(self):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) // 1024

    def _is_ready(self):
        with suppress(OSError):
            return call(self.url + self._readiness_path).status == 200
        return False


class Wire:
    """Carries connections from `url` to a server. After `cut()`, those now open look alive but reset when next used."""

    def __init__(self, server_url):
        self._server = ("127.0.0.1", urlsplit(server_url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.resets = 0
        self._cuts = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._cuts += 1

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=(self._listener.accept()[0],), daemon=True).start()

    def _carry(self, near):
        cuts = self._cuts
        with suppress(OSError), near, socket.create_connection(self._server) as far:
            while True:
                source = select.select([near, far], [], [])[0][0]
                if not (content := source.recv(1 << 20)):
                    return None
                if cuts != self._cuts:
                    self.resets += 1
                    return near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                (far if source is near else near).sendall(content)
