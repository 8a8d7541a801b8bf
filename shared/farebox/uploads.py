"""Bodies too large for a function URL wait in S3, each under a ticket that binds it to one key and one use."""

import asyncio
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from farebox.dynamo.expressions import Update
from farebox.dynamo.protocol import ConditionFailed, Item
from farebox.errors import Unavailable
from farebox.ledger.store import Store

if TYPE_CHECKING:
    from botocore.response import StreamingBody

ID_PREFIX = "upl_"
PUT_SECONDS = 300
USE_SECONDS = 900

_TICKET_PREFIX = "upload#"
_READ_BYTES = 1 << 20


def bucket() -> str | None:
    return os.environ.get("FAREBOX_UPLOAD_BUCKET") or None


async def issue(store: Store, key_id: str, size: int) -> Item:
    """The size, the encryption and the refusal to overwrite are all signed, so S3 enforces them."""
    upload_id = ID_PREFIX + store.new_id()
    ticket = _ticket_key(upload_id)
    expires_ms = store.now_ms() + USE_SECONDS * 1000
    await store.put_new(ticket | {"key_id": key_id, "bytes": size, "expires_ms": expires_ms, "sweep": ticket["pk"]})
    signed = _object(upload_id) | {"ContentLength": size, "ServerSideEncryption": "AES256", "IfNoneMatch": "*"}
    url = await _s3_call("generate_presigned_url", ClientMethod="put_object", Params=signed, ExpiresIn=PUT_SECONDS)
    headers = {"content-length": str(size), "x-amz-server-side-encryption": "AES256", "if-none-match": "*"}
    return {"id": upload_id, "url": url, "headers": headers, "expires_ms": expires_ms}


async def take(
    store: Store, key_id: str, upload_id: str, reserve: Callable[[int], object] = lambda size: None
) -> bytearray | None:
    """The body, which is then deleted. None unless it is this key's, whole, unused and in time.

    `reserve` is told its size first. If that raises, the upload stays unused.
    """
    if not (upload_id.isascii() and upload_id.removeprefix(ID_PREFIX).isalnum() and len(upload_id) < 64):
        return None
    ticket = await store.get(store.state, _ticket_key(upload_id))
    if not ticket or ticket["key_id"] != key_id or "claim" in ticket or ticket["expires_ms"] < store.now_ms():
        return None
    reserve(ticket["bytes"])
    stored = await _s3_call("get_object", **_object(upload_id))
    if stored is None:
        return None
    with stored["Body"]:
        if stored["ContentLength"] != ticket["bytes"]:
            await _s3_call("delete_object", **_object(upload_id))
            return None
        if not await _claim(store, upload_id):
            return None
        try:
            return await asyncio.to_thread(_read, stored["Body"])
        finally:
            await _s3_call("delete_object", **_object(upload_id))


async def sweep(store: Store, marked_keys: list[Item]) -> int:
    """Delete what was never used, or was put again after use. Only tickets lead here, so idleness costs nothing."""
    keys = [{"pk": key["pk"], "sk": key["sk"]} for key in marked_keys if key["pk"].startswith(_TICKET_PREFIX)]
    expired = [ticket for ticket in await store.get_many(store.state, keys) if ticket["expires_ms"] < store.now_ms()]
    for ticket in expired if bucket() else ():
        await _s3_call("delete_object", **_object(ticket["pk"].removeprefix(_TICKET_PREFIX)))
    await store.write_state(deletes=expired)
    return len(expired)


async def _claim(store: Store, upload_id: str) -> bool:
    update = Update(_ticket_key(upload_id))
    claim = update.value(store.new_id())  # So that a resend of this same write still succeeds.
    update.sets.append(f"claim = {claim}")
    update.conditions += "attribute_exists(key_id)", f"(attribute_not_exists(claim) OR claim = {claim})"
    try:
        await store.update(update)
    except ConditionFailed:
        return False
    return True


def _ticket_key(upload_id: str) -> Item:
    return {"pk": _TICKET_PREFIX + upload_id, "sk": "upload"}


def _object(upload_id: str) -> Item:
    return {"Bucket": bucket(), "Key": f"uploads/{upload_id}"}


def _read(body: "StreamingBody") -> bytearray:
    content = bytearray()
    try:
        for chunk in body.iter_chunks(_READ_BYTES):
            content += chunk
    except BotoCoreError as error:
        raise Unavailable(f"S3: {error}") from None
    return content


async def _s3_call(method: str, **arguments: Any) -> Any:
    try:
        return await asyncio.to_thread(lambda: getattr(_s3(), method)(**arguments))
    except ClientError as error:
        # To a role that may not list the bucket, S3 reports a missing object as forbidden.
        if method == "get_object" and error.response["Error"]["Code"] in ("NoSuchKey", "AccessDenied"):
            return None
        raise Unavailable(f"S3: {error}") from None
    except BotoCoreError as error:
        raise Unavailable(f"S3: {error}") from None


@cache
def _s3() -> Any:
    # Imported here, so that only a gateway that is sent an upload pays for an S3 client.
    import botocore.session
    from botocore.config import Config

    # The regional host name works at once for a new bucket, where the global one redirects for a day.
    style: Any = "path" if os.environ.get("AWS_ENDPOINT_URL") else "virtual"
    config = Config(signature_version="s3v4", s3={"addressing_style": style}, connect_timeout=3, read_timeout=20)
    return botocore.session.get_session().create_client("s3", os.environ.get("AWS_REGION"), config=config)
