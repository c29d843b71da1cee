"""Google Cloud Secret Manager, through its REST interface."""

import base64
import re
import time
from typing import Any

import msgspec

from sentinel.core.http import require_tls
from sentinel.core.secrets.backend import SecretMissing, StoredSecret
from sentinel.core.secrets.http import call_api
from sentinel.model.errors import Invalid, SentinelError
from sentinel.model.kinds import AbsolutePath, Credential, Duration
from sentinel.model.values import Data, to_json, to_text

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_GRANT = "urn:ietf:params:oauth:grant-type:jwt-bearer"


class Settings(msgspec.Struct, kw_only=True):
    project: str
    #: A service account's key, as Google's JSON.
    key: Credential
    url: str = "https://secretmanager.googleapis.com"
    ca_file: AbsolutePath | None = None
    timeout: Duration = 5

    def __post_init__(self) -> None:
        require_tls(self.url)


class _Account(msgspec.Struct):
    client_email: str
    private_key: str
    private_key_id: str
    token_uri: str


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


class Backend:
    """Reads and writes secrets in Secret Manager, as a service account."""

    def __init__(self, settings: Settings) -> None:
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        self._settings, self._token, self._renew_at = settings, "", 0.0
        try:
            self._account = msgspec.json.decode(settings.key, type=_Account)
            self._key: Any = load_pem_private_key(self._account.private_key.encode(), None)
        except (ValueError, TypeError):
            raise Invalid("key is not a service account's key in JSON") from None
        require_tls(self._account.token_uri)
        self._http_options: Data = {"timeout": settings.timeout, "ca_file": settings.ca_file}

    def _log_in(self) -> None:
        import jwt

        account, now = self._account, int(time.time())
        claims = {"iss": account.client_email, "scope": _SCOPE, "aud": account.token_uri}
        times, header = {"iat": now, "exp": now + 3600}, {"kid": account.private_key_id}
        assertion = jwt.encode(claims | times, self._key, "RS256", header)
        form = {"grant_type": _GRANT, "assertion": assertion}
        match call_api("POST", account.token_uri, data=form, **self._http_options):
            case 200, {"access_token": str(token), "expires_in": int(seconds)}:
                self._token, self._renew_at = token, time.monotonic() + seconds * 2 / 3
            case status, _:
                raise SentinelError(f"Google refused the service account's key (HTTP {status})")

    def _call(self, method: str, path: str, body: Data | None = None) -> Any:
        settings = self._settings
        url = f"{settings.url.rstrip('/')}/v1/projects/{settings.project}/secrets{path}"
        for is_retry in (False, True):
            if is_retry or time.monotonic() >= self._renew_at:
                self._log_in()
            headers = {"Authorization": f"Bearer {self._token}"}
            status, answer = call_api(method, url, headers=headers, json=body, **self._http_options)
            if status != 401:
                break
        if status != 200:
            raise (SecretMissing if status == 404 else SentinelError)(
                f"Google answered HTTP {status}"
            )
        return answer

    def read(self, path: str) -> StoredSecret:
        if not re.fullmatch(r"[\w-]+", path):
            raise Invalid("a name in Secret Manager has only letters, digits, - and _")
        try:
            payload = self._call("GET", f"/{path}/versions/latest:access")["payload"]
            data = base64.b64decode(payload.get("data", ""), validate=True)
            is_whole = int(payload.get("dataCrc32c", crc := _crc32c(data))) == crc
        except (KeyError, TypeError, ValueError, AttributeError):
            is_whole = False
        if not is_whole:
            raise SentinelError("Google's answer is damaged")
        return StoredSecret(to_text(data))

    def write(self, path: str, fields: Data, version: int) -> None:
        data = to_json(fields).encode()
        payload = {"data": base64.b64encode(data).decode(), "dataCrc32c": str(_crc32c(data))}
        try:
            self._call("POST", f"/{path}:addVersion", {"payload": payload})
        except SecretMissing:
            hint = "create it first, with the replication that you want"
            raise SentinelError("Secret Manager has no such secret", hint=hint) from None
