"""How each gateway is started and called."""

import json
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import install
from benchmarks.processes import Process
from benchmarks.provider import PACES
from tests.support.processes import free_port

Headers = dict[str, str]


@dataclass
class Running:
    gateway: "Gateway"
    process: Process
    url: str


class Gateway:
    """`callers` holds the headers of each caller; the load takes them in turn."""

    callers: list[Headers]

    def __init__(self, name: str, folder: Path, provider_url: str) -> None:
        self.name, self.folder, self.provider_url = name, folder, provider_url
        self.log = folder / f"{name}.log"
        self.callers = [{"authorization": f"Bearer sk-{secrets.token_hex(16)}"}]
        self.replies = 0

    def launch(self, port: int) -> Process:
        raise NotImplementedError

    async def catch_up(self) -> None:
        """Wait for work that the gateway leaves to other processes."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Running]:
        port = free_port()
        with self.launch(port) as process:
            await process.listening(port)
            yield Running(self, process, f"http://127.0.0.1:{port}")


class Bare(Gateway):
    def launch(self, port: int) -> Process:
        return Process([sys.executable, "-m", "benchmarks.bare_proxy", port, self.provider_url], self.log)


class Portkey(Gateway):
    def launch(self, port: int) -> Process:
        self.callers[0] |= {"x-portkey-provider": "openai", "x-portkey-custom-host": self.provider_url}
        command = ["node", "build/start-server.js", f"--port={port}", "--headless"]
        return Process(command, self.log, {"NODE_ENV": "production"}, cwd=install.portkey())


class LiteLLM(Gateway):
    def launch(self, port: int) -> Process:
        upstream = {"api_base": self.provider_url, "api_key": "fake"}
        models = [
            {"model_name": f"bench/{name}", "litellm_params": {"model": f"openai/{name}", **upstream}} for name in PACES
        ]
        config = self.folder / "litellm.yaml"
        config.write_text(json.dumps({"model_list": models}))
        env = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_MODE": "PRODUCTION",
            "LITELLM_LOG": "ERROR",
            "LITELLM_MASTER_KEY": self.callers[0]["authorization"].removeprefix("Bearer "),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        command = [install.litellm(), "--config", config, "--host", "127.0.0.1", "--port", port]
        return Process(command, self.log, env, cwd=self.folder)
