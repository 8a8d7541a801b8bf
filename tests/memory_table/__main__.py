"""The memory table over HTTP on loopback. Prints its URL when it is listening.

POST /                  DynamoDB's JSON protocol; signatures are not checked
GET /usage              the counters, calls by access key id, and how many stream records are unhandled
DELETE /usage           the same, and reset the counters
POST /stream?limit=100  take a batch from each table's stream; they count as handled when the reader asks again
"""

import argparse
import socket
from collections import Counter
from typing import Any
from urllib.parse import parse_qs

import msgspec
import uvicorn

from . import MemoryDynamo, Refusal, Usage


class Front:
    def __init__(self, usage: Usage, streams: bool) -> None:
        self._usage = usage
        self._dynamo = MemoryDynamo(streams=streams, usage=usage)
        self._callers: Counter[str] = Counter()
        self._records_in_hand = 0

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        body, more = b"", True
        while more:
            message = await receive()
            if message["type"] == "http.disconnect":
                return
            body, more = body + message["body"], message["more_body"]
        try:
            status, reply = 200, self._answer(scope, body)
        except Refusal as refusal:
            status, reply = 400, refusal.reply
        except (ValueError, TypeError, AttributeError) as error:
            status, reply = 400, Refusal("SerializationException", repr(error)).reply
        content = msgspec.json.encode(reply)
        headers = [(b"content-type", b"application/x-amz-json-1.0"), (b"content-length", b"%d" % len(content))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": content})

    def _answer(self, scope: Any, body: bytes) -> Any:
        if scope["path"] == "/usage":
            return self._counters(reset=scope["method"] == "DELETE")
        if scope["path"] == "/stream":
            limit = int(parse_qs(scope["query_string"].decode()).get("limit", ["100"])[0])
            batches = {name: self._dynamo.take_records(name, limit) for name in self._dynamo.tables}
            self._records_in_hand = sum(map(len, batches.values()))
            return batches
        headers = dict(scope["headers"])
        self._callers[headers.get(b"authorization", b"").partition(b"Credential=")[2].partition(b"/")[0].decode()] += 1
        operation = headers.get(b"x-amz-target", b"").decode().removeprefix("DynamoDB_20120810.")
        return self._dynamo.execute(operation, msgspec.json.decode(body))

    def _counters(self, reset: bool) -> dict[str, Any]:
        unhandled = self._records_in_hand + sum(len(table.records) for table in self._dynamo.tables.values())
        counters = {**self._usage.summary(), "calls_by_caller": dict(self._callers), "unhandled_records": unhandled}
        if reset:
            self._usage.reset()
            self._callers.clear()
        return counters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--no-streams", action="store_true")
    parser.add_argument("--apart", action="append", default=[], metavar="PREFIX", help="count these partitions apart")
    options = parser.parse_args()
    front = Front(Usage(tuple(options.apart)), streams=not options.no_streams)
    listener = socket.create_server(("127.0.0.1", options.port), backlog=4096)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    config = uvicorn.Config(
        front, lifespan="off", log_level="warning", proxy_headers=False, timeout_keep_alive=3600, backlog=4096
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
