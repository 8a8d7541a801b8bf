"""Running the `farebox` command."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

from farebox import cli
from tests.support.commands import root_command
from tests.support.processes import FAREBOX, Process


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        """The one JSON value that a successful command printed."""
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)

    @property
    def json_lines(self):
        assert self.status == 0, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]


def run_cli(*arguments, stdin=""):
    """In this process, for speed, with its environment: `run_cli("balance", name, "--json").json`."""
    stdout, stderr = io.StringIO(), io.StringIO()
    before = dict(os.environ)
    # A thread, because the command starts an event loop and the test may be inside one.
    with redirect_stdout(stdout), redirect_stderr(stderr), mock.patch("sys.stdin", io.StringIO(stdin)):
        with mock.patch.object(cli, "build_app", root_command), ThreadPoolExecutor(1) as pool:
            ending = pool.submit(cli.main, list(map(str, arguments))).exception()
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
    if ending is not None and not isinstance(ending, SystemExit):
        raise ending
    return Result((ending.code or 0) if ending else 0, stdout.getvalue(), stderr.getvalue())


def run_cli_process(*arguments, stdin="", env=None, cwd=None, fresh=False):
    """In a process of its own. `env` changes the environment; a value of None removes the name."""
    with Process([*FAREBOX, *arguments], env, cwd, stdin=stdin, fresh=fresh) as process:
        return Result(process.wait(), process.output, process.log)
