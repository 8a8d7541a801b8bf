"""The client against servers that misbehave, byte by byte."""

import asyncio
import socket
import time
import zlib
from contextlib import asynccontextmanager, suppress
from functools import wraps

import pytest
import uvloop

from farebox.providers.client import ConnectionLost, open_upstream
from tests.support.processes import free_port

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
GZIP_STREAM = STREAM[:-2] + b"content-encoding: gzip\r\n\r\n"


def chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


def on_a_loop(test):
    return wraps(test)(lambda **arguments: uvloop.run(asyncio.wait_for(test(**arguments), 30)))


@asynccontextmanager
async def calling(answer, silence_seconds=10, reuses_connections=True, address="127.0.0.1", host=None):
    """Gives `post()`, and the list of the connections on which requests came. `answer(reader, writer)` replies."""
    arrivals, writers = [], []

    async def serve(reader, writer):
        writers.append(writer)
        with suppress(OSError, asyncio.IncompleteReadError):
            while await reader.readuntil(b"\r\n\r\n{}"):
                arrivals.append(writers.index(writer))
                await answer(reader, writer)
        writer.close()

    server = await asyncio.start_server(serve, address, 0)
    url = f"http://{host or address}:{server.sockets[0].getsockname()[1]}/v1"
    async with open_upstream(silence_seconds, reuses_connections=reuses_connections) as upstream:
        yield lambda *more, headers=(): upstream.post(url, list(headers), [b"{", b"}", *more]), arrivals
    server.close()
    for writer in writers:
        writer.transport.abort()
    await asyncio.sleep(0.01)


def saying(content, then_closes=False):
    async def answer(reader, writer):
        writer.write(content)
        if then_closes:
            writer.close()

    return answer


async def read_all(answer, received=None):
    received = bytearray() if received is None else received
    try:
        while content := await answer.read():
            received += content
    finally:
        answer.close()
    return received


@pytest.mark.parametrize("ending", [b"", b"not a chunk\r\n"])
@pytest.mark.parametrize("size", [5, 3_000_000])
@on_a_loop
async def test_what_came_before_a_break_is_read_however_late(size, ending):
    async with calling(saying(STREAM + chunk(b"x" * size) + ending, then_closes=True)) as (post, _):
        answer, received = await post(), bytearray()
        await asyncio.sleep(0.1)
        with pytest.raises(ConnectionLost):
            await read_all(answer, received)
        assert (len(received), answer.headers["content-TYPE"]) == (size, "text/event-stream")


@pytest.mark.parametrize("is_compressed", [False, True])
@on_a_loop
async def test_a_cancelled_read_loses_nothing_and_closing_early_hangs_up(is_compressed):
    may_speak, hung_up, gzip = asyncio.Event(), asyncio.Event(), zlib.compressobj(wbits=31)

    async def speak(reader, writer):
        writer.write(GZIP_STREAM if is_compressed else STREAM)
        await may_speak.wait()
        writer.write(chunk(gzip.compress(b"usage") + gzip.flush(zlib.Z_SYNC_FLUSH) if is_compressed else b"usage"))
        with suppress(OSError):
            await reader.read()
        hung_up.set()

    async with calling(speak) as (post, _):
        answer = await post()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(answer.read(), 0.05)
        may_speak.set()
        assert await answer.read() == b"usage"
        answer.close()
        await hung_up.wait()


