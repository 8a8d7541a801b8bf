"""Starting `farebox` as a fork of a process that has already imported it, since imports are most of a start."""

import multiprocessing.forkserver
import os
import pkgutil
import sys
from functools import cache
from subprocess import TimeoutExpired

from farebox import cli

_CONTEXT = multiprocessing.get_context("forkserver")
# typer loads pydantic as it parses the first option.
_PRELOADED = ("farebox.local.dev", "boto3", "uvloop", "pydantic.fields", "pydantic.type_adapter", "pydantic.types")


def can_fork(env):
    """Not if `env` changes what Python or a library may read as it loads, such as SSL_CERT_FILE."""
    changed = {name for name, _ in env.items() ^ _parent_environment().items()}
    return all(name.startswith(("FAREBOX_", "AWS_", "PYTEST_")) or name.endswith("_KEY") for name in changed)


@cache
def _parent_environment():
    commands = [module.name for module in pkgutil.iter_modules(cli.__path__, "farebox.cli.")]
    _CONTEXT.set_forkserver_preload([*commands, *_PRELOADED])
    multiprocessing.forkserver.ensure_running()
    return dict(os.environ)


class Fork(_CONTEXT.Process):
    """`farebox ARGUMENTS`, with three files as its standard streams. It has the methods of `Popen` that we use."""

    def __init__(self, arguments, env, cwd, streams):
        super().__init__(target=_become_farebox, args=(arguments, env, cwd or os.getcwd(), streams))
        self.start()

    def poll(self):
        return self.exitcode

    def wait(self, timeout_seconds):
        self.join(timeout_seconds)
        if self.exitcode is None:
            raise TimeoutExpired("farebox", timeout_seconds)
        return self.exitcode

    def send_signal(self, number):
        if self.exitcode is None:
            os.kill(self.pid, number)


def _become_farebox(arguments, env, cwd, streams):
    stdin, *outputs = streams
    sys.stdin = open(stdin)  # noqa: SIM115
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    sys.argv = ["farebox", *arguments]
    cli.main()
