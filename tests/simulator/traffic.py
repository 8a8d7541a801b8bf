"""Callers: bursts and runs of requests, over several gateways, across the ends of windows."""

import asyncio
import json

from farebox.gateway.app import handle
from farebox.gateway.services import Services

from .audit.periods import PERIODS, next_window
from .audit.request import MESSAGES, Request
from .network import REQUEST
from .operators import ZONES
from .provider import Provider

_GATEWAYS = 3


class Traffic:
    def __init__(self, world, requests):
        self._world = world
        self._left = requests
        self._provider = Provider(world)
        self._gateways = [None] * _GATEWAYS

    def gateway(self):
        """A process and its services. One that has died is replaced, with an empty cache and another clock."""
        world = self._world
        place = world.random.randrange(_GATEWAYS)
        known = self._gateways[place]
        if known is None or known[0].is_dead or known[0].frozen_until > world.loop.time():
            process = world.process()
            self._gateways[place] = process, Services(world.catalog, world.store(process), self._provider)
        return self._gateways[place]

    async def run(self):
        world, random = self._world, self._world.random
        while self._left:
            await asyncio.sleep(self._gap_seconds())
            account = random.choice(world.operators.accounts)
            for _ in range(random.choice((1, 3, 6, 12))):
                self.call(random.choice(world.operators.keys[account]), random.choice((1, 1, 2, 5)))
            world.stir(account)

    def call(self, key, calls, free_share=0.04):
        """Start a caller who sends one request after another."""
        calls = min(self._left, calls)
        self._left -= calls
        self._world.spawn(self._caller(key, calls, free_share))

    def _gap_seconds(self):
        world, random = self._world, self._world.random
        if world.repairs.is_running or world.network.down_until > world.loop.time():
            return random.choice((1, 20, 400, 900)) * random.random()  # Or every request would go on a 503.
        if random.random() < 0.2:
            period, now_ms = random.choices(PERIODS, (5, 2, 1, 1, 1))[0], world.loop.now_ms()
            world.counts[f"boundary.{period}"] += 1
            zone = random.choice(ZONES) if period in PERIODS[2:] else None
            return max(0, (next_window(period, now_ms, zone) - now_ms) / 1000 - 2 * random.random())
        return random.choice((0.5, 3, 10, 40)) * random.random()

    async def _caller(self, key, calls, free_share):
        await asyncio.sleep(self._world.random.random() ** 3)
        for _ in range(calls):
            process, services = self.gateway()
            request = self._request(process, key, self._world.random.random() < free_share)
            self._world.auditor.began(request)
            await self._world.outcome(process.start(self._send(services, request, key.secret)))
            self._world.auditor.finished(request)

    def _request(self, process, key, is_free):
        random = self._world.random
        route = random.choice(("sim/small", "sim/small", "sim/large", "profile/both"))
        ceiling, is_stream = random.choice((100, 500, 2_000)), random.random() < 0.3
        body = (
            f'{{"model":"{route}","max_tokens":{ceiling},"stream":{"true" if is_stream else "false"},'
            f'"messages":{MESSAGES}}}'
        )
        kinds = is_stream and not is_free, is_free, random.random() < 0.3
        tags = {100: "", 500: f"user=u{self._left % 3}", 2_000: f"feature=long,user=u{self._left % 2}"}[ceiling]
        return Request(process, key.account, key.id, route, body.encode(), ceiling, *kinds, tags)

    async def _cancel(self, request, secret, generation_id):
        """Through any gateway."""
        REQUEST.set(None)
        await asyncio.sleep(self._world.random.choice((0.1, 3, 40)) * self._world.random.random())
        process, services = self.gateway()

        async def send(message):
            if message.get("status") == 200 and not process.is_dead:
                self._world.auditor.cancelled(request)

        scope = _scope(f"/v1/generations/{generation_id}/cancel", secret)
        await self._world.outcome(process.start(handle(services, scope, None, send)))

    async def _send(self, services, request, secret):
        world = self._world
        REQUEST.set(request)
        luck = world.random.random()
        hangs_up, stops_reading = luck < 0.02, 0.02 <= luck < 0.03

        async def receive():
            return {"type": "http.request", "body": request.body}

        async def send(message):
            if request.process.is_dead:
                return
            if message["type"] == "http.response.start":
                request.status = message["status"]
                if request.is_stream and request.status == 200 and luck > 0.7:
                    generation_id = dict(message["headers"])[b"x-farebox-generation-id"].decode()
                    world.spawn(self._cancel(request, secret, generation_id))
            elif request.status != 200 and not request.calls:
                world.auditor.refused(request, json.loads(message["body"])["error"]["code"])
            elif hangs_up:  # The server drops what is sent, and tells the app nothing.
                world.counts["caller.hung_up"] += not message.get("more_body")
            elif stops_reading and message.get("more_body"):
                world.counts["caller.stopped_reading"] += 1
                await asyncio.sleep(5_000)
            elif not message.get("more_body") or b"[DONE]" in message["body"]:
                world.auditor.answered(request)

        path = "/v1/messages" if request.is_countable else "/v1/chat/completions"
        scope = _scope("/v1/messages/count_tokens" if request.is_free else path, secret, request.tags)
        await handle(services, scope, receive, send)


def _scope(path, secret, tags=""):
    headers = [(b"authorization", b"Bearer " + secret.encode()), (b"x-farebox-tags", tags.encode())]
    return {"method": "POST", "path": path, "query_string": b"", "headers": headers}