@on_a_loop
async def test_cancelling_before_the_head_hangs_up():
    hung_up = asyncio.Event()

    async def listen(reader, writer):
        with suppress(OSError):
            await reader.read()
        hung_up.set()

    async with calling(listen) as (post, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(post(), 0.3)
        await hung_up.wait()


@pytest.mark.parametrize("said", [b"", b"HTTP/1.1 200 O", STREAM])
@on_a_loop
async def test_silence_is_a_timeout(said):
    async with calling(saying(said), silence_seconds=0.1) as (post, _):
        with pytest.raises(TimeoutError):
            await read_all(await post())


@pytest.mark.parametrize(
    ("said", "reuses", "connections"),
    [
        (OK, True, [0, 0]),
        (OK, False, [0, 1]),
        (b"HTTP/1.1 103 Early Hints\r\nlink: a\r\n\r\n" + OK, True, [0, 0]),
        (OK.replace(b"OK\r\n", b"OK\r\nconnection: close\r\n"), True, [0, 1]),
        (OK + OK.replace(b"ok", b"no"), True, [0, 1]),
        (STREAM + chunk(b"ok") + chunk(b""), True, [0, 1]),
    ],
    ids=["kept", "on Lambda", "after an interim reply", "told to close", "one reply too many", "resting"],
)
@on_a_loop
async def test_a_connection_is_used_again_only_when_that_is_safe(said, reuses, connections):
    async with calling(saying(said), reuses_connections=reuses) as (post, arrivals):
        assert [await read_all(await post()) for _ in range(2)] == [b"ok", b"ok"]
        assert arrivals == connections


@on_a_loop
async def test_a_streams_connection_is_used_after_its_rest_but_not_after_a_long_pause(monkeypatch):
    async with calling(saying(STREAM + chunk(b"ok") + chunk(b""))) as (post, arrivals):
        for now in (0, 1, 6):
            monkeypatch.setattr("time.time", lambda now=now: now)
            await read_all(await post())
        assert arrivals == [0, 0, 1]


@on_a_loop
async def test_a_request_that_is_lost_on_a_used_connection_is_not_sent_again():
    answers = iter([saying(OK), saying(b"", then_closes=True)])
    async with calling(lambda *line: next(answers)(*line)) as (post, arrivals):
        await read_all(await post())
        with pytest.raises(ConnectionLost) as lost:
            await post()
        assert (arrivals, lost.value.may_have_arrived) == ([0, 0], True)


@on_a_loop
async def test_no_connection_means_that_nothing_arrived():
    async with open_upstream(10, reuses_connections=True) as upstream:
        with pytest.raises(ConnectionLost) as lost:
            await upstream.post(f"http://127.0.0.1:{free_port()}/v1", [], [b"{}"])
    assert not lost.value.may_have_arrived


@on_a_loop
async def test_a_body_may_end_with_its_connection():
    async with calling(saying(b"HTTP/1.0 200 OK\r\n\r\nok", then_closes=True)) as (post, _):
        assert await read_all(await post()) == b"ok"


@pytest.mark.parametrize(
    "said",
    [OK[:-1], STREAM[:-2] + b"content-length: 2\r\n\r\nok", GZIP_STREAM + chunk(b"not gzip") + chunk(b"")],
    ids=["short", "two lengths", "not as encoded"],
)
@on_a_loop
async def test_a_damaged_body_never_passes_for_a_whole_one(said):
    async with calling(saying(said, then_closes=True)) as (post, _):
        with pytest.raises(ConnectionLost):
            await read_all(await post())


def test_a_server_may_have_an_ipv6_address():
    async def call():
        async with calling(saying(OK), address="::1", host="[::1]") as (post, _):
            return await read_all(await post())

    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    assert uvloop.run(call()) == b"ok"


def test_a_burst_shares_one_slow_look_up_and_passes_over_a_dead_address(monkeypatch):
    names, dead_port = [], free_port()

    def look_up(name, port, *options):
        names.append(name)
        time.sleep(0.3)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", each)) for each in (dead_port, port)]

    async def burst():
        async with calling(saying(OK), host="models.invalid") as (post, _):
            monkeypatch.setattr(socket, "getaddrinfo", look_up)
            return [await read_all(answer) for answer in await asyncio.gather(*(post() for _ in range(20)))]

    assert (asyncio.run(burst()), names) == ([b"ok"] * 20, ["models.invalid"])


@on_a_loop
async def test_a_refusal_before_the_end_of_a_large_body_is_heard():
    async def refuse(reader, writer):
        writer.write(OK.replace(b"200", b"413"))
        await writer.wait_closed()

    async with calling(refuse) as (post, arrivals):
        for _ in range(2):
            answer = await post(b" " * 30_000_000)
            assert (answer.status, await read_all(answer)) == (413, b"ok")
        assert arrivals == [0, 1]


@pytest.mark.parametrize(
    "said", [b"SSH-2.0\r\n", b"HTTP/1.1 200 OK\r\nx: " + b"a" * 1_000_000], ids=["other", "endless"]
)
@on_a_loop
async def test_a_head_that_is_not_http_or_never_ends_is_a_break(said):
    async with calling(saying(said)) as (post, _):
        with pytest.raises(ConnectionLost):
            await post()


@on_a_loop
async def test_a_header_cannot_smuggle_another():
    async with calling(saying(OK)) as (post, arrivals):
        with pytest.raises(ConnectionLost):
            await post(headers=[("anthropic-beta", "a\r\nx-api-key: theirs")])
        assert arrivals == []
