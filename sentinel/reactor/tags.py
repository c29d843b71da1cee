"""Matches a rule's pattern against the tags in `tags.yaml`, to find one that can never fire."""

import difflib
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from sentinel.core.config.yamlfile import read_mapping
from sentinel.core.targeting import glob_matcher, is_glob
from sentinel.model.events import canonical_tag

_FIRST_WORDS = ("sentinel", "salt")
#: In a known tag, these stand for one segment, and for one or more.
_PLACEHOLDERS = ("ID", "ANY")


def described_tags() -> dict[str, dict[str, str]]:
    """The content of `tags.yaml`: by section, each group of tags with its description."""
    return read_mapping(Path(__file__).with_suffix(".yaml"))


@cache
def _known_tags() -> list[tuple[str, ...]]:
    """Each tag as its segments."""
    written = " ".join(tags for section in described_tags().values() for tags in section)
    shapes = re.sub(r"[A-Z]+(\.\.\.)?", lambda name: "ANY" if name[1] else "ID", written).split()
    return [
        (*shape.split("/")[:-1], ending)
        for shape in shapes
        for ending in shape.split("/")[-1].split("|")
    ]


@lru_cache(maxsize=1024)
def is_sent(pattern: str) -> bool:
    """False if the pattern is under sentinel/ or salt/, and matches no tag that Sentinel sends.

    False also for a beacon's tag whose first word is mistyped, as in sentinal/beacon/*.
    """
    if _with_first_word_corrected(pattern):
        return False
    head, _, rest = canonical_tag(pattern).partition("/")
    return head != "sentinel" or any(_can_match(rest.split("/"), tag) for tag in _known_tags())


def nearest_sent(pattern: str) -> str | None:
    """A pattern that is sent, and differs from this one by a typing error."""
    if corrected := _with_first_word_corrected(pattern):
        return corrected
    known = [re.sub("ID|ANY", "*", "/".join(("sentinel", *tag))) for tag in _known_tags()]
    return next(iter(difflib.get_close_matches(canonical_tag(pattern), known, 1, 0.9)), None)


def _with_first_word_corrected(pattern: str) -> str | None:
    head, beacon, rest = pattern.partition("/beacon/")
    if not beacon or is_glob(head) or head in _FIRST_WORDS:
        return None
    near = difflib.get_close_matches(head.lower(), _FIRST_WORDS, 1, 0.85)
    return f"{near[0]}{beacon}{rest}" if near else None


def _can_match(parts: Sequence[str], tag: Sequence[str], *, shifted: bool = False) -> bool:
    """Whether a pattern can match a tag. `shifted` is set once a `*` has covered several segments.

    From there on, a word must not be taken for a free name: minion/*/strat is a typing error,
    and not minion/web1/state_result/strat.
    """
    if not (parts and tag):
        return not (parts or tag)
    part, rest = parts[0], parts[1:]
    if tag[0] == "ANY":
        return not shifted or is_glob(part)
    if tag[0] == "ID":
        is_same = not (shifted and any(part in known for known in _known_tags()))
    else:
        is_same = bool(glob_matcher(part)(tag[0]))
    if is_same and _can_match(rest, tag[1:], shifted=shifted):
        return True
    for count in range(2, len(tag) + 1) if "*" in part else ():
        covered = tag[:count]
        is_open = covered[0] in _PLACEHOLDERS and part.endswith("*")
        is_open |= covered[-1] in _PLACEHOLDERS and part.startswith("*")
        is_covered = is_open or glob_matcher(part)("/".join(covered))
        if is_covered and _can_match(rest, tag[count:], shifted=True):
            return True
    return False
