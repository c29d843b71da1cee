"""Salt's `inotify` beacon: the kernel's events for files and folders, as they come."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons import inotify as kernel
from sentinel.beacons.file_watcher import FileEvent
from sentinel.beacons.inotify_relay import MERGE_DELAY, InotifyRelay, WatchedRoot, by_path
from sentinel.beacons.library._options import parse_regex
from sentinel.beacons.library._pattern_health import with_pattern_health
from sentinel.core.regexes.regex import Regex
from sentinel.core.regexes.time_limit import PatternTimeout
from sentinel.core.targeting import glob_matcher
from sentinel.model.errors import Invalid, brief, suggest
from sentinel.model.kinds import Duration, Kind, coerce
from sentinel.model.values import Data, path_text
from sentinel.plugin.beacons import EventType, Watch, beacon

_EVENT_NAMES = """
    access attrib close_nowrite close_write create delete delete_self ignored modify move_self
    moved_from moved_to open unmount
"""
_EVENTS: dict[str, int] = {name: getattr(kernel, name.upper()) for name in _EVENT_NAMES.split()}
_FLAGS = {
    "dont_follow": kernel.DONT_FOLLOW,
    "excl_unlink": kernel.EXCL_UNLINK,
    "onlydir": kernel.ONLYDIR,
    # Salt sets such a watch again at its next round, so it never really ends.
    "oneshot": 0,
}


def _parse_mask(value: object) -> int:
    known, words = _EVENTS | _FLAGS, {word.lower() for word in coerce(value, list[str])}
    for word in words - known.keys():
        raise Invalid(f"{brief(word)} is not an inotify event", hint=suggest(word, known))
    if not words & _EVENTS.keys():
        raise Invalid("it names no event", hint="add one, such as modify")
    return sum(known[word] for word in words)


def _parse_exclusion(value: object) -> Regex | Callable[[str], object]:
    options: Any = None
    if isinstance(value, dict) and len(value) == 1:
        ((value, options),) = value.items()
    text = coerce(value, str)
    if not coerce(options or {}, dict[str, bool]).get("regex"):
        return glob_matcher(text) if "*" in text else lambda path: path.startswith(text)
    return parse_regex(text)


class _File(msgspec.Struct, kw_only=True):
    mask: Annotated[int, Kind("events", _parse_mask)] = (
        kernel.CREATE | kernel.DELETE | kernel.MODIFY
    )
    recurse: bool = False
    auto_add: bool = False
    exclude: list[Annotated[Any, Kind("a prefix, glob or regex", _parse_exclusion)]] = []

    def is_excluded(self, path: str) -> bool:
        text = path_text(path)
        for exclusion in self.exclude:
            # After a timeout the path is reported, and the beacon is unhealthy.
            with contextlib.suppress(PatternTimeout):
                if exclusion.search(text) if isinstance(exclusion, Regex) else exclusion(text):
                    return True
        return False

    def root(self) -> WatchedRoot:
        # In Salt, auto_add brings creations with it, whatever the mask says.
        mask = self.mask | kernel.CREATE if self.auto_add else self.mask
        return WatchedRoot(mask, self.recurse, self.auto_add, self.is_excluded)


class Settings(msgspec.Struct, kw_only=True):
    files: Annotated[dict[str, Any], Kind("options by path", partial(by_path, _File))]
    coalesce: bool = False
    interval: Duration = 1.0
    disable_during_state_run: bool = False


def _to_events(coalesce: bool, events: list[FileEvent]) -> Iterator[tuple[str, Data]]:
    for watched, path, mask, _ in dict.fromkeys(events) if coalesce else events:
        name = next(name for name, bit in _EVENTS.items() if mask & bit)
        change = f"IN_{name.upper()}{'|IN_ISDIR' if mask & kernel.ISDIR else ''}"
        yield path_text(watched), {"path": path_text(path), "change": change}


@beacon(Settings, EventType("*", "The kernel reported a change under this path.", "path change"))
def configure(settings: Settings) -> Watch:
    roots = {path: file.root() for path, file in settings.files.items()}
    to_events, hide_own = partial(_to_events, settings.coalesce), settings.disable_during_state_run
    delay = settings.interval if settings.coalesce else MERGE_DELAY
    relay = partial(InotifyRelay, roots, to_events, hide_own=hide_own, merge_delay=delay)
    exclusions = (each for file in settings.files.values() for each in file.exclude)
    return Watch(
        with_pattern_health(relay, [each for each in exclusions if isinstance(each, Regex)])
    )
