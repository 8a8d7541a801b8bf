"""A gateway with a model for each rule of routing and pricing, and short waits."""

import json
import re

import pytest

from tests.support.catalog import standard_catalog
from tests.support.processes import ROOT, free_port


def model(name, provider="fake", price="input = 1, output = 2", **settings):
    settings = {"upstream_model": f'"{name}-1"', "context_window": 200_000, "max_output_tokens": 8_192} | settings
    lines = [f"{key} = {value}" for key, value in settings.items() if value is not None]
    lines += [f"price = {{ {price} }}"] if price else []
    return "\n".join([f'[models."{provider}/{name}"]', f'provider = "{provider}"', *lines, ""])


def provider_table(name, url, **settings):
    settings = {"api_key": '"env:FAKE_API_KEY"', "ask_for_stream_usage": "false"} | settings
    protocols = 'protocols = ["chat", "responses", "messages", "embeddings"]'
    lines = [f"{key} = {value}" for key, value in settings.items()]
    return "\n".join([f"[providers.{name}]", f'base_url = "{url}"', protocols, *lines, ""])


RICH_PRICE = """input = 1, output = 2, cache_read = 0.1, audio_input = 10, audio_output = 20, \
fees = { file_search = 0.004 }, multipliers = { priority = 3, flex = 0.5 }, \
long_context = { above_tokens = 100_000, input = 2, output = 3 }"""

OPENED = '["multi_agent", "vector_store_ids", "openrouter:d*", "item_reference", "store"]'

ROUTES = """
[[models."fake/rich".parameters]]
name = "temperature"
type = "number"
min = 0
max = 2
default = 0.7

[profiles.auto]
models = ["fake/small", "fake/triple"]
[profiles.odd]
models = ["fake/retired", "fake/chat-only", "fake/unpriced", "keyless/m", "down/m", "fake/small"]
[aliases]
small-latest = "fake/small"
best = "profile/auto"
"""


def full_catalog(url):
    tables = [
        standard_catalog(f"{url}/v1"),
        provider_table("plain", f"{url}/plain"),
        provider_table("strict", f"{url}/strict", requires_max_tokens="true", auth_header='"x-api-key"'),
        provider_table("azure", f"{url}/azure", auth_header='"api-key"'),
        provider_table("router", f"{url}/router", billing='"reported"', markup_percent=10),
        provider_table("keyless", url, api_key='"env:NO_SUCH_KEY"'),
        provider_table("down", f"http://127.0.0.1:{free_port()}"),
        provider_table("full", f"{url}/full/v1", counts_tokens="true", stops_on_close="true"),
        provider_table("open", f"{url}/open/v1", allow=OPENED, caller_tools='["mine_*"]', default_tier='"priority"'),
        *(model("m", name) for name in ("plain", "strict", "azure", "router", "keyless", "down", "full", "open")),
        model("long", "full", max_output_tokens=128_000),
        model("deaf", ignored_ceilings='["max_completion_tokens", "max_output_tokens"]'),
        model("rich", price=RICH_PRICE),
        model("triple", price="input = 3, output = 6"),
        model("marked-up", price="input = 0.333, output = 0.777", markup_percent=17.5),
        model("retired", status='"retired"'),
        model("deprecated", status='"deprecated"'),
        model("chat-only", protocols='["chat"]'),
        model("unpriced", price=None),
        model("boundless", max_output_tokens=None),
        model("painter", price="input = 1, output = 2, image_output = 60", output_modalities='["text", "image"]'),
        model("narrow", context_window=2_000),
        ROUTES,
    ]
    return "\n".join(tables)


@pytest.fixture(scope="package")
def session_gateway(make_gateway, session_provider):
    with make_gateway(full_catalog(session_provider.url)) as gateway:
        yield gateway


@pytest.fixture(scope="package")
def hasty_gateway(make_gateway, session_provider):
    waits = {"FAREBOX_DEADLINE_SECONDS": 4, "FAREBOX_PROVIDER_SILENCE_SECONDS": 1, "FAREBOX_HEARTBEAT_SECONDS": 0.2}
    with make_gateway(full_catalog(session_provider.url), waits) as gateway:
        yield gateway


def shipped_catalog(url):
    """The catalog that ships, with each provider pointed at the fake."""
    text = (ROOT / "catalog.toml").read_text()
    return re.sub(r'(?m)^base_url = ".*"$', f'base_url = "{url}/v1"\napi_key = "env:FAKE_API_KEY"', text)


@pytest.fixture(scope="package")
def shipped_gateway(make_gateway, session_provider):
    with make_gateway(shipped_catalog(session_provider.url), {"FAREBOX_PROVIDER_SILENCE_SECONDS": 1}) as gateway:
        yield gateway


def logged(gateway, response):
    """The gateway's one log line for this response."""
    (line,) = [line for line in gateway.log.splitlines() if response.headers["request-id"] in line]
    return json.loads(line)
