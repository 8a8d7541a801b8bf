"""Child processes, for tests and benchmarks: any command, a gateway or `farebox dev`."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.forking import Fork, can_fork
from tests.support.http import call, open_call
from tests.support.waiting import wait_until

ROOT = Path(__file__).resolve().parents[2]
FAREBOX = (sys.executable, "-m", "farebox")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(changes=None):
    """This process's environment, changed. A value of None removes the name."""
    return {name: str(value) for name, value in {**os.environ, **(changes or {})}.items() if value is not None}


def run(*command, env=None, cwd=None):
    """What a command printed, which must succeed."""
    done = subprocess.run(list(map(str, command)), env=environment(env), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Process:
    """A child whose standard output is `output` and whose standard error is `log`. A `with` block kills it.

    With `fresh=False`, a `farebox` command skips Python's start and its imports where it can. A `log_file` gets
    both outputs, and is kept. `options` go to `Popen`.
    """

    def __init__(self, command, env=None, cwd=None, *, stdin="", fresh=True, log_file=None, **options):
        self._folder = tempfile.TemporaryDirectory(prefix="farebox-test-")
        given = Path(self._folder.name, "input")
        given.write_text(stdin)
        self._output, self.log_file = (log_file or given.with_name(name) for name in ("output", "log"))
        words, env = list(map(str, command)), environment(env)
        with given.open("rb") as source, self._output.open("ab") as output, self.log_file.open("ab") as log:
            if not fresh and tuple(words[: len(FAREBOX)]) == FAREBOX and can_fork(env):
                self._child = Fork(words[len(FAREBOX) :], env, cwd, (given, self._output, self.log_file))
            else:
                self._child = subprocess.Popen(
                    words, env=env, cwd=cwd, stdin=source, stdout=output, stderr=log, **options
                )
        self.pid = self._child.pid

    @property
    def output(self):
        return self._output.read_text()

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def stop(self, how=signal.SIGTERM):
        """Send the signal, and return the exit status."""
        self._child.send_signal(how)
        return self.wait()

    def wait(self, timeout_seconds=60):
        return self._child.wait(timeout_seconds)

    def kill(self):
        """kill -9."""
        self.stop(signal.SIGKILL)

    def close(self):
        self.kill()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def await_ready(self, is_ready, timeout_seconds=60):
        try:
            wait_until(lambda: self._child.poll() is not None or is_ready(), timeout_seconds)
            assert self._child.poll() is None, f"exited with {self._child.poll()}"
        except BaseException as error:
            error.add_note(self.log[-4000:])
            self.close()
            raise


class Server(Process):
    """A process that serves HTTP at `url`. An SDK for OpenAI takes `base_url`; one for Anthropic, `url`."""

    url: str

    @property
    def base_url(self):
        return f"{self.url}/v1"

    def call(self, path, body=None, **options):
        """See `tests.support.http.call`: `gateway.call("/v1/chat/completions", {...}, key=account.key)`."""
        return call(self.url + path, body, **options)

    def open_call(self, path, body=None, **options):
        return open_call(self.url + path, body, **options)

    def is_healthy(self):
        try:
            return self.call("/health", timeout_seconds=5).status == 200
        except OSError:
            return False


class Gateway(Server):
    """`farebox serve` with a catalog file, ready on return. It uses the cloud that the environment names."""

    def __init__(self, catalog, env=None, arguments=(), *, fresh=False):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        super().__init__([*FAREBOX, "serve", "--port", port, "--catalog", catalog, *arguments], env, fresh=fresh)
        self.await_ready(self.is_healthy)


class Dev(Server):
    """`farebox dev --json` on a free port in `folder`, ready on return. `started` is the line that it printed."""

    def __init__(self, folder, *arguments, env=None, program=FAREBOX, fresh=False):
        super().__init__([*program, "dev", "--json", "--port", 0, *arguments], env, cwd=folder, fresh=fresh)
        self.await_ready(lambda: self.output.endswith("\n"))
        self.started = json.loads(self.output)
        self.url, self.key = self.started["base_url"].removesuffix("/v1"), self.started["api_key"]
