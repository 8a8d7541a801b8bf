"""`farebox catalog add` and `check`, against the data of the pinned genai-prices."""

import json
import os
import pty
import subprocess
import sys
import tomllib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from typer.testing import CliRunner

from farebox.catalog import load_catalog, read_toml
from farebox.cli.catalog import app
from farebox.errors import Conflict, Invalid, NotFound
from farebox.operations.catalog.add import Choices, add_models
from farebox.operations.catalog.providers import KNOWN_PROVIDERS
from farebox.operations.catalog.toml_text import document_text
from farebox.pricing import rates

TODAY = date(2027, 1, 2)
LIMITS = ("--max-output-tokens", "1000", "--context-window", "400000")
OURS = """\
# Négocié, do not touch
[providers.openai]
base_url   = 'https://api.openai.com/v1'   # direct
protocols = ["chat"]
ask_for_stream_usage = true

[models."openai/gpt-6-luna"]
provider = "openai"
upstream_model = "gpt-6-luna"
context_window = 1000

[models."openai/gpt-6-luna".price]
input = "0.07"  # our deal
output = 0.50
audio_input = 3

[aliases]
luna = "openai/gpt-6-luna\""""


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "catalog.toml"


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def report(*arguments):
    return json.loads(run(*arguments, "--json").stdout)


def added(file, model_id, **choices):
    add_models(file, [model_id], Choices(max_output_tokens=1000, context_window=400_000, **choices), TODAY)
    return load_catalog(file).models[model_id]


def test_an_entry_has_every_listed_price(file):
    model = added(file, "openai/gpt-6-sol")
    price = model.entry.price
    assert (price.input, price.output, price.cache_read, price.cache_write) == (2, 10, Decimal("0.2"), Decimal("2.5"))
    assert (price.long_context.above_tokens, price.long_context.input, price.long_context.output) == (272_000, 4, 15)
    assert price.fees == {"web_search": Decimal("0.01"), "file_search": Decimal("0.0025")}
    assert price.multipliers == {"flex": Decimal("0.5"), "priority": 2, "fast": 2}
    assert price.as_of == TODAY
    assert (model.entry.upstream_model, model.protocols) == ("gpt-6-sol", ("chat", "responses"))


def test_audio_has_its_own_rates(file):
    entry = added(file, "openai/gpt-audio").entry
    assert (entry.price.audio_input, entry.price.audio_output) == (32, 64)
    assert entry.input_modalities == entry.output_modalities == ("text", "audio")


@pytest.mark.parametrize("model_id", ["openai/gpt-6-luna", "azure/gpt-6-luna", "openrouter/openai/gpt-6.1-sol"])
def test_the_image_tool_is_priced_at_openais_dearest_image_model(file, model_id):
    entry = added(file, model_id, ask=lambda _: "https://a.example/openai/v1").entry
    assert (entry.price.image_input, entry.price.image_output) == (8, 30)
    assert "image" not in (entry.output_modalities or ())


@pytest.mark.parametrize(
    ("model_id", "protocols"),
    [("openai/gpt-6-luna", ["chat"]), ("openai/text-embedding-3-small", []), ("openrouter/x-ai/grok-4.7", [])],
)
def test_a_model_without_the_image_tool_gets_no_image_rates(file, model_id, protocols):
    price = added(file, model_id, protocols=protocols).entry.price
    assert (price.image_input, price.image_output) == (None, None)


def test_missing_image_rates_are_drift_that_repricing_ends(file):
    file.write_text(OURS.replace('["chat"]', '["responses"]'))
    assert {"image_input", "image_output"} <= {row["key"] for row in report("check", "--prices")["prices"]["drift"]}
    run("add", "openai/gpt-6-luna", "--reprice")
    assert load_catalog(file).models["openai/gpt-6-luna"].entry.price.image_output == 30


def test_an_embedding_model_needs_no_maximum_output(file):
    (model,) = report("add", "openai/text-embedding-3-small")["models"]
    assert (model["matched"], model["price"]["input"]) == ("openai/text-embedding-3-small", "0.02")
    assert load_catalog(file).models[model["id"]].protocols == ("embeddings",)


def test_a_price_that_varies_by_the_hour_is_never_undercharged(file):
    price = added(file, "deepseek/deepseek-v4-pro").entry.price
    usage = Usage(input_tokens=10**6, output_tokens=10**6)
    hours = (datetime(2027, 1, 2, hour, tzinfo=UTC) for hour in range(24))
    costs = {calc_price(usage, "deepseek-v4-pro", genai_request_timestamp=hour).total_price for hour in hours}
    assert min(costs) < max(costs) == price.input + price.output
    assert "# the price varies by time of day" in file.read_text()


