"""Which characters a set holds, and how text becomes one byte for each character.

RE2 is given bytes. For ASCII text they are the text itself. In other text, all the characters that
a pattern cannot tell apart share one byte. So positions in the bytes are positions in the text,
Unicode classes and case are exactly Python's, and unpaired surrogates do no harm.
"""

import re
import string
import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterable
from functools import cache, lru_cache

from sentinel.core.regexes.syntax import CharacterSet

#: Pairs of a first code point and the one after the last.
Ranges = tuple[tuple[int, int], ...]

NEWLINE = ord("\n")
#: No character has this byte. It stands for a line break before which `$` must not match.
INNER_NEWLINE = 0xFF
_ASCII = "".join(map(chr, range(128)))
#: The bytes that RE2's `\b` takes for parts of a word.
_WORD_BYTES = frozenset(f"{string.ascii_letters}{string.digits}_".encode())


@cache
def _all_characters() -> str:
    codes = array("I", range(sys.maxunicode + 1))
    return codes.tobytes().decode(f"utf-32-{sys.byteorder[0]}e", "surrogatepass")


@lru_cache(maxsize=4096)
def ranges_of(members: int | CharacterSet, *, ascii_only: bool) -> Ranges:
    if isinstance(members, int):
        return () if ascii_only and members >= len(_ASCII) else ((members, members + 1),)
    runs = re.finditer(
        f"{members.source}+", _ASCII if ascii_only else _all_characters(), members.flags
    )
    return tuple(run.span() for run in runs)


class AsciiAlphabet:
    """For ASCII text: each character is its own byte."""

    def bytes_of(self, members: int | CharacterSet) -> set[int]:
        return {code for span in ranges_of(members, ascii_only=True) for code in range(*span)}

    def encode(self, text: str) -> bytes:
        return text.encode()


class TooManyClasses(Exception):
    """The pattern tells more kinds of character apart than there are bytes."""


class ReducedAlphabet:
    """For any text: one byte for each class of characters that are in the same sets."""

    def __init__(self, sets: Iterable[int | CharacterSet], word: CharacterSet | None) -> None:
        """If the pattern has `\\b`, the characters in `word` get bytes that RE2 takes for words."""
        distinct = dict.fromkeys([NEWLINE, *sets, *([word] if word else [])])
        self._bits = {members: 1 << number for number, members in enumerate(distinct)}
        # At each edge of a range, membership of that set flips.
        flips = {0: 0}
        for members, bit in self._bits.items():
            for span in ranges_of(members, ascii_only=False):
                for edge in span:
                    flips[edge] = flips.get(edge, 0) ^ bit
        self._starts, self._bytes = array("I", sorted(flips)), bytearray()
        #: By the bits of the sets that hold a class, its byte.
        self._classes: dict[int, int] = {}
        free = set(range(256)) - {NEWLINE, INNER_NEWLINE}
        membership = 0
        for start in self._starts:
            membership ^= flips[start]
            if membership not in self._classes:
                self._classes[membership] = self._take_byte(free, membership, word)
            self._bytes.append(self._classes[membership])

    def _take_byte(self, free: set[int], membership: int, word: CharacterSet | None) -> int:
        if membership & self._bits[NEWLINE]:
            return NEWLINE
        usable = free
        if word:
            usable = free & _WORD_BYTES if membership & self._bits[word] else free - _WORD_BYTES
        if not usable:
            raise TooManyClasses
        free.remove(byte := min(usable))
        return byte

    def bytes_of(self, members: int | CharacterSet) -> set[int]:
        bit = self._bits[members]
        return {byte for membership, byte in self._classes.items() if membership & bit}

    def encode(self, text: str) -> bytes:
        codes = map(ord, set(text))
        table = {code: self._bytes[bisect_right(self._starts, code) - 1] for code in codes}
        return text.translate(table).encode("latin-1")
