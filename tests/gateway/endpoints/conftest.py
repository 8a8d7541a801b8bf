"""Gateways in this process, on tables whose calls are counted and a clock that the test sets."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from farebox.catalog.load import parse_catalog
from farebox.gateway.app import handle
from farebox.gateway.services import Services
from farebox.operations import keys
from tests.gateway.conftest import full_catalog
from tests.support.books import open_books
from tests.support.http import Response


class CountedGateway:
    """After `call`, the books' `calls` and `items_read` are that request's."""

    def __init__(self, books, catalog):
        self._books = books
        self._services = Services(catalog, books.store, upstream=None)

    def call(self, target, body=None, *, key, method=None):
        self._books.calls.clear()
        self._books.items_read = 0
        return self._books.run(lambda store: self._send(target, body, key, method))

    def call_at_once(self, count, target, body=None, *, key):
        async def all_of_them(store):
            return await asyncio.gather(*(self._send(target, body, key, None) for _ in range(count)))

        return self._books.run(all_of_them)

    async def _send(self, target, body, key, method):
        path, _, query = target.partition("?")
        scope = {"method": method or ("GET" if body is None else "POST"), "path": path, "query_string": query.encode()}
        sent = []

        async def receive():
            return {"type": "http.request", "body": body if isinstance(body, bytes) else json.dumps(body).encode()}

        async def send(message):
            sent.append(message)

        await handle(self._services, scope | {"headers": [(b"x-api-key", key.encode())]}, receive, send)
        head, content = sent
        headers = {name.decode(): value.decode() for name, value in head["headers"]}
        return Response(head["status"], headers, content["body"])


@pytest.fixture
def books():
    with open_books() as books:
        yield books


@pytest.fixture(scope="package")
def catalog():
    return parse_catalog(full_catalog("http://127.0.0.1:9"), "catalog.toml")


@pytest.fixture
def new_gateway(books, catalog):
    books.set_clock(datetime.now(UTC).replace(second=0, microsecond=0))  # So that a test lies within one minute.
    return lambda: CountedGateway(books, catalog)


@pytest.fixture
def counted(new_gateway):
    return new_gateway()


@pytest.fixture
def new_manager(books, new_gateway):
    """`new_manager("acme", "app", models=[...])` opens the account and resource, and gives a managing key's view."""

    def make(account="acme", resource="default", **settings):
        books.open(account, resource)
        return books.run(keys.create_key, account, resource, manage=True, **settings)

    return make


@pytest.fixture
def manager(new_manager):
    return new_manager()["key"]
