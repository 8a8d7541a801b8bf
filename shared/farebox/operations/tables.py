"""Reaching the tables. A face opens them, asks them the time, and hands them to operations."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeAlias

from farebox.dynamo.protocol import TableError
from farebox.errors import Invalid, NotFound
from farebox.ledger.store import Store

Tables: TypeAlias = Store


@asynccontextmanager
async def open_tables() -> AsyncIterator[Tables]:
    """Those that the environment names. If DynamoDB refuses a call for good, the error says what to check."""
    from farebox.ledger.connect import open_store  # It loads botocore, which `--help` does not need.

    async with open_store() as store:
        try:
            yield store
        except TableError as error:
            if type(error) is not TableError:  # The others are passing trouble, and say so.
                raise
            if str(error).startswith("ResourceNotFoundException"):
                advice = "check the names, the region and the profile"
                raise NotFound(f"there is no table {store.ledger} or {store.state} here: {advice}") from None
            advice = "check the endpoint, the tables' names and your permissions"
            raise Invalid(f"DynamoDB refused the call ({str(error).strip(': ')}): {advice}") from None
