"""Pictures, audio, moderation, reranking and compaction: held for, forwarded as written, and never free by accident."""

import base64
import http.client
import io
import json
import struct
import sys
import time
import wave
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from farebox.wire.demand import FIELDS_READ
from tests.gateway.conftest import model
from tests.gateway.test_large_bodies import upload
from tests.gateway.test_recordings import FOLDER
from tests.gateway.test_refusals import VALUES
from tests.support.processes import ROOT, run
from tests.support.provider import RESET, Gate, Reply, Stall, frame
from tests.support.requests import DONE, RESPONSES, charge_of, error_of, plain_hold_usd, receipt_of

GENERATE, EDIT = "/v1/images/generations", "/v1/images/edits"
TRANSCRIBE, SPEAK = "/v1/audio/transcriptions", "/v1/audio/speech"
MODERATE, RERANK, COMPACT = "/v1/moderations", "/v1/rerank", "/v1/responses/compact"
FORM = {"content-type": "multipart/form-data; boundary=edge"}
MODELS = {
    "draw": ("images", "input = 5, image_input = 8, output = 10, image_output = 30"),
    "each": ("images", "fees = { image = 0.04 }"),
    "timed": ("transcriptions", "fees = { second = 0.0001 }"),
    "hear": ("transcriptions", "input = 2, audio_input = 6, output = 10"),
    "spell": ("speech", "fees = { character = 0.000015 }"),
    "say": ("speech", "input = 1, output = 12"),
    "judge": ("moderations", "input = 0"),
    "paid-judge": ("moderations", "input = 1"),
    "search": ("rerank", "fees = { search_unit = 0.002 }"),
    "rank": ("rerank", "input = 1"),
    "small": ("responses", "input = 1, output = 2"),
}
ROUTER = '\napi_key = "env:FAKE_API_KEY"\nbilling = "reported"'


@pytest.fixture(scope="module")
def session_gateway(make_gateway, session_provider):
    protocols = json.dumps(sorted({protocol for protocol, _ in MODELS.values()}))
    tables = [f'[providers.fake]\nbase_url = "{session_provider.base_url}"\nprotocols = {protocols}']
    tables += [model(name, price=price, protocols=f'["{protocol}"]') for name, (protocol, price) in MODELS.items()]
    tables.append(tables[0].replace("providers.fake", "providers.router") + ROUTER)
    tables.append(model("each", "router", "fees = { image = 0.1 }", protocols='["images"]'))
    tables.append('[profiles.ears]\nmodels = ["fake/timed", "fake/hear"]')
    with make_gateway("\n".join(tables), {"FAREBOX_PROVIDER_SILENCE_SECONDS": 2}) as gateway:
        yield gateway


