"""GET /openapi.json. Request bodies are left open, because they travel as written."""

import msgspec

from farebox.gateway.endpoints.funds import DIMENSIONS
from farebox.gateway.endpoints.keys import NewKey
from farebox.gateway.endpoints.queries import MAX_PAGE_SIZE
from farebox.gateway.http.exchange import Exchange
from farebox.gateway.refusals import STATUSES
from farebox.gateway.services import Services
from farebox.ledger.views import Json
from farebox.wire.body import MAX_BODY_BYTES
from farebox.wire.protocols import PROTOCOLS, Protocol

_STRING = {"type": "string"}
_OPEN = {"type": "object", "additionalProperties": True}
_REFUSAL = {
    "description": "A refusal of ours, in this envelope, or the provider's, untouched",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Refusal"}}},
}


def _object(**properties: Json) -> Json:
    return _OPEN | {"properties": properties}


def _query(name: str, description: str) -> Json:
    return {"name": name, "in": "query", "description": description, "schema": _STRING}


_BY_ID = {"name": "id", "in": "path", "required": True, "schema": _STRING}
_PAGING = (
    _query("limit", "The most to list") | {"schema": {"type": "integer", "minimum": 1, "maximum": MAX_PAGE_SIZE}},
    _query("cursor", "The `next_cursor` of the page before"),
)
_SPAN = (
    _query("since", "The first UTC day"),
    _query("until", "The last UTC day"),
    _query("resource", "For a managing key, only this resource"),
)


def _read(summary: str, schema: Json, *parameters: Json) -> Json:
    success = {"description": summary, "content": {"application/json": {"schema": schema}}}
    return {
        "get": {"summary": summary, "parameters": list(parameters), "responses": {"200": success, "default": _REFUSAL}}
    }


def _generation(protocol: Protocol, brand: str) -> Json:
    content: Json = {"application/json": {"schema": _OPEN}}
    if protocol.ceiling_fields:
        content["text/event-stream"] = {"schema": _STRING}
    names = ("generation-id", "charge-usd", "rewrites") if protocol.billed else ("rewrites",)
    headers = {f"x-{brand}-{name}": {"schema": _STRING} for name in names}
    body = {"schema": _object(model=_STRING) | {"required": ["model"]}}
    forms = {"multipart/form-data": body} if protocol.takes_forms else {}
    operation = {
        "summary": f"Forwarded in the {protocol.name} protocol, {'held and charged' if protocol.billed else 'free'}",
        "parameters": [
            _query("upload", "An id from POST /v1/uploads, in place of a body"),
            _query(f"x-{brand}-tags", "Up to five labels, such as user=u123,feature=search") | {"in": "header"},
        ],
        "requestBody": {"content": {"application/json": body} | forms},
        "responses": {
            "200": {"description": "The provider's reply", "headers": headers, "content": content},
            "default": _REFUSAL,
        },
    }
    return {"post": operation}


def _page(entry: Json) -> Json:
    cursor = {"type": ["string", "null"]}
    return _object(data={"type": "array", "items": entry}, has_more={"type": "boolean"}, next_cursor=cursor)


def _key_paths(new_key: Json) -> Json:
    key = _object(id=_STRING, resource=_STRING, status={"enum": ["active", "expired", "revoked"]})
    issue = _read("Issue a key, with a managing key", key | _object(**key["properties"], key=_STRING))["get"]
    issue["responses"]["201"] = issue["responses"].pop("200")
    expired = _query("expired", "Also list the keys that have expired") | {"schema": {"type": "boolean"}}
    return {
        "/v1/keys": _read("The account's keys, for a managing key", _page(key), *_PAGING, expired)
        | {"post": issue | {"requestBody": {"content": {"application/json": {"schema": new_key}}}}},
        "/v1/keys/{id}": {"delete": _read("Revoke a key, with a managing key", key, _BY_ID)["get"]},
    }


def document(brand: str) -> Json:
    (new_key,), schemas = msgspec.json.schema_components([NewKey], ref_template="#/components/schemas/{name}")
    model = _object(id=_STRING, protocols={"type": "array", "items": _STRING}, pricing=_OPEN)
    funds = _object(balance_usd=_STRING, held_usd=_STRING, available_usd=_STRING, limits={"type": "array"})
    receipt = _object(id=_STRING, status=_STRING, model=_STRING, hold_usd=_STRING, charge_usd=_STRING, tags=_OPEN)
    stopping = _object(id=_STRING, status={"enum": ["stopping", "running", "ended"]})
    error = _object(message=_STRING, type=_STRING, param={"type": ["string", "null"]}, code={"enum": list(STATUSES)})
    upload = _read("Where to PUT a large body", _object(id=_STRING, url=_STRING, headers=_OPEN, expires_at=_STRING))
    size = _object(bytes={"type": "integer", "minimum": 1, "maximum": MAX_BODY_BYTES}) | {"required": ["bytes"]}
    paths = {f"/v1{protocol.path}": _generation(protocol, brand.lower()) for protocol in PROTOCOLS} | {
        "/v1/models": _read("What this key can call", _object(data={"type": "array", "items": model})),
        "/v1/models/{id}": _read("One model, with its parameters and rewrites", model, _BY_ID),
        "/v1/credits": _read("This key's funds and limits", funds),
        "/v1/usage": _read(
            "Usage of this key's resource, or for a managing key of them all",
            _object(rows={"type": "array", "items": _OPEN}, total=_OPEN),
            _query("by", f"One or more of {', '.join(DIMENSIONS)} and tag:NAME, with commas between"),
            *_SPAN,
        ),
        "/v1/uploads": {"post": upload["get"] | {"requestBody": {"content": {"application/json": {"schema": size}}}}},
        "/v1/generations": _read("Receipts, newest first", _page(receipt), *_PAGING, *_SPAN),
        "/v1/generations/{id}": _read("A receipt", receipt, _BY_ID),
        "/v1/generations/{id}/cancel": {"post": _read("Stop a running stream", stopping, _BY_ID)["get"]},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": brand, "version": "1"},
        "security": [{"bearer": []}, {"apiKey": []}],
        "paths": paths | _key_paths(new_key),
        "components": {
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
            "schemas": schemas | {"Refusal": _object(type={"const": "error"}, request_id=_STRING, error=error)},
        },
    }


async def show_openapi(services: Services, exchange: Exchange) -> None:
    await exchange.respond_json(document(services.catalog.brand))
