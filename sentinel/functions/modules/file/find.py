"""Searches a tree of files."""

import fnmatch
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from sentinel.host.system.file_arguments import Regex, compile_regex
from sentinel.host.system.file_tree import group_name, user_name
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.kinds import AbsolutePath, Pattern
from sentinel.model.values import to_text
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function
from sentinel.plugin.host import FileInfo, Host

_TYPES = {"f": "file", "d": "directory", "l": "link"}
_BYTES = {"": 1, "b": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SECONDS = {"": 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1}


def _parse_amount(text: str, units: dict[str, int]) -> tuple[str, int]:
    """Parse an amount into its sign and its number in the smallest unit."""
    unit = f"[{''.join(units)}]?"
    if not (found := re.fullmatch(rf"([-+]?)((?:\d+{unit})(?<!\d)|\d+$)+", text.lower())):
        raise Invalid(f"{brief(text)} is not an amount", hint="write one such as +10m or -1d")
    parts = re.findall(rf"(\d+)({unit})", text.lower())
    return found[1], sum(int(number) * units[letter] for number, letter in parts)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _descend(host: Host, path: str, levels: int | None) -> Iterator[tuple[str, FileInfo, int]]:
    """Yield each path with its depth. A folder that cannot be read, or has gone, is skipped."""
    pending = [(path, 0)]
    while pending:
        path, depth = pending.pop()
        try:
            if found := host.stat(path, follow=depth == 0):
                yield path, found, depth
                if found.kind == "directory" and (levels is None or depth < levels):
                    pending += [(os.path.join(path, one), depth + 1) for one in host.names_in(path)]
        except (PermissionError, FileNotFoundError):
            continue


@function("reads", example="file.find /var/log name='*.gz' size=+10m print=path,size")
def find(
    ctx: Context,
    path: AbsolutePath,
    *,
    name: Pattern | None = None,
    iname: Pattern | None = None,
    regex: Regex | None = None,
    type: str | None = None,
    owner: str | None = None,
    group: str | None = None,
    size: str | None = None,
    mtime: str | None = None,
    grep: Regex | None = None,
    mindepth: int = 0,
    maxdepth: int | None = None,
    print: str = "path",
) -> list[Any]:
    """List the paths that meet every condition. Links below `path` are not followed.

    `type` is any of f, d and l. `size` is exact, or with + at least and with - at most. `mtime`
    is an age: older, or with - newer. `print` takes path, name, size, type, mode, mtime, user
    and group.
    """
    host, now = ctx.host, time.time()
    columns: dict[str, Callable[[str, FileInfo], Any]] = {
        "path": lambda at, _: at,
        "name": lambda at, _: os.path.basename(at),
        "size": lambda _, found: found.size,
        "type": lambda _, found: found.kind[0] if found.kind != "other" else "?",
        "mode": lambda _, found: found.mode,
        "mtime": lambda _, found: int(found.mtime),
        "user": lambda _, found: user_name(host, found.uid),
        "group": lambda _, found: group_name(host, found.gid),
    }
    letters, printed = "".join(_words(type or "")), _words(print)
    for given, known in ((letters, _TYPES), (printed, columns)):
        if unknown := [word for word in given if word not in known]:
            raise Invalid(f"{brief(unknown[0])} is not supported", hint=suggest(unknown[0], known))
    sign, limit = _parse_amount(size or "+0", _BYTES)
    age_sign, age = _parse_amount(mtime or "0", _SECONDS)
    name_regex, grep_regex = compile_regex(regex or ""), compile_regex(grep or "", re.MULTILINE)

    def conditions(at: str, found: FileInfo) -> Iterator[object]:
        base = os.path.basename(at)
        yield not name or fnmatch.fnmatchcase(base, name)
        yield not iname or fnmatch.fnmatchcase(base.lower(), iname.lower())
        yield name_regex.match(base)
        yield not letters or found.kind in map(_TYPES.get, letters)
        yield not owner or {str(found.uid), user_name(host, found.uid)} & set(_words(owner))
        yield not group or {str(found.gid), group_name(host, found.gid)} & set(_words(group))
        yield {"+": found.size >= limit, "-": found.size <= limit, "": found.size == limit}[sign]
        yield not mtime or (now - found.mtime <= age) == (age_sign == "-")
        yield not grep or (found.kind == "file" and grep_regex.search(to_text(host.read(at))))

    rows = (
        [columns[column](at, found) for column in printed]
        for at, found, depth in sorted(_descend(host, path, maxdepth))
        if depth >= mindepth and all(conditions(at, found))
    )
    return [row[0] if len(row) == 1 else row for row in rows]
