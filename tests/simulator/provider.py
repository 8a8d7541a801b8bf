"""A provider that answers, fails, breaks off, stalls, hides reasoning and overruns, and tells the auditor of it."""

import asyncio
import json

from farebox.providers.client import ConnectionLost

from .audit.request import COUNTED_TOKENS
from .network import REQUEST

CATALOG = """
[providers.sim]
base_url = "http://127.0.0.1:9/v1"
protocols = ["chat", "messages"]
ask_for_stream_usage = true
counts_tokens = true
stops_on_close = true
api_key = "env:SIMULATED_API_KEY"

[models."sim/small"]
provider = "sim"
upstream_model = "small"
context_window = 200_000
max_output_tokens = 8_192
price = { input = 1, output = 2, cache_read = 1, cache_write = 1 }

[models."sim/large"]
provider = "sim"
upstream_model = "large"
context_window = 200_000
max_output_tokens = 8_192
markup_percent = 12.37
price = { input = 2, output = 3, cache_read = 2, cache_write = 2 }

[profiles.both]
models = ["sim/small", "sim/large"]
"""

_BEHAVIOURS = {
    "answers": 83,
    "overruns": 2,
    "refuses": 2,
    "fails": 3,
    "unreachable": 2,
    "breaks": 3,
    "stalls": 1.2,
    "hides_reasoning": 2,
    "omits_usage": 2,
}
_TEXT = b"Twenty-three bytes here"
_USAGE = b'"usage":{"input_tokens":%d,"output_tokens":%d}'
_MESSAGE = b'"choices":[{"index":0,"%b":{"content":"' + _TEXT + b'"},"finish_reason":%b}]'
_EMPTY = b'"choices":[{"index":0,"delta":{"content":""}}]'
_FOR_EVER_SECONDS = 100_000


class Provider:
    def __init__(self, world):
        self._world = world

    async def post(self, url, headers, pieces):
        world, request = self._world, REQUEST.get()
        random = world.random
        request.process.require_alive()
        body = json.loads(b"".join(pieces))
        model = f"sim/{body['model']}"
        if url.endswith("count_tokens") and not request.is_free:
            status = random.choice((200, 200, 200, 500))
            world.auditor.reached_counter(request, model, has_counted=status == 200)
            return _Answer(world, request, status, [(0.05, b'{"input_tokens":%d}' % COUNTED_TOKENS, None)])
        world.auditor.reached_provider(request, model, body["max_tokens"])
        if request.is_free:
            return _Answer(world, request, 200, [(0.01, b'{"input_tokens":9}', None)])

        (behaviour,) = random.choices(list(_BEHAVIOURS), _BEHAVIOURS.values())
        world.counts[f"provider.{behaviour}"] += 1
        request.working_since_ms = request.process.now_ms()
        if behaviour == "unreachable":
            try:
                await asyncio.sleep(0.1)
            except asyncio.CancelledError:
                world.auditor.cut_off(request)
                raise
            request.working_since_ms = None
            raise ConnectionLost("refused")
        if behaviour in ("refuses", "fails"):
            status = 400 if behaviour == "refuses" else random.choice((429, 500))
            request.working_since_ms = None
            return _Answer(world, request, status, [(0.05, b'{"error":{"message":"no"}}', None)])

        tokens = random.randint(1, 300), random.randint(1, request.sent_ceiling // 3)
        if behaviour == "overruns" or (behaviour == "stalls" and random.random() < 0.5):
            tokens = tokens[0], request.ceiling + random.randint(1_000, 6_000)
        seconds = random.choices((0.02, 0.5, 4, 70, 850), (30, 40, 27, 2.5, 0.5))[0] * random.random()
        # What has been produced once a step is read: the model, the reported tokens if any, and the bytes of text.
        estimated, reported = (model, None, len(_TEXT)), (model, tokens, len(_TEXT))
        usage = _USAGE % tokens
        if request.is_stream:
            steps = [(seconds / 2, b"data: {%b}\n\n" % (_MESSAGE % (b"delta", b"null")), estimated)]
            if behaviour != "omits_usage":
                steps.append((seconds / 2, b'data: {"choices":[],%b}\n\n' % usage, reported))
            steps.append((0, b"data: [DONE]\n\n", None))
        else:
            message = _MESSAGE % (b"message", b'"stop"')
            body = b"{%b}" % message if behaviour == "omits_usage" else b"{%b,%b}" % (message, usage)
            steps = [(seconds, body, None), (0, b"", estimated if behaviour == "omits_usage" else reported)]
        if behaviour in ("breaks", "stalls"):
            steps[random.randrange(len(steps)) :] = [(0.1 if behaviour == "breaks" else _FOR_EVER_SECONDS, None, None)]
        if behaviour == "hides_reasoning":
            pulse = b"data: {%b}\n\n" % _EMPTY if request.is_stream else b" "
            steps[:0] = [(random.choice((0.9, 0.9, 10, 300)), pulse, None)] * 5
        return _Answer(world, request, 200, steps, is_stream=request.is_stream)


class _Answer:
    def __init__(self, world, request, status, steps, *, is_stream=False):
        self._world = world
        self._request = request
        self._steps = steps
        self._due = None  # Of the next step, so that a read which is given up loses nothing.
        self.status = status
        self.headers = {"content-type": "text/event-stream" if is_stream else "application/json"}

    async def read(self):
        request, loop = self._request, self._world.loop
        seconds, content, produced = self._steps[0] if self._steps else (0, b"", None)
        self._due = self._due or loop.time() + seconds
        if seconds:
            await asyncio.sleep(self._due - loop.time())
        request.process.require_alive()
        self._steps, self._due = self._steps[1:], None
        if produced:
            request.produced = produced
        if not content or b"[DONE]" in content:
            self._world.auditor.provider_ended(request)
        if content is None:
            raise ConnectionLost("reset")
        return content

    def close(self):
        self._world.auditor.cut_off(self._request)
