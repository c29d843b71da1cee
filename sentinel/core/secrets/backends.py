"""Opens the back ends in the `secrets` section of the settings, and reads secrets from them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentinel.core.config.schema import SECRET_READER
from sentinel.core.config.settings import Paths, SharedSettings
from sentinel.core.config.typed_entries import read_typed_entry
from sentinel.core.config.yamlfile import place_of
from sentinel.core.secrets.backend import (
    BackendSettings,
    SecretUnavailable,
    as_text,
    parse_reference,
)
from sentinel.model.errors import Invalid, Refused, brief, suggest
from sentinel.model.values import Data, normalise, to_json

if TYPE_CHECKING:
    from sentinel.core.secrets.source import CachedBackend

#: Notified when a master has replaced a secret that the others may have cached.
TOPIC = "secrets"


class SecretBackends:
    """All the configured back ends. Get the process's one instance from `secret_backends`."""

    def __init__(self, section: Data) -> None:
        self._section = section
        self._lock = threading.RLock()
        self._sources: dict[str, CachedBackend] = {}
        self._opening: set[str] = set()

    def source(self, name: str) -> "CachedBackend":
        """The named back end. It is opened on first use, since its credential may be in another."""
        if name not in self._section:
            hint = suggest(name, self._section) or "add it under `secrets` in the settings"
            raise SecretUnavailable(f"there is no back end {brief(name)}", hint=hint)
        with self._lock:
            if name in self._opening:
                raise Invalid(f"{name} needs a credential that is kept in {name}")
            if name not in self._sources:
                self._opening.add(name)
                try:
                    with self.resolving_secrets():
                        self._sources[name] = _open(name, self._section[name])
                except Invalid as error:
                    raise error.within(f"secrets: {name}", place_of(self._section, name)) from None
                finally:
                    self._opening.remove(name)
            return self._sources[name]

    def open_all(self) -> list["CachedBackend"]:
        return [self.source(name) for name in self._section]

    def renewals(self) -> dict[str, Callable[[], object]]:
        """The functions that renew each back end's token. Call them often, also when idle."""
        renewals = {n: getattr(self.source(n).backend, "keep_alive", None) for n in self._section}
        return {name: renew for name, renew in renewals.items() if renew}

    def forget(self, _: object = None) -> None:
        for source in list(self._sources.values()):
            source.forget()

    def read(self, name: str) -> Any:
        reference = parse_reference(name)
        return self.source(reference.backend).read(reference)

    def read_for(self, minion: str, name: str, *, in_pillar: bool) -> Any:
        """Read a secret for a minion, if allowed. A KMS secret is allowed only in its pillar."""
        reference = parse_reference(name)
        source = self.source(reference.backend)
        if not (in_pillar if source.kind == "kms" else source.allows(minion, reference.path)):
            hint = f"see `allow` under secrets: {reference.backend}, in the master's settings"
            raise Refused(f"{minion} may not read the secret {brief(name)}", hint=hint)
        return source.read(reference)

    @contextmanager
    def resolving_secrets(self) -> Iterator[None]:
        """Within this block, settings that are built may give a credential as `{secret: NAME}`."""
        token = SECRET_READER.set(lambda name: as_text(self.read(name)).strip())
        try:
            yield
        finally:
            SECRET_READER.reset(token)


def _open(name: str, node: object) -> "CachedBackend":
    from sentinel.core.secrets.source import CachedBackend

    kind, module, common, settings = read_typed_entry(node, "secrets", BackendSettings)
    return CachedBackend(name, kind, common, module.Backend(settings))


@cache
def _instances() -> dict[tuple[Path, str], SecretBackends]:
    return {}


def secret_backends(paths: Paths, settings: SharedSettings) -> SecretBackends:
    """One instance for the same settings, so that a process logs in once and has one cache."""
    key = (paths.config, to_json(normalise(settings.secrets)))
    return _instances().setdefault(key, SecretBackends(settings.secrets))
