"""Restarts the master when its keys have been changed, since its sockets hold the old ones."""

from pathlib import Path

from sentinel.bus.keys import HISTORY, JOURNAL, MasterKeys
from sentinel.model.errors import Halt


class KeysChanged(Halt):
    restart = True


class KeyWatch:
    def __init__(self, folder: Path, keys: MasterKeys) -> None:
        self._folder = folder
        self._keys = keys
        self._last_ctime: int | None = None

    def step(self) -> None:
        history = self._folder / HISTORY
        ctime = history.stat().st_ctime_ns if history.exists() else None
        if ctime != self._last_ctime or (self._folder / JOURNAL).exists():
            if MasterKeys(self._folder).history != self._keys.history:
                raise KeysChanged("the master's keys have been changed")
            self._last_ctime = ctime
