"""The ways in which a secret turns up once programs have quoted, encoded or wrapped it."""

import base64
import json
from urllib.parse import quote, quote_plus

from sentinel.model.values import to_bytes

#: Masking anything shorter would spoil ordinary text.
SHORTEST = 6
_SHORTEST_LINE = 12
_URL_SAFE = str.maketrans("+/", "-_")


def _in_base64(raw: bytes) -> set[str]:
    """The secret's base64 forms. Inside longer data it has three offsets, and other edges."""
    whole = base64.b64encode(raw).decode()
    forms = {whole, whole.rstrip("=")}
    for offset in range(3):
        text = base64.b64encode(bytes(offset) + raw).decode()
        forms.add(text[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
    return forms | {each.translate(_URL_SAFE) for each in forms}


def encoded_forms(secret: str) -> set[str]:
    """The quoted and encoded forms of a secret. Each of them reveals all of it."""
    if len(text := secret.strip()) < SHORTEST:
        return set()
    raw, in_json = to_bytes(text), json.dumps(text, ensure_ascii=False)[1:-1]
    quoted = {
        in_json,
        json.dumps(text)[1:-1],
        json.dumps(in_json, ensure_ascii=False)[1:-1],
        repr(text)[1:-1],
        repr(f'"{text}')[2:-1],
        *(text.replace("'", mark) for mark in ("''", "'\"'\"'", "'\\''")),
    }
    encoded = {quote(raw), quote(raw, safe=""), quote_plus(raw), raw.hex(), *_in_base64(raw)}
    return {text, *quoted, *encoded}


def lines(secret: str) -> set[str]:
    """The secret's single lines, as a diff, an indent or wrapped base64 would show them."""
    forms = {line.strip() for line in secret.splitlines() if not line.startswith("-----")}
    raw = to_bytes(secret)
    text = base64.b64encode(raw).decode()[: len(raw) * 8 // 6]
    for width in (64, 76):
        forms |= {text[start : start + width] for start in range(0, len(text), width)}
    return {each for each in forms if len(each) >= _SHORTEST_LINE}
