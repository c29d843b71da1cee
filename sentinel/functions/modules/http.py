"""HTTP requests from this host."""

import re
from typing import Annotated, Any, Literal

from sentinel.host.system import web
from sentinel.model.errors import Refused
from sentinel.model.kinds import AbsolutePath, Duration, Kind, Size, coerce
from sentinel.model.provenance import pieces_of
from sentinel.model.values import Data, normalise, parse_json, to_bytes, to_json, to_text
from sentinel.plugin.context import Context
from sentinel.plugin.functions import Exited, function

Method = Literal["get", "head", "post", "put", "patch", "delete", "options"]


def _parse_url(value: Any) -> str:
    url: str = coerce(value, str)
    before = ""
    for text, source in pieces_of(url):
        if source != "operator":
            if not re.match(r"https?://[^/?]+[/?]", before):
                hint = "write it out, up to the /"
                raise Refused("an event may not choose the server", hint=hint)
            if not re.fullmatch(r"[\w.~:@-]*", text):
                raise Refused("the event's text would reshape the URL", hint="pass it in params")
        before += text
    return url


WebUrl = Annotated[str, Kind("URL", _parse_url, "path")]


@function("changes", example="http.query https://example.com/health status=true")
def query(
    ctx: Context,
    url: WebUrl,
    method: Method = "get",
    *,
    params: dict[str, Any] | None = None,
    data: Any = None,
    header_dict: dict[str, str] | None = None,
    username: str | None = None,
    password: str | None = None,
    status: bool = False,
    headers: bool = False,
    text: bool = False,
    decode: bool = False,
    decode_type: Literal["auto", "json"] = "auto",
    verify_ssl: Annotated[bool, Kind("true or false", use="fixed")] = True,
    ca_bundle: AbsolutePath | None = None,
    timeout: Duration = 60,
    max_size: Size = 1 << 20,
) -> Exited:
    """Make a request, and return the answer's `body`. A status of 400 or more is a failure.

    `status`, `headers` and `text` add those keys, and `decode` adds the body's JSON as `dict`.
    A mapping as `data` is sent as a form, or as JSON if the Content-Type header says so.
    """
    sent = {name.title(): value for name, value in (header_dict or {}).items()}
    is_form = isinstance(data, dict) and "json" not in sent.get("Content-Type", "")
    if isinstance(data, str):
        data = to_bytes(data)
    elif data is not None and not is_form:
        data = to_json(normalise(data)).encode()
    with web.client_for(url, timeout, verify_ssl and (ca_bundle or True)) as client:
        reply = client.request(
            method.upper(),
            url,
            within=timeout,
            limit=max_size,
            redirects=True,
            params=params,
            data=data,
            headers=sent,
            auth=(username, password or "") if username else None,
        )
    body = to_text(reply.body)
    report: Data = {"body": body}
    if failed := reply.status >= 400:
        report["error"] = f"HTTP {reply.status}: {reply.reason}"
    if status or failed:
        report["status"] = reply.status
    if headers:
        report["headers"] = dict(reply.headers)
    if text:
        report["text"] = body
    if decode and not failed:
        report["dict"] = parse_json(body)
    return Exited(report, int(failed))
