"""Salt's `watchdog` beacon: what is created, modified, moved and deleted directly in a folder."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal

import msgspec

from sentinel.beacons import inotify as kernel
from sentinel.beacons.file_watcher import FileEvent
from sentinel.beacons.inotify import APPEARED, VANISHED
from sentinel.beacons.inotify_relay import InotifyRelay, WatchedRoot, by_path
from sentinel.model.kinds import Kind
from sentinel.model.values import Data, path_text
from sentinel.plugin.beacons import EventType, Watch, beacon

_CHANGES = {"create": "created", "modify": "modified", "delete": "deleted", "move": "moved"}
_MASK = APPEARED | VANISHED | kernel.WRITTEN | kernel.DELETE_SELF


class _Directory(msgspec.Struct, kw_only=True):
    mask: list[Literal["create", "modify", "delete", "move"]] = []


class Settings(msgspec.Struct, kw_only=True):
    directories: Annotated[dict[str, Any], Kind("options by path", partial(by_path, _Directory))]
    disable_during_state_run: bool = False


def _changes(events: list[FileEvent]) -> Iterator[tuple[str, str, str]]:
    """Yield each change as its folder, its name in `mask`, and its path."""
    moved_out = {(n.watched, n.cookie) for n in events if n.mask & kernel.MOVED_FROM}
    moves = moved_out & {(n.watched, n.cookie) for n in events if n.mask & kernel.MOVED_TO}
    for folder, path, mask, cookie in events:
        if (folder, cookie) in moves:
            if mask & kernel.MOVED_FROM:
                yield folder, "move", path
        elif mask & APPEARED:
            yield folder, "create", path
        elif mask & (VANISHED | kernel.DELETE_SELF):
            yield folder, "delete", path
        elif mask & (kernel.MODIFY | kernel.ATTRIB):
            yield folder, "modify", path
        if mask & (APPEARED | VANISHED | kernel.CLOSE_WRITE):
            yield folder, "modify", folder


def _to_events(settings: Settings, events: list[FileEvent]) -> Iterator[tuple[str, Data]]:
    for (folder, word, path), _ in groupby(_changes(events)):
        if word in (settings.directories[folder].mask or _CHANGES):
            yield "watchdog", {"path": path_text(path), "change": _CHANGES[word]}


@beacon(
    Settings, EventType("watchdog", "Something changed in a folder.", "path change", complete=False)
)
def configure(settings: Settings) -> Watch:
    roots = dict.fromkeys(settings.directories, WatchedRoot(_MASK))
    to_events, hide_own = partial(_to_events, settings), settings.disable_during_state_run
    return Watch(partial(InotifyRelay, roots, to_events, hide_own=hide_own))