def recording(seconds):
    sound = io.BytesIO()
    with wave.open(sound, "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000 * seconds))
    return sound.getvalue()


def part(name, value):
    is_file = isinstance(value, bytes)
    head = f'Content-Disposition: form-data; name="{name}"' + ('; filename="a é.bin"\r\nContent-Type: a/b' * is_file)
    return b"--edge\r\n%b\r\n\r\n%b\r\n" % (head.encode(), value if is_file else value.encode())


def form(*pairs, **fields):
    return b"".join(part(name, value) for name, value in [*pairs, *fields.items()]) + b"--edge--\r\n"


def drawing(name="draw", **fields):
    return GENERATE, {"model": f"fake/{name}", "prompt": "A red bus!"} | fields


def hearing(name="timed", file=None, **fields):
    return TRANSCRIBE, form(file=file or recording(4), model=f"fake/{name}", **fields)


def speaking(name="spell", **fields):
    return SPEAK, {"model": f"fake/{name}", "input": "Grüße, 世界!", "voice": "alloy"} | fields


def ranking(name="search", count=3):
    return RERANK, {"model": f"fake/{name}", "query": "buses!", "documents": ["a red bus"] * count}


@pytest.fixture
def send(gateway, provider, account):
    def send(request, *replies):
        path, body = request
        provider.script(*replies)
        return gateway.call(path, body, key=account.key, headers=FORM if isinstance(body, bytes) else None)

    return send


def used(**usage):
    return {"usage": usage}


PICTURE = {"b64_json": "AAAA"}
DRAWN = used(input_tokens=110, input_tokens_details={"image_tokens": 100}, output_tokens=4_000)
DRAWING_DONE = {"type": "image_generation.completed"} | PICTURE
TEXT = {"content_type": "text/plain"}
AUDIO = {"content_type": "audio/mpeg"}

# The request, the reply, the charge in millionths of a dollar, and whether that is an estimate.
CHARGES = {
    "pictures by the token": (drawing(), Reply.json({"data": [PICTURE]} | DRAWN), 50 + 800 + 120_000, False),
    "pictures with no usage": (drawing(n=2), Reply.json({"data": [PICTURE] * 2}), 15 + 2 * 240_000, True),
    "pictures that came": (drawing("each", n=3), Reply.json({"data": [PICTURE] * 2}), 80_000, False),
    "streamed pictures": (
        drawing(n=2, stream=True),
        Reply.sse(*[frame({"type": "image_generation.completed"} | PICTURE | DRAWN)] * 2),
        2 * 120_850,
        False,
    ),
    "a preview, then a break": (
        drawing("each", stream=True),
        Reply.sse(frame({"type": "image_generation.partial_image"} | PICTURE), RESET),
        40_000,
        True,
    ),
    "an edit": (
        (EDIT, form(("image[]", b"\x89PNG"), ("image[]", b"\x89PNG"), prompt="Blue!!", model="fake/draw")),
        Reply.json({"data": [PICTURE]}),
        10 + 2 * 64_000 + 240_000,
        True,
    ),
    "a picture that is cut": (drawing("each"), Reply(before=[Stall()]), 40_000, True),
    "seconds": (hearing(), Reply.json({"text": "Hi"} | used(type="duration", seconds=5)), 500, False),
    "a verbose transcript": (hearing(), Reply.json({"text": "Hi", "duration": 4.2}), 500, False),
    "seconds of plain text": (hearing(response_format="text"), Reply(b"Hi", **TEXT), 400, True),
    "a transcript that looks like an error": (hearing(), Reply(b'{"error": "data:"}', **TEXT), 400, True),
    "silence": (hearing(), Reply(b"", **TEXT), 400, True),
    "a file with no header": (hearing(file=b"\x1aE\xdf\xa3" * 20_000), Reply(b"Hi", **TEXT), 1_000, True),
    "a header that lies": (hearing(file=recording(1)), Reply(b"x" * 1_200, **TEXT), 3_000, True),
    "heard tokens": (
        hearing("hear"),
        Reply.json({"text": "Hi"} | used(input_tokens=45, input_token_details={"text_tokens": 5}, output_tokens=3)),
        10 + 240 + 30,
        False,
    ),
    "seconds, on a model priced by the token": (hearing("hear"), Reply.json(used(seconds=2)), 2 * 12 * 6, True),
    "tokens, on a model priced by the second": (hearing(), Reply.json(used(input_tokens=40)), 400, True),
    "characters": (speaking(), Reply(b"ID3", **AUDIO), 10 * 15, False),
    "spoken tokens with no usage": (speaking("say"), Reply(b"ID3", **AUDIO), 4 + 24 * 12, True),
    "slow speech": (speaking("say", speed=0.5), Reply(b"ID3", **AUDIO), 4 + 48 * 12, True),
    "spoken tokens": (
        speaking("say", stream_format="sse"),
        Reply.sse(frame({"type": "speech.audio.done"} | used(input_tokens=7, output_tokens=100)), DONE),
        7 + 1_200,
        False,
    ),
    "free moderation": ((MODERATE, {"model": "fake/judge", "input": "Hi"}), Reply.json({"results": [{}]}), 0, False),
    "paid moderation": ((MODERATE, {"model": "fake/paid-judge", "input": "x" * 398}), Reply.json({}), 100, True),
    "search units": (ranking(count=150), Reply.json({"meta": {"billed_units": {"search_units": 2}}}), 4_000, False),
    "search units with no usage": (ranking(count=250), Reply.json({"results": [{}]}), 6_000, True),
    "ranked tokens": (ranking("rank"), Reply.json({"data": [{}]} | used(total_tokens=30)), 30, False),
    "words beside a picture": (
        drawing(),
        Reply.json({"data": [PICTURE]} | used(output_tokens=4_100, output_tokens_details={"text_tokens": 100})),
        1_000 + 120_000,
        False,
    ),
    "xAI's cost": (
        drawing(model="router/each"),
        Reply.json({"data": [PICTURE]} | used(cost_in_usd_ticks=200_000_000)),
        20_000,
        False,
    ),
    "OpenRouter's cost of each streamed picture": (
        drawing(model="router/each", n=2, stream=True),
        Reply.sse(*[frame(DRAWING_DONE | used(cost=0.03))] * 2, DONE),
        60_000,
        False,
    ),
    "Together's pictures to draw from": (
        drawing(reference_images=["data:image/png;base64,AAAA"] * 2, width=1024, height=1024),
        Reply.json({"data": [PICTURE]}),
        15 + 2 * 64_000 + 240_000,
        True,
    ),
    "Groq's transcript": (hearing(), Reply.json({"text": "Hi", "x_groq": {"id": "req_1"}}), 400, True),
    "vLLM's length, in quotes": (hearing(), Reply.json({"text": "Hi", "duration": "6.5"}), 700, False),
    "a length, and usage without one": (hearing(), Reply.json({"duration": 6} | used(seconds=None)), 600, False),
    "Mistral's audio, only in the total": (
        hearing("hear"),
        Reply.json({"text": "Hi"} | used(prompt_tokens=4, completion_tokens=10, total_tokens=389)),
        379 * 6 + 100,
        False,
    ),
    "Mistral's streamed transcript": (
        hearing(stream="true"),
        Reply.sse(frame({"type": "transcription.done", "text": "Hi"} | used(prompt_audio_seconds=3))),
        300,
        False,
    ),
    "Mistral's pieces, then a break": (
        hearing(stream="true"),
        Reply.sse(*[frame({"type": "transcription.text.delta", "text": "x" * 40})] * 9, RESET),
        900,
        True,
    ),
    "Mistral's speech, in JSON": (speaking(), Reply.json({"audio_data": "AAAA"}), 150, False),
    "Mistral's spoken tokens": (
        speaking("say", stream=True),
        Reply.sse(frame({"type": "speech.audio.done"} | used(prompt_tokens=7, completion_tokens=100))),
        7 + 1_200,
        False,
    ),
    "Together's speech, then a break": (
        speaking(stream=True),
        Reply.sse(frame({"object": "audio.tts.chunk", "b64": "AAAA"}), RESET),
        150,
        False,
    ),
    "Cohere's tokens, by kind": (
        ranking("rank"),
        Reply.json({"results": [{}], "meta": {"billed_units": {"text_tokens": 30.0, "image_tokens": 12.0}}}),
        42,
        False,
    ),
    "OpenRouter's search units": (ranking(), Reply.json(used(search_units=1, total_tokens=30)), 2_000, False),
    "a ranking as a bare list": (ranking(), Reply.json([{"index": 0, "score": 1}]), 2_000, True),
    "a transcript as a JSON string": (hearing(), Reply(b'"Hi"'), 400, True),
    "a picture as bytes": (drawing("each"), Reply(b"\x89PNG", content_type="image/png"), 40_000, True),
    "pictures that are cut after the first": (
        drawing("each", n=3, stream=True),
        Reply.sse(frame(DRAWING_DONE), Stall()),
        120_000,
        True,
    ),
    "tokens that are cut after the first picture": (
        drawing(n=2, stream=True),
        Reply.sse(frame(DRAWING_DONE | DRAWN), Stall()),
        120_850 + 5 + 240_000,
        True,
    ),
}


@pytest.mark.parametrize("case", CHARGES)
def test_each_is_charged_under_a_hold_that_covers_it(send, gateway, account, case):
    request, reply, micros, is_estimate = CHARGES[case]
    receipt = receipt_of(gateway, account, send(request, reply))
    assert account.charges() == [Decimal(micros) / 1_000_000]
    assert (receipt["estimated"], receipt["unpriced"]) == (is_estimate, False)
    assert Decimal(receipt["hold_usd"]) >= Decimal(receipt["charge_usd"])


@pytest.mark.parametrize("request_", [drawing(), hearing(), speaking(), ranking()], ids=lambda request: request[0])
def test_a_refusal_or_an_error_is_relayed_and_not_charged(send, account, request_):
    error = {"error": {"message": "no"}}
    responses = [send(request_, Reply.json(error, status=status)) for status in (400, 200)]
    assert [(response.status, response.json) for response in responses] == [(400, error), (502, error)]
    assert account.charges() == []


def test_the_hold_grows_with_what_is_asked_for(send, gateway, provider, new_account):
    account = new_account("1000")
    provider.always(Reply.json({}))

    def hold(request):
        path, body = request
        response = gateway.call(path, body, key=account.key, headers=FORM if isinstance(body, bytes) else None)
        return Decimal(receipt_of(gateway, account, response)["hold_usd"])

    ordinary = hold(drawing(size="1024x1024"))
    for fields, times in [
        ({"n": "3"}, 3),
        ({"quality": "max"}, 4),
        ({"size": "3840x2160"}, 6),
        ({"frame_count": 16}, 16),
        ({"num_images": 3}, 3),
        ({"width": 3840, "height": 2160}, 6),
        ({"resolution": "4K"}, 6),
    ]:
        assert hold(drawing(**{"size": "1024x1024"} | fields)) > (times - Decimal("0.1")) * ordinary
    assert hold(hearing(file=b"x" * 750_000)) == Decimal("0.1010")
    # Silence compresses to nearly nothing, so here the header is the bound: ten hours at 8 kHz.
    stream_info = bytes(10) + struct.pack(">Q", 8_000 << 44 | 15 << 36 | 8_000 * 36_000) + bytes(16)
    assert hold(hearing(file=b"fLaC\x80\0\0\x22" + stream_info)) == Decimal("3.601")
    assert hold((RERANK, ranking("rank", 100)[1] | {"query": "x" * 1_000})) > Decimal("0.1")


def test_a_file_that_is_made_to_be_slow_to_read_is_not(send):
    started = time.monotonic()
    for junk in (
        b"ID3\3\0\0\0\0\0\0" + b"\xff\0" * 4_000_000,
        b"RIFF\xff\xff\xff\xffWAVE" + b"junk\0\0\0\0" * 1_000_000,
    ):
        assert send(hearing(file=junk), Reply.json(used(seconds=1))).status == 200
    assert time.monotonic() - started < 10


def test_a_form_arrives_as_written_but_for_its_model(send, provider):
    def body(name):
        return form(("timestamp_granularities[]", "word"), file=b"\r\n--edg\0\xff", model=name, prompt='é"\r\n')

    response = send((TRANSCRIBE, body("profile/ears")), Reply(status=500), Reply(b"Hi", **TEXT))
    assert [request.body for request in provider.requests] == [body("timed-1"), body("hear-1")]
    assert provider.requests[0].headers["content-type"] == 'multipart/form-data; boundary="edge"'
    assert (response.body, response.headers["x-farebox-rewrites"]) == (b"Hi", "model")


GOOD = hearing(file=b"x")[1]
FILE_NAMED = 'name="file"; filename="a é.bin"'.encode()
# The boundary as the Content-Type gives it, how the file is named, and what follows the last boundary.
DIALECTS = {
    "a browser's backslash": ("----WebKit7MA4", rb'name="file"; filename="say %22hi%22\"', b"\r\n"),
    "Go's escapes": ('"a b\'()+_,-./:=?z"', rb'name="file"; filename="say \"hi\"; a=b\\"', b"\r\n"),
    "Go's sorted parameters": ("edge; charset=utf-8", b"filename=a.wav; name=file", b""),
    ".NET": ('"0e1f-4a"', b"name=file; filename=\"=?utf-8?B?w6k=?=\"; filename*=utf-8''%C3%A9", b"\r\n\r\n"),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_clients_way_of_writing_a_form_is_taken(gateway, provider, account, dialect):
    declared, naming, ending = DIALECTS[dialect]
    boundary = declared.partition(";")[0].strip('"').encode()
    body = GOOD.replace(b"edge", boundary).replace(FILE_NAMED, naming).removesuffix(b"\r\n") + ending
    provider.script(Reply.json({"text": "Hi"}))
    headers = {"content-type": f"multipart/form-data; boundary={declared}"}
    assert gateway.call(TRANSCRIBE, body, key=account.key, headers=headers).status == 200
    assert provider.requests[0].body == body.replace(b"fake/timed", b"timed-1")


def test_a_form_can_come_by_upload(gateway, provider, account):
    path, body = hearing()
    provider.script(Reply.json({"text": "Hi"}))
    gateway.call(f"{path}?upload={upload(gateway, account.key, body)['id']}", b"", key=account.key, headers=FORM)
    assert provider.requests[0].body == body.replace(b"fake/timed", b"timed-1")
    assert account.charges() == [Decimal("0.0004")]


REFUSALS = {
    "two models": ((TRANSCRIBE, part("model", "fake/hear") + GOOD), "ambiguous_field"),
    "another casing": ((TRANSCRIBE, part("Model", "dear") + GOOD), "ambiguous_field"),
    "a model in a list": ((TRANSCRIBE, part("model[]", "dear") + GOOD), "ambiguous_field"),
    "a model as a file": ((TRANSCRIBE, part("model", b"dear") + GOOD), None),
    "a part behind bare line feeds": ((TRANSCRIBE, hearing(file=part("model", "dear").replace(b"\r", b""))[1]), None),
    "a part after the end": ((TRANSCRIBE, GOOD + GOOD), None),
    "an encoded name": ((TRANSCRIBE, GOOD.replace(b'name="file"', b"name=\"file\"; name*=utf-8''model")), None),
    "an encoded value": ((TRANSCRIBE, GOOD.replace(b"Content-Type: a/b", b"Content-Transfer-Encoding: base64")), None),
    "a form cut short": ((TRANSCRIBE, GOOD[:-8]), None),
    "no file": ((TRANSCRIBE, {"model": "fake/timed"}), "unsupported_value"),
    "audio elsewhere": (hearing(url="https://example.invalid/a.mp3"), "unsupported_value"),
    "audio elsewhere, at OpenRouter": (hearing(source_url="https://example.invalid/a.mp3"), "unsupported_value"),
    "audio elsewhere, at Together": (
        (TRANSCRIBE, form(("file", "https://example.invalid/a.mp3"), decoy=b"x", model="fake/timed")),
        "unsupported_value",
    ),
    "a file that Go reads as text": ((TRANSCRIBE, GOOD.replace(FILE_NAMED, b'name="file"; filename=""')), None),
    "a name in a file name": ((TRANSCRIBE, GOOD.replace(b".bin", b"; name=model; ")), None),
    "too much text": ((TRANSCRIBE, part("prompt", "\0" * 600_000) * 2 + GOOD), None),
    "a stored voice, at Mistral": (speaking(voice_id="9"), "unsupported_value"),
    "a form where there is none": ((SPEAK, GOOD), "invalid_json"),
    "a stored edit": ((EDIT, drawing(previous_request_id="req_9")[1]), "unsupported_value"),
    "a stored picture": ((EDIT, drawing(images=[{"file_id": "file-9"}])[1]), "unsupported_value"),
    "a stored picture in a form": (
        (EDIT, form(("images[][file_id]", "file-9"), model="fake/draw")),
        "unsupported_value",
    ),
    "storing an edit": ((EDIT, form(model="fake/draw", store="true")), "unsupported_value"),
    "a second model": (drawing(output_format="svg"), "unsupported_value"),
    "a stored voice": (speaking(voice={"id": "voice_9"}), "unsupported_value"),
    "no text to speak": (speaking(input=["a"]), "unsupported_value"),
    "no documents": (ranking(count=0), "unsupported_value"),
    "another protocol's model": (drawing("timed"), "protocol_not_supported"),
    "too many pictures": (drawing(n=1_000), "insufficient_credit"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_has_no_bound_or_could_be_read_two_ways_is_refused(send, provider, case):
    request, code = REFUSALS[case]
    response = send(request)
    assert (response.status in (400, 402), error_of(response)[1], provider.requests) == (True, code, [])


def test_audio_streams_untouched_with_its_charge_in_the_head(gateway, provider, account):
    gate, first = Gate(), b'data: {"model":"spell-1"}\n\n\xff\0'
    provider.script(Reply(first, gate, b"rest", **AUDIO))
    with gateway.open_call(*speaking(), key=account.key, timeout_seconds=10) as response:
        assert (response.read(len(first)), response.headers["content-type"]) == (first, "audio/mpeg")
        assert account.charges() == [charge_of(response)]
        gate.open()
        assert response.read() == b"rest"


def test_audio_that_breaks_does_not_look_whole(send):
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        send(speaking(), Reply(b"ID3", RESET, **AUDIO))


def test_moderation_needs_no_model(send, provider):
    assert send((MODERATE, {"input": "Hi"}), Reply.json({"results": [{}]})).status == 200
    assert provider.requests[0].json == {"input": "Hi", "model": "judge-1"}


def test_compaction_holds_the_models_maximum_and_hands_out_no_id(send, gateway, account):
    echoed = {"type": "message", "id": "msg_theirs", "role": "user", "content": "Hi"}
    body = {"model": "fake/small", "input": [echoed]}
    response = send((COMPACT, body), Reply.json({"output": [echoed]} | used(input_tokens=100, output_tokens=50)))
    assert Decimal(receipt_of(gateway, account, response)["hold_usd"]) == plain_hold_usd(body)
    assert account.charges() == [Decimal("0.0002")]
    for path in (COMPACT, RESPONSES):
        assert send((path, body | {"input": [{"id": "msg_theirs"}]})).status == 400


def test_nothing_that_a_caller_sends_gives_a_500(gateway, provider, new_account):
    key = new_account("1000").key
    provider.always(Reply.json({}))
    fields = sorted({name for protocol, names in FIELDS_READ.items() if protocol.name != "chat" for name in names})
    own = ["n", "size", "speed", "voice", "images", "mask", "input", "documents", "query", "quality", "frame_count"]
    requests = [drawing(), (EDIT, drawing()[1]), speaking("say"), ranking(), (MODERATE, {"input": "Hi"})]

    @settings(max_examples=120, suppress_health_check=list(HealthCheck))
    @given(
        st.sampled_from(requests),
        st.dictionaries(st.sampled_from(own) | st.sampled_from(fields), VALUES, max_size=2),
        st.integers(0, len(GOOD)),
        st.sampled_from([b"", b"\r\n", b"--edge", b'"', b"[", b"\xff"]),
    )
    def check(request, changes, cut, inserted):
        assert gateway.call(request[0], request[1] | changes, key=key).status < 500
        assert gateway.call(TRANSCRIBE, GOOD[:cut] + inserted + GOOD[cut + 1 :], key=key, headers=FORM).status < 500

    check()


RECORDED = {
    "openai_images_generation.json": (drawing(), 10 * 5 + 4_160 * 30),
    "openai_transcription_seconds.json": (hearing(), 400),
    "openai_transcription_tokens.sse": (hearing("hear", stream="true"), 37 * 6 + 12 * 10),
    "openai_moderation.json": ((MODERATE, {"input": "Hi"}), 0),
    "cohere_rerank.json": (ranking(), 2_000),
    "openai_responses_compact.json": ((COMPACT, {"model": "fake/small", "input": "Hi"}), 160 + 297 * 2),
}


@pytest.mark.recordings
@pytest.mark.parametrize("name", RECORDED)
def test_a_real_reply_passes_unchanged_and_is_charged_by_its_counts(send, account, name):
    (request, micros), content = RECORDED[name], (FOLDER / "endpoints" / name).read_bytes()
    response = send(request, Reply.sse(content) if name.endswith(".sse") else Reply(content))
    assert response.body == content.replace(b'"omni-moderation-latest"', b'"fake/judge"')
    assert account.charges() == [Decimal(micros) / 1_000_000]
    assert not account.events("generation.settled")[0]["estimated"]


def test_through_mangum_audio_comes_whole_or_is_a_502(provider, account, tmp_path):
    catalog = f'[providers.fake]\nbase_url = "{provider.base_url}"\nprotocols = ["speech"]\n'
    (tmp_path / "catalog.toml").write_text(catalog + model("spell", price=MODELS["spell"][1]))
    event = json.loads((ROOT / "events/gateway-chat.json").read_text())
    event["requestContext"]["http"]["path"] = event["rawPath"] = SPEAK
    event |= {"headers": {"x-api-key": account.key}, "body": json.dumps(speaking()[1])}
    code = (
        "import json, sys; from functions.gateway.buffered import handler\n"
        "print(json.dumps([handler(json.loads(sys.argv[1]), None) for _ in range(2)]))"
    )
    provider.script(Reply(b"\xffID3", **AUDIO), Reply(b"\xffID3", RESET, **AUDIO))
    printed = run(
        sys.executable, "-c", code, json.dumps(event), env={"FAREBOX_CATALOG": tmp_path / "catalog.toml"}, cwd=ROOT
    )
    whole, broken = json.loads(printed)
    assert (base64.b64decode(whole["body"]), broken["statusCode"]) == (b"\xffID3", 502)
    assert account.charges() == [Decimal("0.00015")]
