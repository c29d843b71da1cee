"""Runs a pattern with RE2, in time that grows no faster than the text."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import re2

from sentinel.core.regexes.alphabets import (
    INNER_NEWLINE,
    NEWLINE,
    AsciiAlphabet,
    ReducedAlphabet,
    TooManyClasses,
)
from sentinel.core.regexes.syntax import (
    Anchor,
    CharacterSet,
    Piece,
    Translation,
    Tree,
    WordBoundary,
)

#: For one pattern's program and the states that RE2 caches. With less, RE2 is only slower.
_MAX_MEMORY = 2 << 20


def _options(*, has_groups: bool) -> Any:
    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, _MAX_MEMORY
    options.log_errors, options.never_capture = False, not has_groups
    return options


class LinearProgram:
    """A pattern as RE2 runs it: for ASCII text only, or for any."""

    def __init__(self, tree: Tree, *, ascii_only: bool) -> None:
        translation = Translation(tree, for_re2=True)
        pieces = translation.pieces
        #: If false, the program may match where the pattern does not, and its groups mean nothing.
        self.is_exact = translation.is_exact
        # RE2 has no `$` that also matches before a final line break. Its multi-line `$` does the
        # same once the other line breaks are hidden, which a multi-line anchor rules out.
        anchors = {piece.is_multiline for piece in pieces if isinstance(piece, Anchor)}
        self._hides_newlines = anchors == {False}
        words = {piece.word for piece in pieces if isinstance(piece, WordBoundary)}
        if len(words) > 1:
            pieces = [piece for piece in pieces if not isinstance(piece, WordBoundary)]
        self.is_exact &= len(anchors) < 2 and len(words) < 2
        sets = (piece for piece in pieces if isinstance(piece, int | CharacterSet))
        self._alphabet = (
            AsciiAlphabet() if ascii_only else ReducedAlphabet(sets, next(iter(words), None))
        )
        options = _options(has_groups=self.is_exact)
        spellings = {piece: self._spell(piece) for piece in set(pieces)}
        #: RE2's compiled pattern. It takes what `encode` returns.
        self.compiled: Any = re2.compile(
            "".join(map(spellings.__getitem__, pieces)).encode(), options
        )

    def _spell(self, piece: Piece) -> str:
        if isinstance(piece, str):
            return piece
        if isinstance(piece, Anchor):
            return "(?m:$)" if piece.is_end else "(?m:^)"
        if isinstance(piece, WordBoundary):
            return r"\B" if piece.is_negated else r"\b"
        members = self._alphabet.bytes_of(piece)
        if NEWLINE in members:
            members.add(INNER_NEWLINE)
        runs = groupby(enumerate(sorted(members)), key=lambda pair: pair[1] - pair[0])
        spans = ([byte for _, byte in run] for _, run in runs)
        ranges = "".join(f"\\x{span[0]:02x}-\\x{span[-1]:02x}" for span in spans)
        return f"[{ranges}]" if ranges else r"[^\x00-\xff]"

    def encode(self, text: str) -> bytes:
        encoded = self._alphabet.encode(text)
        if self._hides_newlines and text.find("\n", 0, -1) >= 0:
            return encoded[:-1].replace(b"\n", bytes([INNER_NEWLINE])) + encoded[-1:]
        return encoded


def linear_program(tree: Tree, *, ascii_only: bool) -> LinearProgram | None:
    """None if the pattern is too large for RE2, as is one that counts to more than 1,000."""
    try:
        return LinearProgram(tree, ascii_only=ascii_only)
    except (re2.error, TooManyClasses):
        return None


class LinearSet:
    """Tells in one pass which of several patterns may match somewhere in an ASCII text."""

    def __init__(self, programs: Sequence[LinearProgram | None]) -> None:
        self._all = range(len(programs))
        self._set = re2.Set.SearchSet(_options(has_groups=False))
        try:
            # The last matches any text. RE2 returns no match at all if it runs out of memory.
            for program in (*programs, None):
                self._set.Add(program.compiled.pattern if program else b"")
            self._set.Compile()
        except re2.error:
            self._set = None

    def candidates(self, text: str) -> Sequence[int]:
        """The numbers of those patterns, in order."""
        found = self._set and self._set.Match(text.encode())
        return sorted(found)[:-1] if found else self._all
