"""Reranking, speech and transcription by real servers, through a gateway. Each charge is worked out here."""

import io
import math
import wave
from decimal import Decimal

import openai
import pytest

from tests.gateway.conftest import model
from tests.support.real_model import RealReranker, RealSpeaker, RealTranscriber
from tests.support.requests import charge_of, receipt_of

pytestmark = pytest.mark.real_model

TOKEN_USD, SEARCH_USD, CHARACTER_USD, SECOND_USD = map(Decimal, ("0.00000005", "0.002", "0.000015", "0.0001"))
SENTENCE = "The driver takes your money at the café."
RANKING = {"query": "When does the bus leave?", "documents": ["Pandas eat bamboo.", "The bus leaves at noon."]}


@pytest.fixture(scope="module")
def reranker():
    with RealReranker() as server:
        yield server


@pytest.fixture(scope="module")
def session_gateway(make_gateway, reranker, tmp_path_factory):
    with RealSpeaker(tmp_path_factory.mktemp("speaker")) as speaker, RealTranscriber() as transcriber:
        servers = {"rerank": reranker, "speech": speaker, "transcriptions": transcriber}
        tables = [
            f'[providers.{name}]\nbase_url = "{server.base_url}"\nprotocols = ["{name}"]\napi_key = "env:LOCAL_KEY"'
            for name, server in servers.items()
        ]
        tables += [
            model("tokens", "rerank", f"input = {TOKEN_USD * 1_000_000}", upstream_model=f'"{reranker.model}"'),
            model("searches", "rerank", f"fees = {{ search_unit = {SEARCH_USD} }}"),
            model("piper", "speech", f"fees = {{ character = {CHARACTER_USD} }}"),
            model("whisper", "transcriptions", f"fees = {{ second = {SECOND_USD} }}"),
        ]
        with make_gateway("\n".join(tables), {"LOCAL_KEY": reranker.key}) as gateway:
            yield gateway


@pytest.fixture
def audio(gateway, account):
    with openai.OpenAI(base_url=gateway.base_url, api_key=account.key, max_retries=0) as client:
        yield client.audio


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank"])
def test_a_ranking_is_the_servers_own_and_is_charged_by_its_tokens(gateway, reranker, account, path):
    direct = reranker.call("/v1/rerank", RANKING, key=reranker.key).json
    reply = gateway.call(path, RANKING | {"model": "rerank/tokens"}, key=account.key).json
    assert reply == direct | {"model": "rerank/tokens"}
    assert [result["index"] for result in reply["results"]] == [1, 0]
    assert account.charges() == [direct["usage"]["total_tokens"] * TOKEN_USD]


# With `texts`, llama.cpp answers as Hugging Face's server does: with a bare list, and no usage.
@pytest.mark.parametrize("more", [{}, {"texts": []}])
def test_a_ranking_with_no_count_of_searches_is_charged_from_the_request(gateway, account, more):
    response = gateway.call("/v1/rerank", RANKING | more | {"model": "rerank/searches"}, key=account.key)
    assert (response.status, account.charges()) == (200, [SEARCH_USD])
    assert receipt_of(gateway, account, response)["estimated"]


def test_speech_is_charged_by_the_character_and_its_transcript_by_the_second(gateway, audio, account):
    spoken = audio.speech.with_raw_response.create(
        model="speech/piper", voice="alloy", input=SENTENCE, response_format="wav"
    )
    assert charge_of(spoken) == len(SENTENCE) * CHARACTER_USD
    with wave.open(io.BytesIO(spoken.content)) as sound:
        heard_usd = math.ceil(sound.getnframes() / sound.getframerate()) * SECOND_USD

    # Only the last of these has the length in it.
    for way, is_estimate in {"json": True, "srt": True, "verbose_json": False}.items():
        heard = audio.transcriptions.with_raw_response.create(
            model="transcriptions/whisper", file=("café.wav", spoken.content), response_format=way
        )
        assert "driver" in heard.text
        assert receipt_of(gateway, account, heard)["estimated"] == is_estimate
    assert sorted(account.charges()) == sorted([charge_of(spoken), *[heard_usd] * 3])


def test_a_file_that_the_server_cannot_play_is_an_error_and_is_not_charged(audio, account):
    with pytest.raises(openai.APIStatusError) as raised:
        audio.transcriptions.create(model="transcriptions/whisper", file=("a.wav", b"not a sound"))
    assert (raised.value.status_code, account.charges()) == (502, [])  # The server says so under a 200.
    assert "failed to read audio" in raised.value.response.text
