"""Child processes, kept apart from the user's network and settings, and what Linux says that each one has used."""

import asyncio
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import uvloop

from tests.support import processes
from tests.support.processes import ROOT

T = TypeVar("T")

_OUTER_NETWORK = "FAREBOX_BENCH_OUTER_NETWORK"


class Failure(Exception):
    """Something that makes a figure meaningless."""


def isolate() -> None:
    """Run this program again with only loopback: Portkey listens on every interface, and peers call home."""
    network = os.readlink("/proc/self/ns/net") if sys.platform == "linux" else None
    if network is None or not (shutil.which("unshare") and shutil.which("ip")):
        raise Failure("The benchmark needs Linux with `unshare` (util-linux) and `ip` (iproute2).")
    if os.environ.get(_OUTER_NETWORK, network) == network:
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        command = [*unshare, sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, {**os.environ, _OUTER_NETWORK: network})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))


def run_isolated(job: Callable[[], Coroutine[Any, Any, T]]) -> T:
    isolate()
    # Children have sessions of their own, so only an orderly exit ends them.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        return runner.run(job())


def exit_with(main: Callable[[], int]) -> NoReturn:
    try:
        sys.exit(main())
    except (Failure, AssertionError, FileNotFoundError, subprocess.CalledProcessError) as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """None of the user's keys, proxies or AWS settings reach a child."""
    return {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | dict(extra)


class Process(processes.Process):
    """A command in a session of its own, with its output appended to `log`. Its tree ends with the `with` block."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] = {}, cwd: Path = ROOT) -> None:
        changes = dict.fromkeys(os.environ) | environment({"HOME": str(log.parent), **env})
        super().__init__(command, changes, cwd, log_file=log, start_new_session=True)

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self.wait(5)
            os.killpg(self.pid, signal.SIGKILL)
        super().close()

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise Failure(f"{self.log_file.stem} exited:\n{self.log[-2000:]}")

    async def listening(self, port: int) -> None:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            self.check_running()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            await asyncio.sleep(0.005)
        raise Failure(f"{self.log_file.stem} did not listen within two minutes; see {self.log_file}")

    def cpu_seconds(self) -> float:
        """User and system time of the tree's processes, and of the children that they have waited for."""
        total = 0.0
        for pid, fields in self._tree().items():
            # The id that clock_getcpuclockid gives. It counts nanoseconds, where /proc counts hundredths.
            total += time.clock_gettime(~pid << 3 | 2) + (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
        return total

    def peak_megabytes(self) -> float:
        """The sum of each process's peak resident size, in units of 2**20 bytes as Lambda counts."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self._tree())
        return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses if "VmHWM" in status) / 1024

    def _tree(self) -> dict[int, list[str]]:
        self.check_running()
        tree = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                fields = stat.read_text().rpartition(")")[2].split()
                if fields and int(fields[3]) == self.pid:
                    tree[int(stat.parent.name)] = fields
        return tree
