"""Every failure, in one shape."""

import json
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from farebox.errors import Conflict, Invalid, NotFound, StorageError, Unavailable
from farebox.telemetry import log

_CODES = {
    400: "invalid_request",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    500: "internal_error",
    503: "unavailable",
}
_STATUSES = {Invalid: 400, NotFound: 404, Conflict: 409, Unavailable: 503, StorageError: 503}
_LONGEST_MESSAGE = 1_000


def error_response(status: int, message: str, field: str | None = None) -> Response:
    error = {"code": _CODES[status], "message": message[:_LONGEST_MESSAGE], "field": field and field[:_LONGEST_MESSAGE]}
    headers: Mapping[str, str] = {"retry-after": "1"} if status == 503 else {}
    return Response(json.dumps({"error": error}), status, headers, "application/json")


def answer_errors(app: FastAPI) -> None:
    for kind in (*_STATUSES, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        return _first_mistake(error)
    if isinstance(error, HTTPException):
        return error_response(error.status_code, f"{error.detail}: see GET /openapi.json")
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
    if status == 500:  # Mangum logs the traceback.
        return error_response(status, "the admin function's log has the cause")
    if status == 503:
        log.error("the ledger is unavailable", extra={"cause": str(error)})
    return error_response(status, str(error))


def _first_mistake(error: RequestValidationError) -> Response:
    """Never the value itself, which may be a secret."""
    mistake = error.errors()[0]
    field = ".".join(map(str, mistake["loc"][1:]))
    if mistake["type"] == "json_invalid" or not field:
        return error_response(400, "the body must be a JSON object, sent with Content-Type: application/json")
    cause = "there is no such field" if mistake["type"] == "extra_forbidden" else mistake["msg"]
    return error_response(400, f"{field}: {cause.removeprefix('Value error, ')}", field)
