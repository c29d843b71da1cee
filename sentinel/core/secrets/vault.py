"""A client of HashiCorp Vault, which logs in and keeps its token alive."""

import math
import threading
import time
from typing import Any
from urllib.parse import quote

import msgspec

from sentinel.core.http import require_tls
from sentinel.core.secrets.http import call_api
from sentinel.model.errors import Invalid, Refused, SentinelError
from sentinel.model.kinds import AbsolutePath, Credential, Duration
from sentinel.model.values import Data


class VaultSettings(msgspec.Struct, kw_only=True):
    url: str
    token: Credential | None = None
    role_id: Credential | None = None
    secret_id: Credential | None = None
    approle_mount: str = "approle"
    namespace: str | None = None
    ca_file: AbsolutePath | None = None
    timeout: Duration = 5

    def __post_init__(self) -> None:
        require_tls(self.url)
        if bool(self.token) == bool(self.role_id):
            raise Invalid("give either token, or role_id and secret_id")


class Vault:
    """One login to a Vault server. It is thread-safe."""

    def __init__(self, settings: VaultSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._token: str | None = None
        self._lease = 0.0
        self._renewable = False
        self._renew_at = math.inf

    def request(self, method: str, path: str, body: Data | None = None) -> Data | None:
        """Vault's answer for a path below /v1/; None if there is nothing at that path.

        Raises Transient if Vault is down or sealed, and Refused if its policy says no."""
        token = self.keep_alive()
        try:
            return self._send(method, path, body, token)
        except Refused:
            # A login may spend the secret id, so it is not tried if only the policy said no.
            if not self._settings.role_id or self._is_valid(token):
                raise
        with self._lock:
            if self._token == token:
                self._token = None
        return self._send(method, path, body, self.keep_alive())

    def _is_valid(self, token: str) -> bool:
        try:
            return bool(self._send("GET", "auth/token/lookup-self", None, token))
        except Refused:
            return False

    def keep_alive(self) -> str:
        """Returns the token, renewed if two thirds of its time have passed."""
        with self._lock:
            if self._token and time.monotonic() >= self._renew_at:
                self._renew()
            self._token = self._token or self._log_in()
            return self._token

    def _log_in(self) -> str:
        settings = self._settings
        if settings.token:
            try:
                info = self._fetch("data", "GET", "auth/token/lookup-self", None, settings.token)
            except Refused:
                # Its policy may allow reading and nothing else.
                info = {}
            self._record_lease(info.get("ttl"), info.get("renewable"))
            return settings.token
        login = {"role_id": settings.role_id, "secret_id": settings.secret_id}
        auth = self._fetch("auth", "POST", f"auth/{settings.approle_mount}/login", login, None)
        self._record_lease(auth.get("lease_duration"), auth.get("renewable"))
        return str(auth["client_token"])

    def _renew(self) -> None:
        earlier_lease, auth = self._lease, Data()
        try:
            if self._renewable:
                auth = self._fetch("auth", "POST", "auth/token/renew-self", {}, self._token)
        except Refused:
            pass
        self._record_lease(auth.get("lease_duration"), auth.get("renewable"))
        # A shorter lease means that the token is near its maximum lifetime, so log in again.
        if self._settings.role_id and self._lease < earlier_lease:
            self._token = None

    def _record_lease(self, lease: Any, renewable: Any) -> None:
        self._lease, self._renewable = float(lease or 0), bool(renewable)
        self._renew_at = time.monotonic() + (self._lease * 2 / 3 or math.inf)

    def _fetch(
        self, section: str, method: str, path: str, body: Data | None, token: str | None
    ) -> Data:
        content = (self._send(method, path, body, token) or {}).get(section)
        if not isinstance(content, dict):
            raise SentinelError(f"{path} did not answer as Vault does", hint="check url")
        return content

    def _send(self, method: str, path: str, body: Data | None, token: str | None) -> Data | None:
        settings = self._settings
        headers = {"X-Vault-Token": token, "X-Vault-Namespace": settings.namespace}
        status, answer = call_api(
            method,
            f"{settings.url.rstrip('/')}/v1/{quote(path)}",
            headers={"X-Vault-Request": "true"} | {k: v for k, v in headers.items() if v},
            json=body,
            timeout=settings.timeout,
            ca_file=settings.ca_file,
        )
        if status == 404:
            return None
        if status == 204 or (status == 200 and isinstance(answer, dict)):
            return answer or {}
        errors = answer.get("errors") if isinstance(answer, dict) else None
        reason = " ".join(" ".join(map(str, errors or [f"HTTP {status}"])).split())[:300]
        raise (Refused if status == 403 else SentinelError)(f"Vault refused {path}: {reason}")
