"""Decides which minions a target names, and which tags a pattern matches.

`expression` parses a target, and `matching` tests a minion against it. This file has the globs.
Python translates a glob so that no `*` is tried twice, so globs take linear time with `re`.
"""

import re
from collections.abc import Callable, Iterable
from fnmatch import translate
from functools import lru_cache

from sentinel.model.events import canonical_tag


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


@lru_cache(maxsize=1024)
def glob_matcher(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern)).match


def any_glob_matcher(patterns: Iterable[str]) -> Callable[[str], object]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)").match


def tag_matcher(pattern: str) -> Callable[[str], object]:
    """`*` crosses `/`, and `salt/` stands for `sentinel/`."""
    return glob_matcher(canonical_tag(pattern))


def listed_names(target: str | list[str]) -> list[str]:
    names = [name.strip() for name in target.split(",")] if isinstance(target, str) else target
    return [name for name in dict.fromkeys(names) if name]
