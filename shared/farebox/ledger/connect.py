"""DynamoDB over HTTP: botocore's credentials and signer on our own connections, at a tenth of the CPU of boto3."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec
from botocore.credentials import EnvProvider
from botocore.exceptions import BotoCoreError

from farebox.dynamo.protocol import Busy, Item, OutcomeUnknown, error_of
from farebox.dynamo.signing import Signer
from farebox.errors import Invalid
from farebox.ledger.store import Store
from farebox.net.connection import ConnectionBroke
from farebox.net.pool import Pool, Waits
from farebox.net.route import NotConnected

if TYPE_CHECKING:
    from botocore.session import Session

_CONNECTIONS = 32
_QUEUE_SECONDS = 10
_WAITS = Waits(connect_seconds=2, silence_seconds=5, idle_seconds=15)


class HttpDynamo:
    def __init__(self, environment: Mapping[str, str]) -> None:
        session = cache(_new_session)  # Slow to load, and not needed where the environment says everything.
        try:
            region = environment.get("AWS_REGION") or session().get_config_variable("region")
            credentials = (EnvProvider(environment).load() or session().get_credentials()) if region else None
        except BotoCoreError as error:
            raise Invalid(f"AWS settings: {error}") from None
        if credentials is None:
            raise Invalid("AWS needs a region and credentials: set AWS_DEFAULT_REGION, and AWS_PROFILE or access keys")
        endpoint = (
            environment.get("AWS_ENDPOINT_URL_DYNAMODB")
            or environment.get("AWS_ENDPOINT_URL")
            or _default_endpoint(session(), region)
        )
        url = urlsplit(endpoint)
        self._path = (url.path or "/").encode()
        self._pool = Pool(f"{url.scheme}://{url.netloc}", _WAITS)
        self._turns = asyncio.Semaphore(_CONNECTIONS)
        self._signer = Signer(credentials, region, endpoint)

    async def call(self, operation: str, request: Item) -> Item:
        await self._take_turn()
        try:
            status, content = await self._post(operation, msgspec.json.encode(request))
        except (NotConnected, BotoCoreError) as error:
            raise Busy(f"cannot reach DynamoDB: {error}") from None
        except (ConnectionBroke, TimeoutError) as error:
            raise OutcomeUnknown(f"no reply from DynamoDB: {str(error) or 'it was silent'}") from None
        finally:
            self._turns.release()
        try:
            reply: Item = msgspec.json.decode(content, type=dict)
        except msgspec.DecodeError:
            raise OutcomeUnknown(f"an unreadable reply from DynamoDB, with status {status}") from None
        if status != 200:
            raise error_of(status, reply)
        return reply

    async def aclose(self) -> None:
        await self._pool.close()

    async def _take_turn(self) -> None:
        if not self._turns.locked():  # The usual case, which needs no timer.
            await self._turns.acquire()
            return
        try:
            async with asyncio.timeout(_QUEUE_SECONDS):
                await self._turns.acquire()
        except TimeoutError:
            raise Busy("cannot reach DynamoDB: too many calls are waiting") from None

    async def _post(self, operation: str, body: bytes) -> tuple[int, bytes]:
        headers = [(name.encode(), value.encode()) for name, value in self._signer.headers(operation, body).items()]
        response = await self._pool.send(b"POST", self._path, headers, (body,))
        try:
            chunks = []
            while chunk := await response.read():
                chunks.append(chunk)
            return response.status, b"".join(chunks)
        finally:
            response.close()


def _new_session() -> "Session":
    import botocore.session

    return botocore.session.get_session()


def _default_endpoint(session: "Session", region: str) -> str:
    if session.get_config_variable("profile") or session.full_config["profiles"]:
        return str(session.create_client("dynamodb", region).meta.endpoint_url)  # A profile may name its own.
    return f"https://dynamodb.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


@asynccontextmanager
async def open_store() -> AsyncIterator[Store]:
    """The tables that the environment names."""
    ledger, state = os.environ.get("FAREBOX_LEDGER_TABLE"), os.environ.get("FAREBOX_STATE_TABLE")
    if not (ledger and state):
        raise Invalid("set FAREBOX_LEDGER_TABLE and FAREBOX_STATE_TABLE to the names of the two tables")
    async with aclosing(HttpDynamo(os.environ)) as dynamo:
        yield Store(dynamo, ledger, state)
