"""The `process` beacon: programs that start, and ones that run from where none should."""

import os
import time
from collections import deque

import msgspec

from sentinel.beacons.library._options import matcher
from sentinel.beacons.library._processes import event_fields, procfs
from sentinel.beacons.library._processes.event_fields import PROCESS_FIELDS, effective_uid
from sentinel.beacons.library._processes.facts import Fact, Image, Method, Process, Start
from sentinel.model.kinds import AbsolutePath
from sentinel.model.values import Data
from sentinel.plugin.beacons import EventType, Watch, beacon

#: A program that hides by deleting its own file does so as it starts.
_SECOND_LOOK_NS = 2_000_000_000
_MAX_SECOND_LOOKS = 10_000


class Settings(msgspec.Struct, kw_only=True):
    starts: bool = True
    executables: list[AbsolutePath] = msgspec.field(default_factory=lambda: ["/*"])
    ignore: list[AbsolutePath] = []
    temporary: list[AbsolutePath] = msgspec.field(
        default_factory=lambda: ["/tmp", "/var/tmp", "/dev/shm", "/run/shm", "/run/lock"]
    )
    method: Method = "auto"


class _Reporter:
    def __init__(self, settings: Settings) -> None:
        self._starts = settings.starts
        self._is_wanted = matcher(settings.executables)
        self._is_ignored = matcher(settings.ignore)
        self._temporary = tuple(f"{folder.rstrip('/')}/" for folder in settings.temporary)
        self._recent: deque[tuple[Start, Image]] = deque(maxlen=_MAX_SECOND_LOOKS)

    def on_fact(self, fact: Fact) -> list[Data]:
        image = fact.process.image
        if not isinstance(fact, Start) or (image and self._is_ignored(image.path)):
            return []
        reasons = self._why_suspicious(fact.process, image) if image else []
        if image and not image.deleted:
            self._recent.append((fact, image))
        wanted = self._starts and self._is_wanted(image.path if image else "/")
        started = wanted and not _is_own_command(fact.process)
        if not (started or reasons):
            return []
        data = _describe(fact, image)
        events = [{"tag": "started", **data}] if started else []
        return [*events, {"tag": "suspicious", **data, "reasons": reasons}] if reasons else events

    def _why_suspicious(self, process: Process, image: Image) -> list[str]:
        if image.deleted and image.path.startswith("/memfd:"):
            # runc and LXC run a copy of themselves from memory, so that no container can alter it.
            runtime = image.path.startswith(("/memfd:runc_cloned:", "/memfd:crun_", "/memfd:lxc"))
            return [] if runtime and effective_uid(process) == 0 else ["memory"]
        checks = {"deleted": image.deleted, "temporary": image.path.startswith(self._temporary)}
        return [reason for reason, holds in checks.items() if holds]

    def delayed_events(self) -> list[Data]:
        events, due = [], time.monotonic_ns() - _SECOND_LOOK_NS
        while self._recent and self._recent[0][0].time < due:
            start, image = self._recent.popleft()
            process, gone = start.process, image._replace(deleted=True)
            running = None if process.exited else procfs.executable(process.pid)
            # An upgrade deletes the file too, but puts another in its place.
            replaced = running and os.path.lexists(f"/proc/{process.pid}/root{image.path}")
            if running and running[0] == gone and not replaced:
                reasons = self._why_suspicious(process, gone)
                events.append({"tag": "suspicious", **_describe(start, gone), "reasons": reasons})
        return events


def _describe(start: Start, image: Image | None) -> Data:
    process, uids = start.process, start.process.uids
    return {
        **event_fields.describe(process, image, start.time, uids.real if uids else None),
        **event_fields.sigma_fields(process, start.time),
        "uid": effective_uid(process),
        "parent": event_fields.outline(process.parent) if process.parent else None,
    }


def _is_own_command(process: Process) -> bool:
    """Whether the minion started it. Reporting that would make a rule that runs commands loop.

    A process whose parent has exited is a daemon, and no longer counts as the minion's.
    """
    for ancestor in process.ancestors():
        if ancestor.exited or ancestor.pid == os.getpid():
            return not ancestor.exited
    return False


_FIELDS = f"{PROCESS_FIELDS} uid as_user cwd parent parent_cmdline"


@beacon(
    Settings,
    EventType("started", "A program started.", _FIELDS, category="process"),
    EventType(
        "suspicious",
        "A program runs from a temporary folder, a deleted file or memory.",
        f"{_FIELDS} reasons",
        category="process",
    ),
)
def configure(settings: Settings) -> Watch:
    from sentinel.beacons.library._processes.source import process_beacon

    return process_beacon(_Reporter(settings), settings.method)
