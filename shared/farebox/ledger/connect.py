"""DynamoDB over HTTP: botocore's credentials and signer on aiohttp, at a fifth of the CPU of boto3's client."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
import botocore.session
import msgspec
from botocore.exceptions import BotoCoreError
from yarl import URL

from farebox.dynamo.protocol import Busy, Item, OutcomeUnknown, error_of
from farebox.dynamo.signing import Signer
from farebox.errors import Invalid
from farebox.ledger.store import Store

_CONNECTIONS = 32
_TIMEOUT = aiohttp.ClientTimeout(connect=10, sock_connect=2, sock_read=5)


class HttpDynamo:
    def __init__(self, http: aiohttp.ClientSession, environment: Mapping[str, str]) -> None:
        self._http = http
        try:
            session = botocore.session.get_session()
            region = environment.get("AWS_REGION") or session.get_config_variable("region")
            credentials = session.get_credentials() if region else None
        except BotoCoreError as error:
            raise Invalid(f"AWS settings: {error}") from None
        if credentials is None:
            raise Invalid("AWS needs a region and credentials: set AWS_DEFAULT_REGION, and AWS_PROFILE or access keys")
        endpoint = (
            environment.get("AWS_ENDPOINT_URL_DYNAMODB")
            or environment.get("AWS_ENDPOINT_URL")
            or _default_endpoint(session, region)
        )
        self._url = URL(endpoint)
        self._signer = Signer(credentials, region, endpoint)

    async def call(self, operation: str, request: Item) -> Item:
        body = msgspec.json.encode(request)
        try:
            headers = self._signer.headers(operation, body)
            response = await self._http.post(self._url, data=body, headers=headers, allow_redirects=False)
            content = await response.read()  # This gives the connection back, or closes it on a failure.
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, BotoCoreError) as error:
            raise Busy(f"cannot reach DynamoDB: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise OutcomeUnknown(f"no reply from DynamoDB: {type(error).__name__}") from None
        try:
            reply: Item = msgspec.json.decode(content, type=dict)
        except msgspec.DecodeError:
            raise OutcomeUnknown(f"an unreadable reply from DynamoDB, with status {response.status}") from None
        if response.status != 200:
            raise error_of(response.status, reply)
        return reply


def _default_endpoint(session: botocore.session.Session, region: str) -> str:
    if session.get_config_variable("profile") or session.full_config["profiles"]:
        return str(session.create_client("dynamodb", region).meta.endpoint_url)  # A profile may name its own.
    return f"https://dynamodb.{region}.amazonaws.com{'.cn' if region.startswith('cn-') else ''}"


@asynccontextmanager
async def open_store() -> AsyncIterator[Store]:
    """The tables that the environment names."""
    ledger, state = os.environ.get("FAREBOX_LEDGER_TABLE"), os.environ.get("FAREBOX_STATE_TABLE")
    if not (ledger and state):
        raise Invalid("set FAREBOX_LEDGER_TABLE and FAREBOX_STATE_TABLE to the names of the two tables")
    connector = aiohttp.TCPConnector(limit=_CONNECTIONS)
    async with aiohttp.ClientSession(
        connector=connector, timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()
    ) as http:
        yield Store(HttpDynamo(http, os.environ), ledger, state)