def test_several_long_context_steps_take_the_dearest_from_the_first(file):
    price = added(file, "openrouter/qwen/qwen3-coder-flash").entry.price
    for tokens in (1_000, 32_001, 128_001):
        cost = calc_price(Usage(input_tokens=tokens), "qwen/qwen3-coder-flash", provider_id="openrouter").total_price
        assert rates.token_rates(price, long=rates.is_long(price, tokens))["input"] * tokens / 10**6 >= cost


def test_a_router_is_priced_to_cover_the_makers_own_peak(file):
    routed = added(file, "openrouter/deepseek/deepseek-v4-pro")
    assert routed.provider.billing == "reported"
    assert routed.entry.price.input >= Decimal("1.32")
    assert routed.entry.price.output >= Decimal("3.96")


def test_a_storage_fee_is_added_to_the_input_rate(file):
    price = added(file, "openrouter/google/gemini-4-neon").entry.price
    assert price.cache_write > price.input


@pytest.mark.parametrize(
    ("model_id", "cause"),
    [
        ("anthropic/claude-opus-4-8-nonsense", "only resembles anthropic/claude-opus-4-8"),
        ("anthropic/claude-opus-4-8-99999999", "only resembles"),
        ("openai/gpt-6-lnua", 'did you mean "gpt-6-luna"'),
        ("opneai/gpt-6-luna", 'did you mean "openai"'),
        ("gpt-6-luna", "is not PROVIDER/MODEL"),
        ("openai/gpt-live-1", "audio_hours, which a catalog cannot say"),
        ("openrouter/google/lyria-3-pro-preview", "no input price"),
        ("azure/gpt-6-luna", "give it with --base-url"),
    ],
)
def test_one_refused_model_leaves_the_file_as_it_was(file, model_id, cause):
    file.write_text(OURS)
    with pytest.raises((Invalid, NotFound), match=cause):
        run("add", "openai/gpt-6-sol", model_id, *LIMITS)
    assert file.read_text() == OURS
    assert list(file.parent.iterdir()) == [file]


def test_a_dated_snapshot_takes_its_models_price(file):
    assert added(file, "anthropic/claude-haiku-4-5-20251001").entry.price.input == 1


def test_a_deployment_is_priced_and_later_compared_as_the_entry_named(file):
    run("add", "azure/blue", "--priced-as", "openai/gpt-6-sol", "--base-url", "https://a.example/openai/v1", *LIMITS)
    model = load_catalog(file).models["azure/blue"]
    assert (model.entry.upstream_model, model.entry.price.input, model.provider.auth_header) == ("blue", 2, "api-key")
    prices = report("check", "--prices")["prices"]
    assert (prices["compared"], prices["drift"]) == (1, [])


@pytest.mark.parametrize("name", KNOWN_PROVIDERS)
def test_every_known_provider_gets_a_valid_table(file, name):
    known = KNOWN_PROVIDERS[name]
    region = "eu-west-1" if "REGION" in known.base_url else None
    entry = "cohere/rerank-v5.0-pro" if "rerank" in known.settings["protocols"] else "openai/gpt-6-sol"
    model = added(file, f"{name}/x", priced_as=entry, region=region, ask=lambda _: known.base_url.lower())
    assert model.provider.base_url == known.base_url.replace("REGION", "eu-west-1").lower()


def test_with_no_terminal_the_error_names_the_option(file):
    with pytest.raises(Invalid, match="no terminal to ask at; give it with --max-output-tokens"):
        run("add", "openai/gpt-6-sol")
    assert not file.exists()


def test_a_terminal_is_asked_until_it_gives_a_number(file):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n128k\n128,000\n")
    command = [Path(sys.executable).with_name("farebox"), "catalog", "add", "anthropic/claude-opus-4-8-beta", "--json"]
    result = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=60, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert "only resembles anthropic/claude-opus-4-8" in result.stderr
    (model,) = json.loads(result.stdout)["models"]
    assert (model["max_output_tokens"], model["price"]["priced_as"]) == (128_000, "anthropic/claude-opus-4-8")


def test_a_resemblance_is_not_taken_by_pressing_enter(file):
    with pytest.raises(NotFound, match="nothing was written"):
        added(file, "anthropic/claude-opus-4-8-beta", ask=lambda _: "")


@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_adding_keeps_every_byte_and_price_that_was_there(file, newline, encoding):
    before = OURS.replace("\n", newline).encode(encoding)
    real = file.with_name("real.toml")
    real.write_bytes(before)
    real.chmod(0o640)
    file.symlink_to(real)
    models = report("add", "openai/gpt-6-luna", "anthropic/claude-sonnet-5", *LIMITS)["models"]
    assert [model["action"] for model in models] == ["kept", "added"]
    after = real.read_bytes()
    assert after.startswith(before)
    assert after.count(b"\n") == after.count(newline.encode())
    assert real.stat().st_mode & 0o777 == 0o640
    assert load_catalog(file).models["anthropic/claude-sonnet-5"].provider.auth_header == "x-api-key"


