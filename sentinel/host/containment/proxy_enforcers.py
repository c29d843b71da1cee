"""The enforcers of a proxy's leases."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from sentinel.core.atomic_write import replace_file
from sentinel.host.containment import reversible
from sentinel.host.containment.enforcer import SecondsLeft, Wanted, lasting
from sentinel.host.containment.reversible import MakeRoom, ReversibleEnforcer, read_record
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data
from sentinel.plugin.containment import EventuallyConsistentAction, ExpiringAction
from sentinel.plugin.proxy import Proxy

#: Follows the kind in the name of a record whose undo is not yet confirmed.
UNCONFIRMED = "-unconfirmed"


class EventuallyConsistentEnforcer(ReversibleEnforcer):
    """Enforces an action on a system whose reads lag behind its writes, as AWS's do.

    A write that the system has accepted counts as done. An undo record is kept after its undo,
    until a late enough read confirms it.
    """

    def __init__(
        self,
        kind: str,
        action: EventuallyConsistentAction,
        folder: Path,
        make_room: MakeRoom,
        check_interval: float,
    ) -> None:
        super().__init__(kind, action, folder, make_room, check_interval)
        self._lagging_action = action

    def _unconfirmed_path(self, record: Path) -> Path:
        return record.with_name(f"{self._kind}{UNCONFIRMED}{record.suffix}")

    def _read_original(self, subject: str) -> Data:
        found = self._action.read_original(subject)
        earlier = self._unconfirmed_path(self._path(subject))
        if not earlier.exists():
            return found
        return self._lagging_action.original_after_undo(found, read_record(earlier).original)

    def _contain(self, subject: str) -> None:
        if (path := self._path(subject)).exists():
            original = read_record(path).original
            if (updated := self._lagging_action.with_new_parts(subject, original)) != original:
                self._make_room()
                replace_file(path, msgspec.json.encode(reversible.UndoRecord(subject, updated)))
        super()._contain(subject)

    def _verify(self, subject: str) -> None:
        """A read now would prove nothing, so the next check for drift verifies the change."""

    def _retire(self, record: Path) -> None:
        record.touch()
        record.replace(self._unconfirmed_path(record))

    def drift(self, wanted: SecondsLeft) -> str | None:
        for path in self._folder.glob(f"{self._kind}{UNCONFIRMED}.*"):
            if abs(time.time() - path.stat().st_mtime) < self._lagging_action.read_lag:
                continue
            record = read_record(path)
            in_use = self._path(record.subject)
            action = self._lagging_action
            if not in_use.exists() and action.is_still_contained(record.subject, record.original):
                path.replace(in_use)  # With no lease, it is undone again.
            else:
                path.unlink()
        return super().drift(wanted)


class ExpiringEnforcer(ReversibleEnforcer):
    """Enforces an action that has a timeout, and keeps the timeout equal to the leases' end."""

    #: The leases of the change under way. Each call to the other system takes time, so the time
    #: left is read just before it.
    _wanted: Wanted

    def _original(self, subject: str, record: Path) -> Data:
        deadline = time.monotonic() + self._wanted.of([subject])[subject]
        return super()._original(subject, record) | {"deadline": deadline}

    def enforce(self, subjects: Collection[str], wanted: Wanted) -> None:
        self._wanted = wanted
        super().enforce(subjects, wanted)

    def undo(self, subjects: Collection[str], wanted: Wanted) -> None:
        self._wanted = wanted
        super().undo(subjects, wanted)
        # A lease that remains may end sooner than the one that was released.
        for subject in lasting(wanted.of(subjects)):
            # If the system cannot be reached now, a check for drift corrects the timeout.
            with suppress(SentinelError):
                self._contain(subject)

    def repair(self, wanted: Wanted) -> str | None:
        self._wanted = wanted
        return super().repair(wanted)

    def match(self, wanted: Wanted) -> None:
        self._wanted = wanted
        super().match(wanted)


class ProxyEnforcers(dict[str, ReversibleEnforcer]):
    """The enforcer of each of a proxy's actions, by kind of lease."""

    def __init__(
        self, proxy: Proxy, check_network: Callable[[str], None], folder: Path, make_room: MakeRoom
    ) -> None:
        self._folder = folder
        for kind, action in proxy.containment_actions(check_network).items():
            interval = proxy.watch_interval
            if isinstance(action, EventuallyConsistentAction):
                self[kind] = EventuallyConsistentEnforcer(kind, action, folder, make_room, interval)
            elif isinstance(action, ExpiringAction):
                self[kind] = ExpiringEnforcer(kind, action, folder, make_room, interval)
            else:
                self[kind] = ReversibleEnforcer(kind, action, folder, make_room, interval)

    def with_undo_records(self) -> set[str]:
        names = reversible.kinds_with_records(self._folder)
        return {name.removesuffix(UNCONFIRMED) for name in names}
