"""Masks the secrets that a process has read, in all that it stores, logs or prints."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from sentinel.model.errors import Refused

MASK = "[redacted]"
MAX_KNOWN = 20_000

#: The forms of secrets are indexed by this many first characters.
_KEY_LENGTH = 6
#: With fewer keys than this, looking for each is quicker than looking up each place in a text.
_FEW_KEYS = 200
#: A secret that a message has cut short is recognised by this many first characters.
_CUT_PREFIX_LENGTH = 16
#: No message is cut to fewer characters than this without "..." being added.
_SHORTEST_CUT = 200
_FIELD_NAME = re.compile(r"[a-z_]{1,16}")
_TAG_PREFIX = re.compile(r"(?:(?:sentinel|salt)/[^/]*/[^/]*)?")

_collected: ContextVar[set[str] | None] = ContextVar("collected secrets", default=None)


def _forms(secret: str) -> set[str]:
    from sentinel.core.secrets.encodings import encoded_forms, lines

    return encoded_forms(secret) | lines(secret)


def texts_in(value: Any) -> Iterator[str]:
    """Yield every text, key and integer in a value. YAML reads a secret of digits as an integer."""
    if isinstance(value, str | int):
        yield str(value)
    elif isinstance(value, dict):
        yield from map(str, value)
        for item in value.values():
            yield from texts_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item)


class Masker:
    """Finds and masks secrets. Readers need no lock, since index entries are only ever replaced."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        #: The secrets, with the least recently read first.
        self._secrets: dict[str, None] = {}
        self._index: dict[str, Counter[str]] = {}
        for secret in secrets:
            self.add(secret)

    def __bool__(self) -> bool:
        return bool(self._index)

    def add(self, secret: str) -> None:
        with self._lock:
            if secret not in self._secrets:
                self._update_index(secret, 1)
            self._secrets.pop(secret, None)
            self._secrets[secret] = None
            if len(self._secrets) > MAX_KNOWN:
                oldest = next(iter(self._secrets))
                del self._secrets[oldest]
                self._update_index(oldest, -1)

    def _update_index(self, secret: str, change: int) -> None:
        for form in _forms(secret):
            key = form[:_KEY_LENGTH]
            if entry := self._index.get(key, Counter()) + Counter({form: change}):
                self._index[key] = entry
            else:
                del self._index[key]

    def _keys_in(self, text: str) -> list[str]:
        if len(index := self._index) < _FEW_KEYS:
            return [key for key in list(index) if key in text]
        starts = range(len(text) - _KEY_LENGTH + 1)
        return list({key for at in starts if (key := text[at : at + _KEY_LENGTH]) in index})

    def _spans(self, text: str, keys: list[str], *, cut: bool) -> Iterator[tuple[int, int]]:
        for form in (form for key in keys for form in self._index.get(key, ())):
            start = -1
            while (start := text.find(form[:_CUT_PREFIX_LENGTH], start + 1)) >= 0:
                end = start + len(form)
                if text.startswith(form, start):
                    yield start, end
                # The rest is not compared, or an attacker could guess it one character at a time.
                elif cut and (dots := text.find("...", start + _CUT_PREFIX_LENGTH, end + 3)) >= 0:
                    yield start, dots
                elif cut and end > len(text) >= _SHORTEST_CUT:
                    yield start, len(text)

    def _mask_text(self, text: str, keys: list[str]) -> str:
        parts, copied_to = [], 0
        for start, end in sorted(self._spans(text, [k for k in keys if k in text], cut=True)):
            if start >= copied_to:
                parts += [text[copied_to:start], MASK]
            copied_to = max(copied_to, end)
        return "".join([*parts, text[copied_to:]]) if parts else text

    def _mask_value(self, value: Any, keys: list[str]) -> Any:
        if isinstance(value, str):
            return self._mask_text(value, keys)
        if isinstance(value, list | tuple):
            return [self._mask_value(item, keys) for item in value]
        if not isinstance(value, dict):
            is_secret = isinstance(value, int) and self._mask_text(str(value), keys) == MASK
            return MASK if is_secret else value
        masked: dict[Any, Any] = {}
        for key, item in value.items():
            # A password that is "return" must not rename that field.
            name = key if _FIELD_NAME.fullmatch(str(key)) else self._mask_value(key, keys)
            while name in masked:
                name = f"{name}_"
            masked[name] = self._mask_value(item, keys)
        return masked

    def mask(self, value: Any) -> Any:
        """Mask the secrets in text or data. If there are none, the same object is returned."""
        keys = self._keys_in("\0".join(texts_in(value))) if self._index else None
        return self._mask_value(value, keys) if keys else value

    def mask_tag(self, tag: str) -> str:
        """Mask a tag, except for the start that says whose event it is."""
        prefix = _TAG_PREFIX.match(tag) if self._index else None
        return prefix[0] + self.mask(tag[prefix.end() :]) if prefix else tag

    def spellings(self) -> list[str]:
        return [form for entry in list(self._index.values()) for form in entry]

    def holds(self, value: Any) -> bool:
        text = "\0".join(texts_in(value)) if self._index else ""
        return any(self._spans(text, self._keys_in(text), cut=False))


@cache
def known_secrets() -> Masker:
    """The process's one masker. A secret that was read for one job may turn up in any other."""
    return Masker()


def remember_secret(secret: str) -> str:
    known_secrets().add(secret)
    if (collected := _collected.get()) is not None:
        collected.add(secret)
    return secret


@contextmanager
def collecting_secrets() -> Iterator[set[str]]:
    """Collect the secrets that this thread reads within the block."""
    token = _collected.set(collected := set[str]())
    try:
        yield collected
    finally:
        _collected.reset(token)


def present_in(value: Any, secrets: Iterable[str]) -> list[str]:
    """The secrets, or lines of them, that `value` holds, and so its receiver knows already."""
    from sentinel.core.secrets.encodings import encoded_forms, lines

    text, present = "\0".join(texts_in(value)), []
    for secret in secrets:
        is_whole = any(form in text for form in encoded_forms(secret))
        present += [secret] if is_whole else [line for line in lines(secret) if line in text]
    return present


def refuse_secrets(value: Any, what: str) -> None:
    """Refuse a value that is stored and then acted on, since masking it would change the action."""
    if known_secrets().holds(value):
        hint = "let the minion fetch it: use pillar in a state, or secret.run"
        raise Refused(f"{what} would be stored with a secret in it", hint=hint)
