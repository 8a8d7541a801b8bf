"""The catalog that ships is useful as it stands."""

import re
import subprocess
import sys
from datetime import UTC, date, datetime, time
from pathlib import Path

import openai
import pytest
from genai_prices import Usage, calc_price

from farebox.catalog import load_catalog
from farebox.catalog.schema import TEXT_PROTOCOLS
from farebox.operations.catalog.check import summarise
from farebox.operations.catalog.drift import price_drift
from farebox.operations.catalog.retirements import retirement
from farebox.pricing import rates
from farebox.pricing.bill import make_bill
from farebox.wire.protocols import RESPONSES
from farebox.wire.usage import read_usage

FILE = Path(__file__).parents[2] / "catalog.toml"
WRITTEN_ON = date(2027, 1, 4)
CATALOG = load_catalog(FILE).on(WRITTEN_ON)
DIRECT = [model for model in CATALOG.models.values() if model.provider.billing == "catalog"]


def test_every_model_is_priced_bounded_dated_and_described():
    assert summarise(CATALOG)["warnings"] == []
    assert all(model.entry.price.as_of and model.entry.parameters for model in CATALOG.models.values())


def test_no_price_had_drifted_on_the_newest_date_in_the_file():
    prices = price_drift(CATALOG, max(model.entry.price.as_of for model in CATALOG.models.values()))
    assert (prices["compared"], prices["drift"]) == (len(CATALOG.models), [])


@pytest.mark.parametrize("day", [date(2027, 2, 28), *CATALOG.later_days, date(2030, 1, 1)], ids=str)
def test_it_stays_right_and_quiet_on_every_later_day(day):
    assert (price_drift(CATALOG, day)["drift"], summarise(CATALOG.on(day))["warnings"]) == ([], [])


@pytest.mark.parametrize("name", ["gpt-6.2-astra", "gpt-6.2-sol"])
@pytest.mark.parametrize(("day", "factor"), [(date(2027, 2, 28), 3), (date(2027, 3, 1), 6)])
def test_ultrafast_doubles_in_march(name, day, factor):
    price = CATALOG.on(day).models[f"openai/{name}"].price
    assert (rates.multiplier(price, ["ultrafast"]), rates.multiplier(price, ["fast"])) == (factor, 2)


def test_gpt_4o_mini_retires_on_its_day():
    statuses = [CATALOG.on(date(2027, 1, day)).models["openai/gpt-4o-mini"].entry.status for day in (13, 14)]
    assert statuses == ["deprecated", "retired"]


def test_every_closing_that_openais_sdk_announces_is_known():
    types = Path(openai.__file__).parent / "types"
    text = " ".join(" ".join(file.read_text().split()) for file in types.rglob("*model.py"))
    notices = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: ([\d-]{10})', text)
    announced = {name: day for names, day in notices for name in re.findall(r'"([^"]+)"', names)}
    assert len(announced) > 50
    assert {name: str(retirement("openai", name)) for name in announced} == announced


@pytest.mark.parametrize(
    ("name", "usage", "ours"),
    [
        (
            "gpt-transcribe",
            {"audio_seconds": 600, "input_audio_seconds": 600},
            lambda price: 600 * price.fees["second"],
        ),
        ("tts-1-hd", {"input_characters": 4_000}, lambda price: 4_000 * price.fees["character"]),
    ],
)
def test_a_price_by_the_unit_gives_the_sum_that_genai_prices_gives(name, usage, ours):
    assert ours(CATALOG.models[f"openai/{name}"].price) == calc_price(Usage(**usage), name).total_price > 0


def test_only_models_for_text_speak_the_protocols_for_text():
    kinds = {name: set(model.protocols) for name, model in CATALOG.models.items()}
    assert all(len(each) == 1 for each in kinds.values() if not each <= set(TEXT_PROTOCOLS))
    assert all(each == {"chat", "messages"} for name, each in kinds.items() if name.startswith("anthropic/"))


@pytest.mark.parametrize("input_tokens", [5_000, 300_000])
def test_rates_give_the_sum_that_genai_prices_gives(input_tokens):
    for model in (model for model in DIRECT if model.protocols[0] in TEXT_PROTOCOLS):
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
        ("embeddings", ["text-embedding-ada-002"]),
        ("messages", ["claude-sonnet-4-6"]),
    ],
    ids=["Claude Code", "Codex", "LangChain for OpenAI", "LangChain for Anthropic"],
)
def test_the_names_that_clients_send_are_served(protocol, names):
    assert all(protocol in CATALOG.models[CATALOG.aliases[name]].protocols for name in names)


def test_the_auto_route_has_a_fallback_on_every_generating_protocol():
    for protocol in ("chat", "responses", "messages"):
        assert sum(protocol in model.protocols for model in CATALOG.profiles["farebox/auto"]) >= 2


def test_loading_imports_neither_the_price_data_nor_the_editor():
    code = "import sys, farebox.catalog as c; c.load_catalog(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, FILE], text=True).split()
    assert "farebox.catalog.load" in modules
    assert not {"genai_prices", "tomlkit"} & set(modules)
