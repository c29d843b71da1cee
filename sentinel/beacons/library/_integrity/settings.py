"""The settings of the `integrity` beacon."""

from typing import Annotated

import msgspec

from sentinel.model.errors import Invalid, brief
from sentinel.model.kinds import AbsolutePath, Duration, Kind, Size, between, coerce
from sentinel.model.units import parse_size

_LARGEST_DIFFED = 128 << 10


def _parse_paths(value: object) -> list[str]:
    if not (paths := coerce(value, list[AbsolutePath])):
        raise Invalid("there is nothing to watch", hint="list files or folders: [/etc/ssh]")
    for path in paths:
        if "*" in path:
            hint = "name the folder, and leave things out with `exclude`"
            raise Invalid(f"{brief(path)} is a pattern, not a path", hint=hint)
    return list(paths)


def _parse_glob(value: object) -> str:
    glob: str = coerce(value, str).rstrip("/")
    if not glob or ("/" in glob and not glob.startswith(("/", "*"))):
        hint = "give a name such as *.log, or start with / or */"
        raise Invalid(f"{brief(value)} can match no path", hint=hint)
    return glob


def _parse_diff_size(value: object) -> int:
    if (size := parse_size(value)) > _LARGEST_DIFFED:
        raise Invalid(f"a diff of {brief(value)} may not fit in an event", hint="use up to 128KiB")
    return size


_Glob = Annotated[str, Kind("glob", _parse_glob)]


class Settings(msgspec.Struct, kw_only=True):
    paths: Annotated[list[str], Kind("absolute paths", _parse_paths)]
    exclude: list[_Glob] = []
    secret: list[_Glob] = []
    not_secret: list[_Glob] = []
    max_hash_size: Size = 64 << 20
    max_diff_size: Annotated[int, Kind("size", _parse_diff_size)] = 32 << 10
    max_files: Annotated[int, between(1, 10_000_000)] = 100_000
    rescan: Duration = 3600.0
    package_wait: Duration = 30.0
    contested_after: Annotated[int, between(1, 1000)] = 3
    contested_within: Duration = 600.0
