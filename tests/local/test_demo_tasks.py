"""The official SDK on each further endpoint, through `farebox dev` and its demo provider."""

import base64
import io
import wave
from decimal import Decimal

import openai
import pytest

from tests.support.processes import Dev


@pytest.fixture(scope="module")
def dev(tmp_path_factory):
    with Dev(tmp_path_factory.mktemp("dev")) as dev:
        yield dev


@pytest.fixture
def client(dev):
    with openai.OpenAI(base_url=dev.base_url, api_key=dev.key, max_retries=0) as client:
        yield client


def charge(response):
    return Decimal(response.headers["x-farebox-charge-usd"])


def test_pictures_are_drawn_edited_and_streamed(client):
    response = client.images.with_raw_response.generate(model="demo/image", prompt="A red bus", n=2)
    pictures = [base64.b64decode(picture.b64_json) for picture in response.parse().data]
    assert ([picture[:4] for picture in pictures], charge(response)) == ([b"\x89PNG"] * 2, Decimal("0.000403"))
    files = [('a "b".png', picture, "image/png") for picture in pictures]
    assert len(client.images.edit(model="demo/image", prompt="Blue", image=files, mask=files[0]).data) == 1
    for stream in (
        client.images.generate(model="demo/image", prompt="A bus", stream=True),
        client.images.edit(model="demo/image", prompt="Blue", image=files[0], stream=True),
    ):
        assert [event.usage.output_tokens for event in stream] == [100]


def test_speech_is_made_and_then_transcribed(client):
    with client.audio.speech.with_streaming_response.create(model="demo/speech", voice="ash", input="x" * 30) as speech:
        sound = b"".join(speech.iter_bytes())
    with wave.open(io.BytesIO(sound)) as file:
        assert (file.getnframes() / file.getframerate(), charge(speech)) == (3, Decimal("0.0003"))
    asked = {"model": "demo/transcribe", "file": ("a.wav", sound)}
    for response_format in ("json", "text"):
        response = client.audio.transcriptions.with_raw_response.create(**asked, response_format=response_format)
        assert ("demo model" in response.text, charge(response)) == (True, Decimal("0.0003"))
    events = list(client.audio.transcriptions.create(**asked, stream=True))
    assert events[0].delta == events[-1].text


def test_moderation_and_compaction(client):
    assert [result.flagged for result in client.moderations.create(input=["a", "b"]).results] == [False, False]
    compacted = client.responses.compact(model="demo/chat", input="A long talk")
    assert client.responses.create(model="demo/chat", input=[compacted.output[0].to_dict()]).output_text


def test_reranking(dev):
    body = {"model": "demo/rerank", "query": "red bus", "documents": ["a tram", "a red bus", "a bus"], "top_n": 2}
    response = dev.call("/v1/rerank", body, key=dev.key)
    assert ([result["index"] for result in response.json["results"]], charge(response)) == ([1, 2], Decimal("0.002"))
