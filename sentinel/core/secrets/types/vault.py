"""Vault's key-value engine, in both versions."""

from typing import Annotated

from sentinel.core.secrets.backend import SecretMissing, StoredSecret
from sentinel.core.secrets.vault import Vault, VaultSettings
from sentinel.model.errors import SentinelError
from sentinel.model.kinds import between
from sentinel.model.values import Data


class Settings(VaultSettings, kw_only=True):
    mount: str = "secret"
    kv: Annotated[int, between(1, 2)] = 2


class Backend:
    """Reads and writes secrets in one key-value mount."""

    def __init__(self, settings: Settings) -> None:
        self._vault, self._is_versioned = Vault(settings), settings.kv == 2
        self._root = settings.mount.strip("/") + ("/data" if self._is_versioned else "")
        self.keep_alive = self._vault.keep_alive

    def read(self, path: str) -> StoredSecret:
        if not (answer := self._vault.request("GET", f"{self._root}/{path}")):
            raise SecretMissing(
                f"Vault has nothing at {self._root}/{path}", hint="check mount and kv"
            )
        match answer.get("data"), self._is_versioned:
            case {"data": dict(fields), "metadata": {"version": int(version)}}, True:
                return StoredSecret(fields, version)
            case dict(fields), False:
                return StoredSecret(fields)
        raise SentinelError("Vault's answer is not a secret", hint="check mount and kv")

    def write(self, path: str, fields: Data, version: int) -> None:
        body = {"data": fields, "options": {"cas": version}} if self._is_versioned else fields
        if self._vault.request("POST", f"{self._root}/{path}", body) is None:
            raise SentinelError(f"Vault has no mount for {self._root}", hint="check mount and kv")
