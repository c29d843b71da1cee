"""Calls a secret back end's JSON API. No error quotes the request or the answer."""

from typing import Any
from urllib.parse import urlsplit

from sentinel.core.http import HttpClient, RequestFailed
from sentinel.model.errors import Invalid, Transient


def call_api(
    method: str, url: str, *, timeout: float, ca_file: str | None, **options: Any
) -> tuple[int, Any]:
    """Return the status and the JSON answer, which is None if there is none."""
    host = urlsplit(url).netloc.rpartition("@")[2]
    try:
        with HttpClient(url, timeout=timeout, verify=ca_file or True) as client:
            reply = client.request(method, url, within=timeout, **options)
    except RequestFailed as error:
        if error.failure == "tls":
            hint = "name its authority with ca_file"
            raise Invalid(f"TLS with {host} failed", hint=hint) from None
        if error.failure == "bad request":
            raise Invalid(f"cannot ask {host} ({error.message})") from None
        raise Transient(f"{host} does not answer") from None
    if reply.status in (408, 412, 429) or reply.status >= 500:
        raise Transient(f"{host} is not available (HTTP {reply.status})")
    return reply.status, reply.json()
