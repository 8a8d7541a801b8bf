"""Fixtures for the `inside_*` files, which `test_agents` runs in a network namespace."""

import re
import socket

import pytest

from tests.agents.bench import Bench
from tests.support.catalog import PROVIDER_KEY
from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def shipped_gateway(make_gateway, session_provider):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run these through test_agents.py"
    shipped = (ROOT / "catalog.toml").read_text()
    catalog = re.sub(r"(?m)^base_url = .*", f'base_url = "{session_provider.base_url}"', shipped)
    with make_gateway(catalog, {"OPENAI_API_KEY": PROVIDER_KEY, "ANTHROPIC_API_KEY": PROVIDER_KEY}) as gateway:
        yield gateway


@pytest.fixture
def bench(shipped_gateway, provider, new_account, tmp_path):
    return Bench(shipped_gateway, provider, new_account("100"), tmp_path)
