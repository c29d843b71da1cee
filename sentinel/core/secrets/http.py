"""JSON over HTTP to a back end: verified, bounded in time, never redirected, and never quoted."""

import ssl
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from sentinel.model.errors import Invalid, Transient


def check_url(url: str) -> None:
    """A secret may cross plain HTTP only within this host."""
    try:
        parts = urlsplit(url)
        is_local = parts.hostname in ("127.0.0.1", "::1", "localhost")
        usable = parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.scheme not in ("https", "http" if is_local else "https"):
        raise Invalid("url must be like https://HOST", hint="http:// is only for 127.0.0.1")


def exchange(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str],
    timeout: float,
    ca_file: str | None = None,
    json: Any = None,
    form: Mapping[str, str] | None = None,
) -> tuple[int, Any]:
    """The status and the JSON answer, which is None if there is none."""
    import requests

    host = urlsplit(url).netloc.rpartition("@")[2]
    with requests.Session() as session:
        # Left to itself, a session would put a password from .netrc in place of our header.
        session.trust_env = False
        try:
            reply = session.request(
                method,
                url,
                json=json,
                data=form,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                proxies=requests.utils.get_environ_proxies(url),
                verify=ca_file or ssl.get_default_verify_paths().cafile or True,
            )
        except requests.exceptions.SSLError:
            hint = "name its authority with ca_file"
            raise Invalid(f"TLS with {host} failed", hint=hint) from None
        except (requests.ConnectionError, requests.Timeout):
            raise Transient(f"{host} does not answer") from None
        except (OSError, ValueError) as error:
            raise Invalid(f"cannot ask {host} ({type(error).__name__})") from None
    if reply.status_code in (408, 412, 429) or reply.status_code >= 500:
        raise Transient(f"{host} is not available (HTTP {reply.status_code})")
    try:
        return reply.status_code, reply.json()
    except ValueError:
        return reply.status_code, None
