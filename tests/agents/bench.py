"""A scratch home, an account and the settings in docs/clients.md, for one client to work with."""

import json
import os
import re
import subprocess
from decimal import Decimal
from string import Template

from tests.agents.install import node_modules, program_folders
from tests.agents.reasoning_model import Usage
from tests.support.processes import ROOT
from tests.support.provider import INPUT_TOKENS, OUTPUT_TOKENS, TEXT

DOCS = (ROOT / "docs/clients.md").read_text()


class Bench:
    def __init__(self, gateway, provider, account, home):
        self.gateway, self.provider, self.account, self.home = gateway, provider, account, home
        self.codex_config = home / ".codex/config.toml"
        self._log_start = len(gateway.log)
        (home / "node_modules").symlink_to(node_modules())

    def set_up(self, heading, key=None):
        """Do what the first block under that heading says, with this gateway's address."""
        language, block = re.search(rf"(?ms)^## {heading}$.*?^```(\w+)\n(.*?)^```", DOCS).groups()
        block = block.replace("http://127.0.0.1:8787", self.gateway.url)
        given = {"FAREBOX_KEY": key or self.account.key}
        exports = re.findall(r'(?m)^\$ export (\w+)="?([^"\s]+)', block)
        self.env = given | {name: Template(value).substitute(given) for name, value in exports}
        if language == "toml":
            self.codex_config.parent.mkdir(exist_ok=True)
            self.codex_config.write_text(block)

    def run(self, *command, status=0, timeout_seconds=60):
        """The command's output; after a failure, its errors too."""
        path = os.pathsep.join(map(str, (*program_folders(), os.defpath)))
        done = subprocess.run(
            command,
            env=self.env | {"HOME": str(self.home), "PATH": path},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_seconds,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr if status else done.stdout

    def refusals(self):
        lines = self.gateway.log[self._log_start :].splitlines()
        return [json.loads(line)["code"] for line in lines if '"refused"' in line]

    def turn(self, *command):
        """Check that the text comes out, nothing is refused and each request is charged. Return the models used."""
        assert self.run(*command).strip() == TEXT
        assert self.refusals() == []
        models = [request.json["model"] for request in self.provider.requests]
        bills = [Usage(model, input=INPUT_TOKENS, output=OUTPUT_TOKENS).bill_usd for model in models]
        assert sorted(self.account.charges()) == sorted(bills)
        return models

    def holds(self):
        return [Decimal(event["hold_usd"]) for event in self.account.events() if "hold_usd" in event]

    def assert_hold_is_documented(self, row):
        """To within the cent or two by which paths and dates change the size of a prompt."""
        documented = Decimal(re.search(rf"(?m)^\| {re.escape(row)} \|.* \$([\d.]+) \|$", DOCS)[1])
        largest = max(self.holds())
        assert abs(largest - documented) < Decimal("0.02"), f"it holds ${largest}"
