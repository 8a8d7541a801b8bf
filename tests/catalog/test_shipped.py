"""The catalog that ships is useful as it stands."""

import subprocess
import sys
from datetime import UTC, datetime, time
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price

from farebox.catalog import load_catalog
from farebox.operations.catalog.check import price_drift, summarise
from farebox.pricing import rates
from farebox.pricing.bill import make_bill
from farebox.wire.protocols import RESPONSES
from farebox.wire.usage import read_usage

FILE = Path(__file__).parents[2] / "catalog.toml"
CATALOG = load_catalog(FILE)
DIRECT = [model for model in CATALOG.models.values() if model.provider.billing == "catalog"]


def test_every_model_is_priced_bounded_dated_and_described():
    assert summarise(CATALOG)["warnings"] == []
    assert all(model.entry.price.as_of and model.entry.parameters for model in CATALOG.models.values())


def test_no_price_had_drifted_on_the_newest_date_in_the_file():
    prices = price_drift(CATALOG, max(model.entry.price.as_of for model in CATALOG.models.values()))
    assert (prices["compared"], prices["drift"]) == (len(CATALOG.models), [])


@pytest.mark.parametrize("input_tokens", [5_000, 300_000])
def test_rates_give_the_sum_that_genai_prices_gives(input_tokens):
    for model in DIRECT:
        price = model.entry.price
        output_tokens = 700 if price.output else 0
        usage = Usage(input_tokens=input_tokens, cache_read_tokens=1_000, output_tokens=output_tokens)
        at = datetime.combine(price.as_of, time(), UTC)
        listed = calc_price(
            usage, model.entry.upstream_model, provider_id=model.entry.provider, genai_request_timestamp=at
        )
        rate = rates.token_rates(price, long=rates.is_long(price, input_tokens))
        ours = (input_tokens - 1_000) * rate["input"] + 1_000 * rate["cache_read"] + output_tokens * rate["output"]
        assert ours / 10**6 == listed.total_price, model.id


@pytest.mark.parametrize("image_model", ["gpt-image-2", "gpt-image-2.5-flare", "gpt-image-2.5-sunburst"])
def test_drawing_costs_no_less_than_the_image_model_lists(image_model):
    drawers = [model for model in CATALOG.models.values() if "openai/" in model.id and "responses" in model.protocols]
    drawn = {"input_tokens": 900, "output_tokens": 4_000}
    listed = calc_price(Usage(**drawn, input_image_tokens=900, output_image_tokens=4_000), image_model).total_price
    usage = read_usage(RESPONSES, {"input_tokens": 0, "output_tokens": 0}, {"image_gen": drawn}, {}, None)
    assert drawers
    for model in drawers:
        bill = make_bill(CATALOG, model, usage)
        assert not bill.unpriced, model.id
        assert listed * 10**9 <= bill.charge_nanos() == 1_272_000 * (100 + model.provider.surcharge_percent), model.id


def test_each_direct_model_answers_to_its_bare_name():
    assert all(CATALOG.aliases[model.entry.upstream_model] == model.id for model in DIRECT)


@pytest.mark.parametrize(
    ("protocol", "names"),
    [
        ("messages", ["claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-5-5", "claude-haiku-4-5-20251001"]),
        ("responses", ["gpt-6.3-astra", "gpt-6-luna", "gpt-5.6-luna", "gpt-5.6-terra", "codex-auto-review"]),
    ],
    ids=["Claude Code", "Codex"],
)
def test_the_names_that_coding_agents_send_are_served(protocol, names):
    assert all(protocol in CATALOG.models[CATALOG.aliases[name]].protocols for name in names)


def test_the_auto_route_has_a_fallback_on_every_generating_protocol():
    for protocol in ("chat", "responses", "messages"):
        assert sum(protocol in model.protocols for model in CATALOG.profiles["farebox/auto"]) >= 2


def test_loading_imports_neither_the_price_data_nor_the_editor():
    code = "import sys, farebox.catalog as c; c.load_catalog(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, FILE], text=True).split()
    assert "farebox.catalog.load" in modules
    assert not {"genai_prices", "tomlkit"} & set(modules)