def test_a_dry_run_shows_the_match_and_writes_nothing(file):
    assert "genai-prices entry openai/gpt-6-sol" in run("add", "openai/gpt-6-sol", "--dry-run", *LIMITS).stdout
    assert not file.exists()


def test_an_edit_made_during_a_question_is_not_lost(file):
    def answer_after_an_edit(_):
        file.write_text(OURS)
        return "1000"

    with pytest.raises(Conflict):
        add_models(file, ["openai/gpt-6-sol"], Choices(ask=answer_after_an_edit), TODAY)
    assert file.read_text() == OURS


def test_drift_is_reported_and_nothing_changes(file):
    file.write_text(OURS)
    drift = {row["key"]: (row["catalog"], row["listed"]) for row in report("check", "--prices")["prices"]["drift"]}
    assert drift["input"] == ("0.07", "0.10")
    assert drift["long_context.above_tokens"] == (None, 272_000)
    assert not {"output", "audio_input", "multipliers.priority", "fees.web_search"} & drift.keys()
    assert "1 of 1 models differ" in run("check", "--prices").stdout
    assert file.read_text() == OURS


def test_repricing_ends_the_drift_and_keeps_the_rest(file):
    file.write_bytes(OURS.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "input: 0.07 -> 0.10" in run("add", "openai/gpt-6-luna", "--reprice").stdout
    assert report("check", "--prices")["prices"]["drift"] == []
    lines = file.read_bytes().decode().split("\r\n")
    assert set(f"\ufeff{OURS}".split("\n")) - set(lines) == {'input = "0.07"  # our deal'}
    assert "input = 0.1  # our deal" in lines


@pytest.mark.parametrize("price", ["", "price = { input = 1, output = 1 }\n", "price.input = 1\nprice.output = 1\n"])
def test_repricing_takes_any_layout(file, price):
    file.write_text(OURS[: OURS.index('[models."openai/gpt-6-luna".price]')] + price)
    run("add", "openai/gpt-6-luna", "--reprice")
    assert report("check", "--prices")["prices"]["drift"] == []


def test_repricing_finds_each_model_however_its_tables_are_spread(file):
    def entry(name):
        return f'[models."openai/{name}"]\nprovider = "openai"\nupstream_model = "{name}"\ncontext_window = 9\n'

    def price(name):
        return f'[models."openai/{name}".price]  # of {name}\ninput = 77\noutput = 77\n\n'

    first, second, kept, last = names = "gpt-6-luna", "gpt-6-sol", "gpt-5.5", "gpt-4o-mini"
    inline = '[models]\n"openai/gpt-5.4" = { provider = "openai", upstream_model = "gpt-5.4", context_window = 9 }\n'
    head = OURS[: OURS.index("[models.")]
    tables = [entry(first), price(first), entry(second), price(second), entry(kept), price(kept)]
    file.write_text(head + inline + "".join(tables) + entry(last) + '[aliases]\na = "openai/gpt-5.5"\n' + price(last))
    run("add", *(f"openai/{name}" for name in (last, first, second)), "--reprice")
    models = load_catalog(file).models
    assert [models[f"openai/{name}"].entry.price.input == 77 for name in names] == [False, False, True, False]
    assert inline in file.read_text() and entry(kept) + price(kept) in file.read_text()

    file.write_text(head + inline + entry(kept) + price(kept))
    run("add", "openai/gpt-5.4", "--reprice")
    assert load_catalog(file).models["openai/gpt-5.4"].entry.price.input > 0

    file.write_text(head + entry(first) + entry(second) + price(second) + entry(kept) + price(kept) + price(first))
    run("add", f"openai/{first}", f"openai/{second}", "--reprice")
    assert {row["model"] for row in report("check", "--prices")["prices"]["drift"]} == {f"openai/{kept}"}


def test_a_catalog_that_is_written_out_reads_back_the_same():
    document = read_toml(Path(__file__).parents[2] / "catalog.toml")
    document["aliases"] |= {"": 'a"\\\n\x7f\x00é😀', "é.\x7f": Decimal("0.000000000000000001")}
    assert tomllib.loads(document_text(document), parse_float=Decimal) == document


def test_check_warns_of_what_would_be_refused_or_mispriced(file, monkeypatch):
    other = file.with_name("other.toml")
    unpriced = '\n[models."openai/x"]\nprovider = "openai"\nupstream_model = "x"\ncontext_window = 9\n'
    other.write_text(OURS.replace('"0.07"', "1e-7\nfees = { websearch = 1 }") + unpriced)
    monkeypatch.setenv("FAREBOX_CATALOG", str(other))
    warnings = "\n".join(report("check")["warnings"])
    for warning in ("gpt-6-luna: no max_output_tokens", "openai/x: no price", "dollars per token", '"web_search"?'):
        assert warning in warnings
    assert (run("check").exit_code, run("check", "--strict").exit_code) == (0, 1)


def test_check_names_a_missing_file():
    with pytest.raises(Invalid, match=r"cannot read the catalog catalog\.toml"):
        run("check")
