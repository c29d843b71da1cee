"""Wraps a back end with access control, a short cache and clear errors."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sentinel.core.secrets.backend import (
    Backend,
    BackendSettings,
    Reference,
    SecretMissing,
    SecretUnavailable,
    StoredSecret,
    as_text,
    fields_of,
)
from sentinel.core.secrets.encodings import SHORTEST
from sentinel.core.secrets.lookups import Lookups
from sentinel.core.secrets.masking import remember_secret, texts_in
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import SentinelError, Transient, suggest
from sentinel.model.values import Data, normalise

log = logging.getLogger(__name__)

#: The prefix of the fields in which a rotation keeps its state. Readers never get those.
HIDDEN = "sentinel-rotation-"
#: Seconds for which a back end that did not answer is not asked again. Otherwise each job would
#: wait for it in turn.
_OUTAGE_PAUSE = 5.0
_MAX_CACHED = 20_000


class CachedBackend:
    """One entry of the `secrets` section. Each secret that it reads is masked from then on."""

    def __init__(self, name: str, kind: str, common: BackendSettings, backend: Backend) -> None:
        self.kind, self.backend, self._common = kind, backend, common
        self._editing = threading.RLock()
        self._lookups = Lookups(name)
        self._generation = 0
        self._cached: dict[str, tuple[float, str | Data]] = {}
        self._outage = (0.0, "")
        self._too_short: set[Reference] = set()

    def allows(self, minion: str, path: str) -> bool:
        """Whether the minion may read the path. Only its id counts: it chooses its own grains."""
        return any(
            glob_matcher(pattern.replace("{id}", minion))(path)
            for minions, patterns in self._common.allow.items()
            if glob_matcher(minions)(minion)
            for pattern in patterns
        )

    def read(self, reference: Reference) -> Any:
        """Read one field, or the whole secret. An empty value is an error."""
        with _errors_named_for(reference):
            value: Any = self._read_cached(reference.path)
            fields = fields_of(value) or {}
            visible = {name: item for name, item in fields.items() if not name.startswith(HIDDEN)}
            if reference.field:
                if reference.field not in visible:
                    raise SecretMissing(
                        "it has no such field", hint=suggest(reference.field, visible)
                    )
                value = visible[reference.field]
                visible = {reference.field: value}
            elif visible != fields:
                value = as_text(visible) if isinstance(value, str) and visible else visible
            if value in (None, {}, []) or not as_text(value).strip():
                raise SecretMissing("it is empty")
        secret = [item for name, item in visible.items() if name not in self._common.public]
        for text in _values_in(secret if visible else value):
            if len(remember_secret(text).strip()) < SHORTEST and reference not in self._too_short:
                self._too_short.add(reference)
                log.warning("%s has a value that is too short to be masked", _short_name(reference))
        return normalise(value)

    def _read_cached(self, path: str) -> str | Data:
        if (cached := self._cached.get(path)) and time.monotonic() < cached[0]:
            return cached[1]
        if time.monotonic() < self._outage[0]:
            raise Transient(self._outage[1])
        # A look-up that began before `forget` may bring the old value, so it is not joined.
        return self._lookups.run((self._generation, path), lambda: self._read_afresh(path))

    def _read_afresh(self, path: str) -> str | Data:
        # If `forget` is called during the read, the value goes into the discarded cache.
        cache = self._cached
        try:
            value = self.backend.read(path).value
        except Transient as error:
            self._outage = (time.monotonic() + _OUTAGE_PAUSE, error.message)
            raise
        if len(cache) >= _MAX_CACHED:
            cache.clear()
        cache[path] = (time.monotonic() + self._common.cache, value)
        return value

    def forget(self) -> None:
        self._cached = {}
        self._generation += 1

    def fields(self, reference: Reference) -> tuple[Data, int]:
        """All fields and their version, read afresh. They are not added to the masked secrets."""
        with _errors_named_for(reference):
            try:
                stored = self.backend.read(reference.path)
            except SecretMissing:
                stored = StoredSecret({})
            if (fields := fields_of(stored.value)) is None:
                raise SentinelError("it has no fields", hint="keep it as a JSON object")
        return dict(fields), stored.version

    @contextmanager
    def editing(self, reference: Reference) -> Iterator[Data]:
        """Yield the secret's fields, and write them back if the block changed them."""
        with self._editing:
            before, version = self.fields(reference)
            yield (fields := dict(before))
            if fields != before:
                try:
                    with _errors_named_for(reference):
                        self.backend.write(reference.path, fields, version)
                finally:
                    self.forget()


def _values_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)
    elif not isinstance(value, bool):
        yield from texts_in(value)


def _short_name(reference: Reference) -> str:
    return str(reference._replace(path=reference.path[:100]))


@contextmanager
def _errors_named_for(reference: Reference) -> Iterator[None]:
    try:
        yield
    except SentinelError as error:
        reason = f"the secret {_short_name(reference)} is not available: {error.message}"
        raise SecretUnavailable(reason, hint=error.hint) from None
