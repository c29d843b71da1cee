"""Errors as HTTP answers."""

from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from sentinel.core.store.connection import StoreError
from sentinel.model.errors import Invalid, NoAnswer, Refused, SentinelError, Transient
from sentinel.model.values import normalise

_STATUSES = ((Invalid, 400), (Refused, 403), (NoAnswer, 404), (Transient, 503), (StoreError, 503))
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class HttpError(SentinelError):
    """An error with an HTTP status that no other error class maps to."""

    def __init__(self, code: int, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint=hint)
        self.code = code


def as_json(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return as_json({"error": error.detail, "hint": None}, error.status_code, error.headers)
    if not isinstance(error, SentinelError):
        return as_json({"error": "the request was cut off", "hint": None}, 400)
    default = next((status for kind, status in _STATUSES if isinstance(error, kind)), 409)
    status = error.code if isinstance(error, HttpError) else default
    body = normalise({"error": error.message, "hint": error.hint})
    return as_json(body, status, _HEADERS.get(status))


HANDLERS = dict.fromkeys((SentinelError, HTTPException, ClientDisconnect), error_response)
