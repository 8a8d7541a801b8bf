"""`farebox dev`: the whole system in one process, so that nothing can outlive it."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from farebox.console.server import serving
from farebox.console.visit import Place
from farebox.gateway.host import Host
from farebox.gateway.http.server import Server
from farebox.listening import LOOPBACK, listen
from farebox.local import demo, demo_account, samples
from farebox.local.admin import serving_admin
from farebox.local.catalog import DevCatalog
from farebox.local.cloud import Cloud
from farebox.local.environment import leave_real_aws
from farebox.local.logs import logging_to, with_request_lines
from farebox.local.loopback import LoopbackServer
from farebox.local.pump import Pump
from farebox.local.state import StateFolder
from farebox.packaged import packaged_file
from farebox.workers import handlers


def run(
    port: int,
    catalog: Path | None,
    state: Path,
    as_json: bool,
    cors_origins: Sequence[str] = (),
    grace_seconds: float = 15,
) -> None:
    """Serve until SIGTERM or Ctrl-C."""
    host = Host.from_environment(cors_origins, allows_loopback_origins=True).with_present_aws_keys()
    leave_real_aws()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    catalog = catalog or (Path("catalog.toml") if Path("catalog.toml").exists() else packaged_file("catalog.toml"))
    stdout = sys.stdout
    with suppress(KeyboardInterrupt), redirect_stdout(sys.stderr), ExitStack() as stack:
        provider = stack.enter_context(closing(LoopbackServer(demo.serve_demo)))
        served = DevCatalog(catalog, provider.url)
        folder = StateFolder(state)
        cloud = stack.enter_context(Cloud(state))
        listener = stack.enter_context(listen(port))
        port = listener.getsockname()[1]

        paths = {"FAREBOX_CATALOG": str(served.keep_in(folder)), "FAREBOX_LOG_FILE": str(folder.log_file)}
        env = cloud.env | demo.KEY_ENV | paths
        os.environ.update(env)
        server = Server(served, host, grace_seconds)
        stack.enter_context(logging_to(folder.log_file, is_readable=not as_json))

        if asyncio.run(samples.prepare_account(served.catalog, provider.url)):
            stack.enter_context(folder.advertising(samples.sam_environment(cloud.env, provider.url), "sam-env.json"))
        key = asyncio.run(demo_account.open_demo_account(folder))
        env |= stack.enter_context(serving_admin(folder))
        started = {"base_url": f"http://{LOOPBACK}:{port}/v1", "account": demo_account.NAME, "api_key": key, "env": env}
        stack.enter_context(folder.advertising(started))

        pump = Pump(cloud, handlers.settle, handlers.sweep)
        pump.start()
        stack.callback(pump.stop)
        if as_json:
            greeting = json.dumps(started)
        else:
            server.app = with_request_lines(server.app)
            console_link = stack.enter_context(serving(Place("local"), state / "console-port"))
            greeting = "\n".join(_start_up_lines(started, console_link, catalog, state))
        server.run(listener, on_ready=lambda: print(greeting, file=stdout, flush=True))


def _start_up_lines(started: dict[str, Any], console_link: str, catalog: Path, state: Path) -> list[str]:
    facts = {
        "Base URL": started["base_url"],
        "API key": started["api_key"],
        "Account": started["account"],
        "Console": console_link,
        "Admin URL": started["env"]["FAREBOX_ADMIN_URL"],
        "Admin token": started["env"]["FAREBOX_ADMIN_TOKEN"],
        "Catalog": f"{catalog}, with {demo.CHAT_MODEL} and {demo.EMBEDDING_MODEL}",
        "State": state,
    }
    body = {"model": demo.CHAT_MODEL, "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    authorization = f"-H 'Authorization: Bearer {started['api_key']}'"
    return [
        "Farebox is running. Ctrl-C stops it.\n",
        *(f"  {name:<11} {value}" for name, value in facts.items()),
        "\nStream a reply:\n",
        f"  curl -sN {started['base_url']}/chat/completions {authorization} "
        f"-H 'Content-Type: application/json' -d '{json.dumps(body)}'",
        "\nSee what it cost:\n",
        f"  curl -s {started['base_url']}/credits {authorization}\n",
    ]
