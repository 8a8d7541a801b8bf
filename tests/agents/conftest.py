"""Fixtures for the `inside_*` files, which `test_agents` runs in a network namespace."""

import re
import socket
import time

import pytest

from tests.agents.bench import Bench
from tests.support.catalog import PROVIDER_KEY
from tests.support.processes import ROOT


@pytest.fixture(scope="session")
def make_shipped_gateway(make_gateway, session_provider):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_agents.py"

    def make(markup_percent=0):
        catalog = (ROOT / "catalog.toml").read_text()
        catalog = re.sub(r"(?m)^base_url = .*", f'base_url = "{session_provider.base_url}"', catalog)
        catalog = re.sub(r"(?m)^markup_percent = 0$", f"markup_percent = {markup_percent}", catalog)
        return make_gateway(catalog, {"OPENAI_API_KEY": PROVIDER_KEY, "ANTHROPIC_API_KEY": PROVIDER_KEY})

    return make


@pytest.fixture(scope="module")
def shipped_gateway(make_shipped_gateway):
    with make_shipped_gateway() as gateway:
        yield gateway


@pytest.fixture
def bench(shipped_gateway, provider, new_account, tmp_path):
    return Bench(shipped_gateway, provider, new_account("100"), tmp_path)


@pytest.fixture
def within_one_day():
    """Daily and monthly limits reset at midnight UTC, so a test of one waits if that is near."""
    seconds_left = -time.time() % 86_400
    if seconds_left < 60:
        time.sleep(seconds_left)
