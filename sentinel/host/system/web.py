"""Downloads from the web, and shows URLs without their secrets."""

from collections.abc import Iterator
from contextlib import contextmanager

from sentinel.core.http import HttpClient, RequestFailed, chunks
from sentinel.model.errors import Invalid, SentinelError

#: The limit for connecting, and for each wait for data.
_SILENCE_SECONDS = 60
_DOWNLOAD_SECONDS = 3600


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """Return a URL for a message, without its password or its query, which may be signed."""
    scheme, _, rest = url.partition("://")
    server, slash, path = rest.partition("?")[0].partition("/")
    return f"{scheme}://{server.rpartition('@')[2]}{slash}{path}" if is_web(url) else url


@contextmanager
def client_for(url: str, timeout: float, verify: bool | str) -> Iterator[HttpClient]:
    """Yield a client for a URL that a user gave. Its errors name that URL."""
    if not is_web(url):
        raise Invalid(f"{without_secrets(url)} is not an http:// or https:// URL")
    try:
        with HttpClient(url, timeout=min(timeout, _SILENCE_SECONDS), verify=verify) as client:
            yield client
    except RequestFailed as error:
        kind = Invalid if error.failure == "too large" else SentinelError
        raise kind(f"{without_secrets(url)}: {error.message}") from None


def download(url: str, *, verify: bool = True) -> Iterator[bytes]:
    # Some servers label a .tar.gz as compressed for transfer, but its hash is of what is stored.
    as_stored = {"Accept-Encoding": "identity"}
    with (
        client_for(url, _DOWNLOAD_SECONDS, verify) as client,
        client.open("GET", url, redirects=True, headers=as_stored) as reply,
    ):
        if reply.status_code != 200:
            raise SentinelError(f"{without_secrets(url)}: HTTP {reply.status_code} {reply.reason}")
        yield from chunks(reply, _DOWNLOAD_SECONDS, decompress=False)
