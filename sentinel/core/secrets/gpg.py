"""Decrypts the PGP messages in a file that starts with `#!yaml|gpg`."""

import contextlib
import os
import re
import subprocess
import time
from functools import cache
from typing import Any

from sentinel.core.config.yamlfile import place_of
from sentinel.core.secrets.backend import SecretUnavailable
from sentinel.core.secrets.lookups import Lookups
from sentinel.core.secrets.masking import remember_secret
from sentinel.model.errors import Place
from sentinel.model.values import to_bytes, to_text

#: The name under which gpg counts as a back end. No name in a reference has a space.
BACKEND = "the gpg renderer"

_START = "-----BEGIN PGP MESSAGE-----"
_MESSAGE = re.compile(rf"{_START}(?:(?!{_START}).)*?-----END PGP MESSAGE-----", re.DOTALL)
_CACHE_SECONDS = 30
_MAX_CACHED = 4096
_TIMEOUT = 20


class _Decryptor:
    """Decrypts messages. Results are kept only briefly, so that a removed key stops working."""

    def __init__(self) -> None:
        self._lookups = Lookups(BACKEND)
        self._cached: dict[tuple[str, str], tuple[float, str]] = {}

    def decrypt(self, message: str, keydir: str) -> str:
        if (cached := self._cached.get(key := (message, keydir))) and time.monotonic() < cached[0]:
            return cached[1]
        return self._lookups.run(key, lambda: self._decrypt_afresh(message, keydir))

    def _decrypt_afresh(self, message: str, keydir: str) -> str:
        text = _run_gpg(message, keydir)
        if len(self._cached) >= _MAX_CACHED:
            self._cached.clear()
        self._cached[message, keydir] = (time.monotonic() + _CACHE_SECONDS, text)
        return text


@cache
def _decryptor() -> _Decryptor:
    return _Decryptor()


def _as_owner(keydir: str) -> dict[str, Any]:
    """The folder's files name programs to run, so root must not use another user's as root."""
    with contextlib.suppress(OSError):
        if os.geteuid() == 0 and (owner := os.stat(keydir)).st_uid:
            return {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []}
    return {}


def _run_gpg(message: str, keydir: str) -> str:
    argv = ("gpg", "--homedir", keydir, "--batch", "--no-tty", "--quiet", "--decrypt")
    try:
        result = subprocess.run(
            argv,
            input=to_bytes(message),
            capture_output=True,
            timeout=_TIMEOUT,
            check=False,
            **_as_owner(keydir),
        )
    except FileNotFoundError:
        raise SecretUnavailable("gpg is not installed") from None
    except subprocess.TimeoutExpired:
        raise SecretUnavailable(f"gpg took more than {_TIMEOUT} s") from None
    if result.returncode:
        reason = to_text(result.stderr).strip().rpartition("\n")[2][:200]
        hint = f"its private key must be in {keydir}, with no passphrase"
        raise SecretUnavailable(f"a value cannot be decrypted: {reason}", hint=hint)
    if not result.stdout.strip():
        raise SecretUnavailable("an encrypted value is empty")
    return to_text(result.stdout)


def decrypt_messages(tree: Any, keydir: str, at: Place) -> Any:
    """Decrypt the PGP messages in parsed YAML, in place, so that it keeps its line numbers."""
    if isinstance(tree, dict):
        for key, value in tree.items():
            tree[key] = decrypt_messages(value, keydir, place_of(tree, key) or at)
    elif isinstance(tree, list):
        tree[:] = [decrypt_messages(item, keydir, at) for item in tree]
    elif isinstance(tree, str) and _START in tree:
        try:
            if tree.count(_START) != len(_MESSAGE.findall(tree)):
                raise SecretUnavailable("a PGP message has no END line")
            text = _MESSAGE.sub(
                lambda match: remember_secret(_decryptor().decrypt(match[0], keydir)), tree
            )
        except SecretUnavailable as error:
            raise error.within(at=at) from None
        return text.rstrip("\n")
    return tree
