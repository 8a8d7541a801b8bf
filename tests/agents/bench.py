"""A scratch home, an account and the settings in docs/clients.md, for one agent to work with."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from decimal import Decimal
from pathlib import Path

from tests.agents.install import PROGRAMS
from tests.support.processes import ROOT
from tests.support.provider import INPUT_TOKENS, OUTPUT_TOKENS, TEXT, Reply, frame

DOCS = (ROOT / "docs/clients.md").read_text()
_CATALOG = tomllib.loads((ROOT / "catalog.toml").read_text(), parse_float=Decimal)


class Bench:
    def __init__(self, gateway, provider, account, home):
        self.gateway, self.provider, self.account, self.home = gateway, provider, account, home
        self.env = {"FAREBOX_KEY": account.key}
        self._log_start = len(gateway.log)

    def documented(self, heading, language):
        """The first such block under that heading, with this gateway's address."""
        block = re.search(rf"(?ms)^## {heading}$.*?^```{language}\n(.*?)^```", DOCS)[1]
        return block.replace("http://127.0.0.1:8787", self.gateway.url)

    def run(self, *command, status=0):
        path = os.pathsep.join(map(str, (PROGRAMS, Path(shutil.which("node")).parent, os.defpath)))
        env = self.env | {"HOME": str(self.home), "PATH": path}
        done = subprocess.run(
            command, env=env, cwd=self.home, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def refusals(self):
        lines = self.gateway.log[self._log_start :].splitlines()
        return [json.loads(line)["code"] for line in lines if '"refused"' in line]

    def turn(self, *command):
        """Check that the text comes out, nothing is refused and each request is charged. Return the models used."""
        assert self.run(*command).strip() == TEXT
        assert self.refusals() == []
        models = [request.json["model"] for request in self.provider.requests]
        assert sorted(self.account.charges()) == sorted(map(_charge_usd, models))
        return models

    def assert_hold_is_documented(self, row):
        """To within the cent or two by which paths and dates change the size of a prompt."""
        documented = Decimal(re.search(rf"(?m)^\| {re.escape(row)} \|.* \$([\d.]+) \|$", DOCS)[1])
        largest = max(Decimal(event["hold_usd"]) for event in self.account.events() if "hold_usd" in event)
        assert abs(largest - documented) < Decimal("0.02"), f"it holds ${largest}"


def stream_of(events):
    return Reply.sse(*(frame(event, event["type"]) for event in events))


def _charge_usd(upstream_model):
    price = _CATALOG["models"][_CATALOG["aliases"][upstream_model]]["price"]
    return Decimal(INPUT_TOKENS * price["input"] + OUTPUT_TOKENS * price["output"]) / 10**6
