"""A provider that answers, fails, breaks off, stalls and overruns, and tells the auditor what it handed over."""

import asyncio

from farebox.providers.client import ConnectionLost

from .network import REQUEST

CATALOG = """
[providers.sim]
base_url = "http://127.0.0.1:9/v1"
protocols = ["chat", "messages"]
ask_for_stream_usage = true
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

_BEHAVIOURS = ("answers", "overruns", "refuses", "fails", "unreachable", "breaks", "stalls", "omits_usage")
_WEIGHTS = (85, 2, 2, 3, 2, 3, 0.7, 2)
_TEXT = b"Twenty-three bytes here"
_USAGE = b'"usage":{"prompt_tokens":%d,"completion_tokens":%d}'
_MESSAGE = b'"choices":[{"index":0,"%b":{"content":"' + _TEXT + b'"},"finish_reason":%b}]'
_FOR_EVER_SECONDS = 100_000


class Provider:
    def __init__(self, world):
        self._world = world

    async def post(self, url, headers, pieces):
        world, request = self._world, REQUEST.get()
        random = world.random
        request.process.require_alive()
        model = "sim/large" if b'"large"' in b"".join(pieces) else "sim/small"
        world.auditor.reached_provider(request, model)
        if request.is_free:
            return _Answer(request, 200, "application/json", [(0.01, b'{"input_tokens":9}', None)])

        (behaviour,) = random.choices(_BEHAVIOURS, _WEIGHTS)
        world.counts[f"provider.{behaviour}"] += 1
        if behaviour == "unreachable":
            await asyncio.sleep(0.1)
            raise ConnectionLost("refused")
        if behaviour in ("refuses", "fails"):
            status = 400 if behaviour == "refuses" else random.choice((429, 500))
            return _Answer(request, status, "application/json", [(0.05, b'{"error":{"message":"no"}}', None)])

        tokens = random.randint(1, 300), random.randint(0, request.ceiling // 3)
        if behaviour == "overruns":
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
        return _Answer(request, 200, "text/event-stream" if request.is_stream else "application/json", steps)


class _Answer:
    def __init__(self, request, status, content_type, steps):
        self._request = request
        self._steps = iter(steps)
        self.status = status
        self.headers = {"content-type": content_type}

    async def read(self):
        seconds, content, produced = next(self._steps, (0, b"", None))
        if seconds:
            await asyncio.sleep(seconds)
        self._request.process.require_alive()
        if content is None:
            raise ConnectionLost("reset")
        if produced:
            self._request.produced = produced
        return content

    def close(self):
        pass
