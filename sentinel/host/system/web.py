"""HTTP requests, with verified TLS and time limits."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.values import check_size

#: For connecting, and for each wait for data.
_SILENCE_SECONDS = 60
_CHUNK_BYTES = 1 << 16


class Reply(NamedTuple):
    status: int
    reason: str
    headers: dict[str, str]
    chunks: Iterator[bytes]

    def body(self, limit: int) -> bytes:
        content = bytearray()
        for chunk in self.chunks:
            content += chunk
            check_size("the answer", len(content), limit)
        return bytes(content)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """For messages: a password or a signed query is left out."""
    scheme, _, rest = url.partition("://")
    server, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{server.rpartition('@')[2]}{slash}{path}" if is_web(url) else url


def _cause(error: BaseException) -> str:
    """The innermost error says what happened, and does not quote the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    if type(error).__module__.startswith(("requests", "urllib3")):
        return type(error).__name__
    return getattr(error, "strerror", None) or str(error)


@contextmanager
def request(
    method: str,
    url: str,
    *,
    timeout: float,
    verify: bool | str = True,
    unpack: bool = True,
    **options: Any,
) -> Iterator[Reply]:
    """`timeout` bounds the whole body. `verify` may name a file of certificates."""
    import ssl

    import requests
    from urllib3.exceptions import HTTPError

    shown = without_secrets(url)
    if not is_web(url):
        raise Invalid(f"{shown} is not an http:// or https:// URL")
    if verify is True:
        # The host's own authorities, which is where a company puts its private one.
        verify = ssl.get_default_verify_paths().cafile or True
    deadline = time.monotonic() + timeout

    def refuse_downgrade(response: requests.Response, **_: Any) -> None:
        moved_to = response.headers["location"] if response.is_redirect else ""
        if response.url.startswith("https:") and moved_to.lower().startswith("http:"):
            raise SentinelError(f"{shown} redirects to a URL without TLS")

    def chunks(response: requests.Response) -> Iterator[bytes]:
        # read1 returns what has come, so a trickle cannot outlast the deadline.
        while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=unpack):
            if time.monotonic() > deadline:
                raise SentinelError(f"{shown}: no full answer within {timeout:g}s")
            yield chunk

    options.update(timeout=min(timeout, _SILENCE_SECONDS), hooks={"response": refuse_downgrade})
    try:
        with requests.request(method, url, stream=True, verify=verify, **options) as got:
            yield Reply(got.status_code, got.reason, dict(got.headers), chunks(got))
    except (requests.RequestException, HTTPError) as error:
        raise SentinelError(f"{shown}: {_cause(error)}") from None


def download(url: str, *, verify: bool = True) -> Iterator[bytes]:
    # Some servers label a .tar.gz as compressed for transfer, but its hash is of what is stored.
    as_stored = {"Accept-Encoding": "identity"}
    with request("GET", url, timeout=3600, verify=verify, unpack=False, headers=as_stored) as reply:
        if reply.status != 200:
            raise SentinelError(f"{without_secrets(url)}: HTTP {reply.status} {reply.reason}")
        yield from reply.chunks
