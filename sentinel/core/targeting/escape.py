"""Rewrites a target that holds an event's text, so that the text matches only itself."""

import glob
import re
from collections.abc import Sequence

from sentinel.core.targeting.expression import KEYED, OPERATORS, read_word
from sentinel.model.errors import Refused, brief
from sentinel.model.provenance import EventText, Piece, holds_event_text, pieces_of

_LONGEST_NAME = 253
#: After any of these, a regular expression reads text by other rules.
_OPEN_IN_REGEX = re.compile(r"\\[0-9xuUN]?[0-9a-fA-F]*\Z|\{[^}]*\Z|\(\?(?![:=!]|<[=!])[^):>]*\Z")
_ESCAPED_SIGN = re.compile(r"\\[^0-9xuUN]")
_CLOSED_SET = re.compile(r"\[[!^]?+\]?+[^]]*\]")


def literal_target(target: str | list[str], target_type: str) -> str | list[str]:
    if not holds_event_text(target):
        return target
    if isinstance(target, list):
        if target_type not in ("glob", "list"):
            raise Refused(f"an event's text cannot be in a list for a target by {target_type}")
        return target
    pieces = pieces_of(target)
    if target_type == "list":
        return [EventText.of(name).strip(" ") for name in _split(pieces, ",")]
    if target_type == "compound":
        return [_literal_word(word) for word in _split(pieces, r"\s+") if word]
    return _literal_term(pieces, target_type, ":")


def literal_pattern(pattern: str) -> str:
    """A glob in which the event's text matches only itself."""
    return _literal_term(pieces_of(pattern), "glob", ":")


def _split(pieces: Sequence[Piece], separator: str) -> list[list[Piece]]:
    """Only the operator's own text separates."""
    parts: list[list[Piece]] = [[]]
    for piece in pieces:
        if piece.source != "operator":
            parts[-1].append(piece)
            continue
        first, *rest = (
            [Piece(text, "operator")] if text else [] for text in re.split(separator, piece.text)
        )
        parts[-1] += first
        parts += rest
    return parts


def _literal_word(pieces: list[Piece]) -> str:
    cut = next((n for n, piece in enumerate(pieces) if piece.source != "operator"), len(pieces))
    start = "".join(piece.text for piece in pieces[:cut])
    if cut == len(pieces):
        return start
    term = read_word(start)
    prefix = start[: len(start) - len(term.pattern)]
    rest = [Piece(term.pattern, "operator"), *pieces[cut:]]
    word = prefix + _literal_term(rest, term.kind, term.delimiter)
    if not prefix and (word in OPERATORS or "@" in word):
        raise Refused(f"the event's text would make {brief(word)} more than an id in the target")
    return word


def _literal_term(pieces: Sequence[Piece], kind: str, delimiter: str) -> str:
    escaped, is_regex = "", kind.endswith("pcre")
    for piece in pieces:
        if piece.source == "operator":
            escaped += piece.text
            continue
        _check_text(piece.text, kind, delimiter)
        _check_position(escaped, kind, delimiter)
        if is_regex:
            escaped += re.escape(piece.text)
        else:
            is_glob = kind in ("glob", "grain", "pillar", "label")
            escaped += glob.escape(piece.text) if is_glob else piece.text
    # A regular expression matches a prefix, so `w` would otherwise name every web server.
    last = next((piece for piece in reversed(pieces) if piece.text), None)
    return f"{escaped}$" if is_regex and last and last.source != "operator" else escaped


def _check_text(text: str, kind: str, delimiter: str) -> None:
    if not text:
        raise Refused("an empty value from the event cannot be part of a target")
    if len(text) > _LONGEST_NAME:
        raise Refused(f"the event's text {brief(text)} is longer than any name")
    separators = {"list": ",", "ipcidr": "/", "pillar_exact": ":*"}.get(kind, "")
    for sign in separators + (delimiter if kind in KEYED else ""):
        if sign in text:
            raise Refused(f"the {sign} in the event's text {brief(text)} would change the target")


def _check_position(before: str, kind: str, delimiter: str) -> None:
    if kind in KEYED and delimiter not in before:
        raise Refused(
            f"an event may give the value in a target by {kind}, but not the key",
            hint=f'write it like "role{delimiter}{{{{ data.role }}}}"',
        )
    if kind == "ipcidr" and "/" in before:
        raise Refused("an event may give an address in a target, but not the length of a prefix")
    is_regex = kind.endswith("pcre")
    outside_sets = _CLOSED_SET.sub("-", _ESCAPED_SIGN.sub("-", before) if is_regex else before)
    if "[" in outside_sets:
        raise Refused("the event's text cannot stand inside [ ] in a target")
    if is_regex and _OPEN_IN_REGEX.search(outside_sets):
        raise Refused("the event's text stands where a regular expression would read it as syntax")
