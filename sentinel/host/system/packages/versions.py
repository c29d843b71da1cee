"""The order of versions, by the rules of deb-version(7) and rpm-version(7)."""

import re
from itertools import zip_longest
from typing import Any


def _sign(left: Any, right: Any) -> int:
    return int(left > right) - int(left < right)


def _split(version: str) -> tuple[int, str, str]:
    """Split a version into its epoch, upstream version and release."""
    found = re.fullmatch(r"(?:(\d+):)?(.*?)(?:-([^-]*))?", version, re.DOTALL)
    assert found
    return int(found[1] or 0), found[2], found[3] or ""


def _debian_weight(character: str) -> int:
    return -1 if character == "~" else ord(character) + (0 if character.isalpha() else 256)


def _debian_runs(text: str) -> list[tuple[list[int], int]]:
    # The final 0 puts the end of a run after a tilde, and before all else.
    runs = re.findall(r"(\D*)(\d*)", text)
    return [([*map(_debian_weight, letters), 0], int(digits or 0)) for letters, digits in runs]


def _compare_debian_part(left: str, right: str) -> int:
    pairs = zip_longest(_debian_runs(left), _debian_runs(right), fillvalue=([0], 0))
    return next((_sign(one, other) for one, other in pairs if one != other), 0)


def compare_debian(left: str, right: str) -> int:
    one, other = _split(left), _split(right)
    return (
        _sign(one[0], other[0])
        or _compare_debian_part(one[1], other[1])
        or _compare_debian_part(one[2], other[2])
    )


def _rpm_segments(text: str) -> list[tuple[int, int | str]]:
    """A tilde sorts first; then the end, a caret, letters and numbers."""
    ranks = {"~": 0, "": 1, "^": 2}
    return [
        (4, int(segment)) if segment.isdigit() else (ranks.get(segment, 3), segment)
        for segment in (*re.findall(r"[0-9]+|[A-Za-z]+|[~^]", text), "")
    ]


def compare_rpm(left: str, right: str) -> int:
    """Compare two versions. One with no release equals any of its releases."""
    one, other = _split(left), _split(right)
    return (
        _sign(one[0], other[0])
        or _sign(_rpm_segments(one[1]), _rpm_segments(other[1]))
        or (_sign(_rpm_segments(one[2]), _rpm_segments(other[2])) if one[2] and other[2] else 0)
    )
