"""The one JSON-safe model that event data, arguments and returns are kept in.

A byte that is not UTF-8 is held as the private-use character U+10FE00 plus its value. Those
characters, where they occur in real input, are held as their four escaped bytes, so the way back
to bytes is exact.
"""

import math
import os
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from sentinel.model.errors import Invalid

Data = dict[str, Any]

MAX_DEPTH = 32
MAX_EVENT_BYTES = 1 << 20
MAX_RETURN_BYTES = 4 << 20
MAX_GRAINS_BYTES = 256 << 10

_ESCAPE_BASE = 0x10FE00
_SURROGATE_BASE = 0xDC00
_ESCAPES = re.compile("[\U0010fe80-\U0010feff]")
_SURROGATES = re.compile("[\ud800-\udfff]")


def _escape(raw: bytes) -> str:
    return "".join(chr(_ESCAPE_BASE + byte) for byte in raw)


def _escape_surrogate(match: re.Match[str]) -> str:
    byte = ord(match[0]) - _SURROGATE_BASE
    if 0x80 <= byte <= 0xFF:
        return chr(_ESCAPE_BASE + byte)
    return _escape(match[0].encode("utf-8", "surrogatepass"))


def to_text(raw: bytes) -> str:
    text = raw.decode("utf-8", "surrogateescape")
    if text.isascii():
        return text
    text = _ESCAPES.sub(lambda match: _escape(match[0].encode()), text)
    return _SURROGATES.sub(_escape_surrogate, text)


def to_bytes(text: str) -> bytes:
    if not text.isascii():
        text = _ESCAPES.sub(lambda match: chr(ord(match[0]) - _ESCAPE_BASE + _SURROGATE_BASE), text)
    return text.encode("utf-8", "surrogateescape")


def os_path(text: str) -> str:
    """Spell a path as Python's os module does."""
    return os.fsdecode(to_bytes(text))


def path_text(path: str) -> str:
    """The reverse of `os_path`."""
    return to_text(os.fsencode(path))


def _is_flat(mapping: dict[Any, Any]) -> bool:
    """Whether the mapping is normal already: only ASCII, small integers, booleans and null."""
    for key, item in mapping.items():
        if type(key) is not str or not key.isascii():
            return False
        if type(item) is str:
            if not item.isascii():
                return False
        elif not (item is None or (type(item) in (int, bool) and item.bit_length() < 64)):
            return False
    return True


def normalise(value: object, depth: int = 0) -> Any:
    """A copy of `value` made only of null, booleans, numbers, text, lists and mappings."""
    if type(value) is dict and depth < MAX_DEPTH and _is_flat(value):
        return value.copy()
    if isinstance(value, str):
        text = str.__str__(value)  # Drops any subclass, which encoders refuse.
        return text if text.isascii() else _SURROGATES.sub(_escape_surrogate, text)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 64 else str(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, bytes):
        return to_text(value)
    if depth >= MAX_DEPTH:
        raise Invalid(f"data is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict | Mapping):
        return {
            normalise(key if isinstance(key, str | bytes) else str(key)): normalise(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [normalise(item, depth + 1) for item in value]
    raise Invalid(f"a {type(value).__name__} is not data")


def _step_into(value: Any, step: str) -> Any:
    is_number = step.removeprefix("-").isdecimal()
    if isinstance(value, list | tuple):
        # A list of one-key mappings is read as one mapping.
        keys = (step, int(step)) if is_number else (step,)
        for item in value:
            for key in keys if isinstance(item, dict) else ():
                if key in item:
                    return item[key]
        return value[int(step)]
    if not isinstance(value, Mapping):
        raise LookupError(step)
    return value[int(step) if is_number and step not in value else step]


def traverse(value: Any, key: Any, default: Any = None, delimiter: str = ":") -> Any:
    """Follow a path such as `a:0:b` through mappings and lists."""
    for step in str(key).split(delimiter):
        try:
            value = _step_into(value, step)
        except (LookupError, ValueError):
            return default
    return value


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def parse_json(text: str | bytes) -> Any:
    """JSON as people write it: it may hold lone surrogates, raw bytes or huge numbers."""
    import json

    try:
        return normalise(json.loads(to_text(text) if isinstance(text, bytes) else text))
    except RecursionError:
        raise Invalid(f"data is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise Invalid(f"not valid JSON: {error}") from None


def check_size(what: str, size: int, limit: int = MAX_EVENT_BYTES) -> None:
    if size > limit:
        raise Invalid(f"{what} takes {size:,} bytes; the limit is {limit:,}")


def printable(text: str) -> str:
    """Escape control characters, so that the text is one line and cannot control a terminal."""
    if text.isprintable():
        return text
    shown = to_bytes(text).decode("utf-8", "backslashreplace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in shown)


def spreadsheet_cell(text: str) -> str:
    """Escape a CSV cell, so that a spreadsheet shows it and never runs it as a formula."""
    formula_signs = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
    is_formula = text.lstrip().startswith(formula_signs) or text.startswith(("\t", "\r", "\n"))
    return ("'" if is_formula else "") + text.replace("\0", "")


def on_one_line(value: Any) -> Any:
    if isinstance(value, str):
        return " ".join(value.splitlines())
    if isinstance(value, dict):
        return {on_one_line(key): on_one_line(item) for key, item in value.items()}
    return [on_one_line(item) for item in value] if isinstance(value, list) else value
