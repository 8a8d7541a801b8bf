"""Feeds the memory table's streams to the real settlement handler, and exits at the first record that it fails."""

import os
import time
from http.client import HTTPConnection

import msgspec

from farebox.workers.handlers import settle

_POLL_SECONDS = 0.02


def main() -> None:
    table = HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
    while True:
        table.request("POST", "/stream?limit=100")
        batches = [records for records in msgspec.json.decode(table.getresponse().read()).values() if records]
        for records in batches:
            if failures := (settle({"Records": records}, None) or {}).get("batchItemFailures"):
                raise SystemExit(f"Settlement failed on {failures}")
        if all(len(records) < 100 for records in batches):
            time.sleep(_POLL_SECONDS)


if __name__ == "__main__":
    main()
