"""What an unquoted YAML value means: in Sentinel's own files, and in Salt's."""

import re
from typing import Any

_WORDS = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_INTEGER = re.compile(r"[-+]?(0b[01_]+|0[0-7_]+|0|[1-9][0-9_]{0,400}|0x[0-9a-fA-F_]+)")
_BASE_60 = re.compile(r"[-+]?[1-9][0-9_]{0,30}(:[0-5]?[0-9]){1,30}")
_FLOAT = re.compile(r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")


def plain_scalar(text: str) -> Any:
    """The value in Sentinel's own files. `0777`, `12:30`, IPv6 addresses and dates stay text."""
    if (word := text.lower()) in _WORDS:
        return _WORDS[word]
    if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30}|0x[0-9a-fA-F]{1,16})", text):
        return int(text, 0)
    if re.fullmatch(r"[-+]?[0-9]*\.[0-9]+([eE][-+][0-9]+)?", text):
        return float(text)
    return text


def salt_scalar(text: str) -> Any:
    """The value in Salt's files: YAML 1.1, except that `0644` is 644 and dates stay text."""
    if (word := text.lower()) in _WORDS:
        return _WORDS[word] if text in (word, word.title(), word.upper()) else text
    if text[0] not in "0123456789+-.":
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(text) and digits.lstrip("+-") not in ("0x", "0b"):
        signed_octal = re.match(r"[-+]0[0-7]", digits)
        if "x" in text or "0b" in text[:3]:
            return int(digits, 0)
        return int(digits, 8 if signed_octal else 10)
    if _BASE_60.fullmatch(text):
        places = enumerate(reversed(digits.lstrip("+-").split(":")))
        return (-1 if text[0] == "-" else 1) * sum(int(part) * 60**n for n, part in places)
    if _FLOAT.fullmatch(text):
        return float(digits)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else text
