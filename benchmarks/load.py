"""The callers. Every reply is checked against what the provider must have said."""

import asyncio
import io
import time
from collections.abc import Awaitable, Callable
from typing import Self

import aiohttp
import msgspec

from benchmarks.gateways import Headers, Running
from benchmarks.processes import Failure
from benchmarks.provider import USAGE, answer_pieces, read_request

# With a pause for settlement after each burst, a shortage of cores cannot fill the accounts with open holds.
_BURST_REQUESTS = 320


class Prompt:
    def __init__(self, body: bytes) -> None:
        request = read_request(body)
        self.body, self.streamed, self.answer = body, request.stream, "".join(answer_pieces(request))

    def is_answered_by(self, reply: bytes) -> bool:
        try:
            if not self.streamed:
                completion = msgspec.json.decode(reply)
                text = completion["choices"][0]["message"]["content"]
                return bool(text == self.answer and USAGE.items() <= completion["usage"].items())
            *events, last = (line[5:].strip() for line in reply.splitlines() if line.startswith(b"data:"))
            choices = [choice for event in events for choice in msgspec.json.decode(event)["choices"]]
            text = "".join(choice["delta"].get("content") or "" for choice in choices)
            return text == self.answer and last == b"[DONE]"
        except (LookupError, TypeError, ValueError):
            return False


class Client:
    def __init__(self, target: Running) -> None:
        self._target = target
        self._sent = 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            timeout=aiohttp.ClientTimeout(total=120),
            headers={"content-type": "application/json", "accept-encoding": "identity"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    async def ask(
        self, prompt: Prompt, caller: Headers | None = None, on_open: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        gateway = self._target.gateway
        self._sent += 1
        headers = caller or gateway.callers[self._sent % len(gateway.callers)]
        body = prompt.body if len(prompt.body) < 2**20 else io.BytesIO(prompt.body)
        try:
            async with self._session.post(
                f"{self._target.url}/v1/chat/completions", data=body, headers=headers
            ) as reply:
                content = await reply.content.readany()
                if on_open:
                    await on_open()
                content += await reply.content.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Failure(f"{gateway.name} did not answer: {error!r}") from error
        gateway.replies += reply.status == 200
        if reply.status != 200 or not prompt.is_answered_by(content):
            raise Failure(f"{gateway.name} gave a wrong reply, status {reply.status}: {content[-600:]!r}")

    async def keep_busy(self, prompts: list[Prompt], at_once: int, seconds: float) -> int:
        """Keep `at_once` requests running for about `seconds`, and return how many were answered."""
        deadline, sent_before = time.monotonic() + seconds, self._sent

        async def call_in_turn() -> None:
            for _ in range(_BURST_REQUESTS // at_once):
                await self.ask(prompts[self._sent % len(prompts)])
                if time.monotonic() > deadline:
                    return

        while True:
            for outcome in await asyncio.gather(*(call_in_turn() for _ in range(at_once)), return_exceptions=True):
                if outcome:
                    raise outcome
            await self._target.gateway.catch_up()
            if time.monotonic() > deadline:
                return self._sent - sent_before
