"""On a central master: which minions are reached through which syndic."""

from collections.abc import Collection
from typing import NamedTuple

from sentinel.control.access.keyring import Keyring
from sentinel.core.config.settings import MasterSettings
from sentinel.core.store.connection import Reader
from sentinel.core.targeting import glob_matcher

#: Notified when a region's minions, or their presence, have changed.
TOPIC = "regions"


class Regional(NamedTuple):
    syndic: str
    #: Whether the minion is connected to its regional master.
    connected: bool


class _Snapshot(NamedTuple):
    #: The keys and the change count that it was computed from.
    keys: object
    change: int
    regional: dict[str, Regional]
    fleet: set[str]


class Regions:
    """The minions that syndics report, limited to the ids that each syndic's settings allow."""

    def __init__(self, db: Reader, keyring: Keyring, settings: MasterSettings) -> None:
        self._db = db
        self._keyring = keyring
        self._scopes = {
            name: list(map(glob_matcher, region.minions))
            for name, region in settings.syndics.items()
        }
        self._changes = 0
        self._snapshot = _Snapshot(None, 0, {}, set())

    def note_change(self, _: object = None) -> None:
        self._changes += 1

    def may_speak_for(self, minion: str) -> str | None:
        """Return the syndic that may report this id; None if it has a key here, or two syndics."""
        if minion in self._keyring.accepted or minion in self._scopes:
            return None
        names = [name for name, globs in self._scopes.items() if any(g(minion) for g in globs)]
        return names[0] if len(names) == 1 else None

    def _current(self) -> _Snapshot:
        snapshot, keys, change = self._snapshot, self._keyring.accepted, self._changes
        if snapshot.keys is not keys or snapshot.change != change:
            rows = self._db.query("SELECT syndic, minion, connected FROM regional_minions")
            regional = {
                minion: Regional(syndic, bool(connected))
                for syndic, minion, connected in rows
                if syndic in keys and self.may_speak_for(minion) == syndic
            }
            fleet = (keys.keys() - self._scopes) | regional.keys()
            snapshot = self._snapshot = _Snapshot(keys, change, regional, fleet)
        return snapshot

    def minions(self) -> dict[str, Regional]:
        return self._current().regional

    def fleet(self) -> Collection[str]:
        """Every id that a target can match. A syndic is not a minion."""
        return self._current().fleet if self._scopes else self._keyring.accepted
