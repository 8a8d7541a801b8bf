"""Child processes, and what Linux says that each one's tree has used."""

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
from typing import Any, NoReturn, Self, TypeVar

import uvloop

T = TypeVar("T")

ROOT = Path(__file__).parent.parent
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
    except (Failure, FileNotFoundError, subprocess.CalledProcessError) as failure:
        sys.exit(str(failure))
    except KeyboardInterrupt:
        sys.exit(130)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def environment(extra: Mapping[str, str]) -> dict[str, str]:
    """None of the user's keys, proxies or AWS settings reach a child."""
    return {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | dict(extra)


class Process:
    """A command in a session of its own, with its output appended to `log`. It ends with the `with` block."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] = {}, cwd: Path = ROOT) -> None:
        self._log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment({"HOME": str(log.parent), **env}),
                cwd=cwd,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def check_running(self) -> None:
        if self._child.poll() is not None:
            raise Failure(f"{self._log.stem} exited:\n{self._log.read_text(errors='replace')[-2000:]}")

    async def listening(self, port: int) -> None:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            self.check_running()
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            await asyncio.sleep(0.005)
        raise Failure(f"{self._log.stem} did not listen within two minutes; see {self._log}")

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
                if fields and int(fields[3]) == self._child.pid:
                    tree[int(stat.parent.name)] = fields
        return tree
