"""`catalog add` for models that hold no conversation, and for Bedrock."""

from datetime import date
from decimal import Decimal

import pytest

from farebox.catalog import load_catalog
from farebox.catalog.load import parse_catalog
from farebox.errors import Invalid, NotFound
from farebox.operations.catalog.add import Choices, add_models
from farebox.operations.catalog.check import figures, warnings_about
from farebox.operations.catalog.drift import price_drift
from tests.support.catalog import MODEL, standard_catalog

TODAY = date(2027, 1, 2)


@pytest.fixture
def add(tmp_path):
    def add(model_id, **choices):
        add_models(tmp_path / "catalog.toml", [model_id], Choices(**choices), TODAY)
        catalog = load_catalog(tmp_path / "catalog.toml").on(TODAY)
        assert (warnings_about(catalog), price_drift(catalog, TODAY)["drift"]) == ([], [])
        return catalog.models[model_id]

    return add


@pytest.mark.parametrize(
    ("model_id", "protocol", "price"),
    [
        ("openai/gpt-image-2.6-flare", "images", "input=5 output=30 image_input=8 image_output=30"),
        ("openai/gpt-transcribe", "transcriptions", "second=0.000075"),
        ("openai/gpt-4o-transcribe", "transcriptions", "input=2.5 output=10 audio_input=6"),
        ("groq/whisper-large-v3-turbo", "transcriptions", "second=0.000011111111111112"),
        ("mistral/voxtral-mini-2602", "transcriptions", "second=0.00005"),
        ("groq/canopylabs/orpheus-v1-english", "speech", "character=0.000022"),
        ("openai/gpt-4o-mini-tts", "speech", "input=0.6 output=12 audio_output=12"),
        ("openai/omni-moderation-latest", "moderations", ""),
        ("cohere/rerank-v5.0-pro", "rerank", "input=0.05"),
        ("cohere/rerank-v4.0-pro", "rerank", "search_unit=0.0025"),
        ("voyage/rerank-2.5-lite", "rerank", "input=0.02"),
    ],
)
def test_a_model_gets_its_own_protocol_and_unit(add, model_id, protocol, price):
    model = add(model_id)
    expected = {name: Decimal(usd) for name, usd in (pair.split("=") for pair in price.split())}
    assert model.protocols == (protocol,)
    assert {keys[-1]: usd for keys, usd in figures(model.price).items() if usd} == expected


@pytest.mark.parametrize(
    ("model_id", "protocols", "cause"),
    [
        ("openai/whisper-1", ["speech"], "billed by audio_hours"),
        ("openai/whisper-1", ["chat"], "billed by audio_hours"),
        ("openai/gpt-realtime-whisper", [], "billed by audio_hours"),
        ("openai/gpt-moderation-pro", [], "only resembles"),
        ("xai/x", ["images"], "has no"),
    ],
)
def test_nothing_becomes_free_by_a_wrong_guess(add, model_id, protocols, cause):
    with pytest.raises((Invalid, NotFound), match=cause):
        add(model_id, protocols=protocols, max_output_tokens=9, context_window=9)


def test_a_chat_model_takes_none_of_these_protocols_unasked(add):
    assert add("openai/gpt-6-luna", max_output_tokens=9).protocols == ("chat", "responses")
    by_hand = standard_catalog("https://api.example/v1").replace('"embeddings"', '"images", "moderations"')
    assert parse_catalog(by_hand, "a").models[MODEL].protocols == ("chat", "responses", "messages")


def test_a_price_by_the_minute_is_questioned():
    text = standard_catalog("https://api.example/v1").replace("output = 2", "output = 2, fees = { second = 0.006 }")
    assert "dollars for one second" in warnings_about(parse_catalog(text, "a"))[0]


def test_bedrock_is_signed_for_and_claude_goes_to_its_own_address(add):
    chat = add("bedrock/global.openai.gpt-6-luna", region="eu-west-1", max_output_tokens=9).provider
    claude = add("bedrock/anthropic.claude-sonnet-5-6", max_output_tokens=9)
    assert chat.base_url == "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"
    assert claude.provider.base_url == "https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1"
    assert {(each.auth, each.region, each.api_key) for each in (chat, claude.provider)} == {("aws", "eu-west-1", None)}
    assert (claude.protocols, claude.price.input) == (("messages",), Decimal("2.2"))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('auth = "aws"', "needs a `region`"),
        ('auth = "aws"\nregion = "Virginia"', "name an AWS region"),
        ('auth = "aws"\nregion = "eu-west-1"', "in another region"),
        ('auth = "aws"\nregion = "us-east-1"\napi_key = "env:KEY"', "takes no key"),
        ('region = "us-east-1"', 'goes with auth = "aws"'),
    ],
)
def test_a_signed_provider_is_checked(lines, cause):
    text = standard_catalog("https://bedrock-mantle.us-east-1.api.aws/v1")
    with pytest.raises(Invalid, match=cause):
        parse_catalog(text.replace("[providers.fake]", f"[providers.fake]\n{lines}"), "a")
