"""TLS and HTTP as every destination gets them: verified, bounded in time, and never redirected."""

import gzip
import ssl
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from sentinel import __version__
from sentinel.core.config.schema import Credential
from sentinel.master.delivery.outcomes import Attempt, Undelivered, Verdict
from sentinel.model.errors import Invalid, explain
from sentinel.model.kinds import AbsolutePath, Duration

_LONGEST_RETRY_AFTER = 3600
_MAX_REPLY_BYTES = 16 << 20


class Connection(msgspec.Struct, kw_only=True):
    #: In place of the system's authorities.
    ca_file: AbsolutePath | None = None
    cert_file: AbsolutePath | None = None
    key_file: AbsolutePath | None = None
    timeout: Duration = 15

    def tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, password=b"")
        except OSError as error:
            reason = f"ca_file, cert_file or key_file cannot be used: {explain(error)}"
            raise Undelivered(Attempt("hold", reason)) from None
        return context


def check_url(url: str, *schemes: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in schemes and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise Invalid(
            f"url must be like {schemes[0]}://HOST", hint=f"schemes: {', '.join(schemes)}"
        )


class Web(Connection, kw_only=True):
    url: Credential
    #: By default, what the environment's https_proxy and no_proxy say.
    proxy: Credential | None = None
    token: Credential | None = None
    user: str | None = None
    password: Credential | None = None

    def check(self) -> None:
        check_url(self.url, "https", "http")


class Reply(NamedTuple):
    status: int
    body: bytes
    retry_after: float

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.body)
        except (msgspec.DecodeError, RecursionError):
            return None

    def require_api_answer(self) -> None:
        """A sign-in page or a wrong site answers 200 too, and has taken nothing."""
        if 200 <= self.status < 300 and self.body.lstrip().startswith(b"<"):
            raise Undelivered(Attempt("hold", "the answer is a web page; check the url"))

    def attempt(self, verdict: Verdict | None = None, words: object = "") -> Attempt:
        detail = f"HTTP {self.status}" + f": {words}"[:300] * bool(words)
        unclear = self.status >= 500
        maybe_this_item = self.status not in (401, 407, 429, 503)
        verdict = verdict or verdict_for(self.status)
        return Attempt(verdict, detail, self.retry_after, unclear, maybe_this_item)


class BadStatus(Undelivered):
    def __init__(self, status: int, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.status = status


def verdict_for(status: int) -> Verdict:
    if 200 <= status < 300:
        return "done"
    if status in (408, 429) or status >= 500:
        return "retry"
    return "dead" if status in (400, 409, 413, 422) else "hold"


def _retry_after(text: str) -> float:
    try:
        seconds = (
            int(text) if text.isdigit() else parsedate_to_datetime(text).timestamp() - time.time()
        )
    except ValueError:
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


class Client:
    def __init__(self, settings: Web, *, scheme: str = "Bearer", compress: bool = False) -> None:
        """`scheme` goes before the token."""
        import requests

        self._settings, self._compress = settings, compress
        self._session = session = requests.Session()
        self.close = session.close
        # Read once, here: a session would look for proxies and .netrc again at each request.
        session.trust_env = False
        proxies = requests.utils.get_environ_proxies(settings.url)
        session.proxies = {"all": settings.proxy} if settings.proxy else proxies
        session.verify = settings.ca_file or ssl.get_default_verify_paths().cafile or True
        if settings.cert_file:
            session.cert = (settings.cert_file, settings.key_file or settings.cert_file)
        session.headers.update(
            {"User-Agent": f"sentinel/{__version__}", "Content-Type": "application/json"}
        )
        if settings.user:
            secret = settings.password or settings.token or ""
            session.auth = (
                settings.user.encode().decode("latin-1"),
                secret.encode().decode("latin-1"),
            )
        elif settings.token:
            session.headers["Authorization"] = f"{scheme} {settings.token}"

    def request(
        self, method: str, url: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """A body that is not bytes is sent as JSON."""
        import requests
        from urllib3.exceptions import HTTPError

        if not isinstance(body, bytes | None):
            body = msgspec.json.encode(body)
        if body and self._compress:
            body, headers = gzip.compress(body, 1), {**(headers or {}), "Content-Encoding": "gzip"}
        deadline, content = time.monotonic() + self._settings.timeout, b""
        options: dict[str, Any] = {"timeout": self._settings.timeout, "allow_redirects": False}
        try:
            with self._session.request(
                method, url, data=body, headers=headers, stream=True, **options
            ) as got:
                while chunk := got.raw.read1(1 << 16, decode_content=True):
                    if (
                        time.monotonic() > deadline
                        or len(content := content + chunk) > _MAX_REPLY_BYTES
                    ):
                        raise requests.ReadTimeout
                # Marks the answer as read, so that the connection is kept.
                content += got.content
                return Reply(
                    got.status_code, content, _retry_after(got.headers.get("Retry-After", ""))
                )
        except requests.exceptions.SSLError as error:
            raise Undelivered(tls_failure(error)) from None
        except (requests.ConnectionError, requests.Timeout, HTTPError) as error:
            # With no connection, nothing was sent.
            unsent = isinstance(error, requests.ConnectTimeout) or "NewConnectionError" in repr(
                error
            )
            detail = "no connection" if unsent else f"no answer ({type(error).__name__})"
            attempt = Attempt("retry", detail, unclear=not unsent, maybe_this_item=not unsent)
            raise Undelivered(attempt) from None
        except (OSError, ValueError) as error:
            reason = f"the request could not be made ({type(error).__name__})"
            raise Undelivered(Attempt("hold", reason)) from None

    def call(self, method: str, path: str, body: Any = None) -> Any:
        """The JSON answer from a path below the URL. Any status but 2xx raises."""
        reply = self.request(method, self._settings.url.rstrip("/") + path, body)
        if (
            attempt := reply.attempt(words=reply.body[:300].decode(errors="replace"))
        ).verdict != "done":
            raise BadStatus(reply.status, attempt)
        reply.require_api_answer()
        return reply.json()


def tls_failure(error: Exception) -> Attempt:
    if "CERTIFICATE_VERIFY_FAILED" in (text := str(error)):
        return Attempt("hold", "the server's certificate could not be verified")
    if "EOF" in text:
        return Attempt("retry", "the server closed the connection", unclear=True)
    return Attempt("hold", "TLS failed; the server may want a client certificate, or not speak TLS")
