"""What to do about something that is in a state's way."""

import os
from collections.abc import Iterator

from sentinel.host.system.file_tree import removable
from sentinel.model.errors import SentinelError
from sentinel.plugin.host import FileInfo, Host
from sentinel.plugin.states import Change


def plan_clearing(
    host: Host, path: str, found: FileInfo, force: bool, backupname: str | None
) -> Iterator[Change]:
    path = removable(path)
    if backupname:
        aside = removable(os.path.join(os.path.dirname(path), backupname))
        if host.stat(aside, follow=False):
            if not force:
                raise SentinelError(f"{aside} exists already", hint="set force to replace it")
            yield Change(f"remove {aside}", {}, lambda: host.remove(aside))
        yield Change(f"move {path} to {aside}", {}, lambda: host.rename(path, aside))
    elif force:
        yield Change(f"remove {path}", {}, lambda: host.remove(path))
    else:
        noun = "special file" if found.kind == "other" else found.kind
        raise SentinelError(f"a {noun} is in the way at {path}", hint="set force or backupname")
