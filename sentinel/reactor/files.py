"""Reads the files that rules are made from, as they are now or as they last were good."""

import os
from pathlib import Path

from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.unused_settings import lost_folder
from sentinel.core.config.yamlfile import read_text
from sentinel.core.store.last_good import LastGood
from sentinel.model.errors import Invalid, Place
from sentinel.model.values import normalise, to_bytes

#: Stored as the last good version of an emptied file, which is then reported after a restart too.
_WAS_EMPTIED = "# emptied\n"


class RuleFiles:
    """Reads rule files, notes them for change detection, and falls back on stored versions."""

    def __init__(self, changes: ChangeDetector, last_good: LastGood) -> None:
        self.changes = changes
        self._last_good = last_good
        #: While this is set, a file that has a last good version is read as that version.
        self.use_last_good = False
        #: The texts that have been read, by path. The loader gives each of its attempts a new one.
        self.texts: dict[str, str] = {}
        #: A warning for each file that had content and now has none.
        self.emptied: list[Invalid] = []

    def last_good(self, path: Path) -> str | None:
        return self._last_good.texts.get(key_of(path))

    def lost_in(self, folder: Path) -> list[Path]:
        """The files below the folder whose last good versions must stand in for them."""
        known = (Path(os.fsdecode(to_bytes(key))) for key in self._last_good.texts)
        return sorted(path for path in known if path.is_relative_to(folder) and lost_folder(path))

    def exists(self, path: Path) -> bool:
        is_there = self.changes.watch(path).exists()
        return is_there or (self.use_last_good and self.last_good(path) is not None)

    def read(self, path: Path) -> str:
        earlier = self.last_good(self.changes.watch(path))
        if self.use_last_good and earlier is not None:
            text = earlier
        elif earlier is not None and (error := lost_folder(path)):
            raise error
        else:
            text = read_text(path)
        self.texts[key_of(path)] = text
        if earlier and earlier.strip() and not text.strip():
            # The user may have meant to stop its rules. But a full disk empties files too.
            hint = "restore it; if it is meant to be empty, delete it or write a comment in it"
            message = "has become empty, so the rules that it held are gone"
            self.emptied.append(Invalid(message, hint=hint, at=Place(str(path))))
            self.texts[key_of(path)] = _WAS_EMPTIED
        return text


def key_of(path: Path | str) -> str:
    """A path as text that can be stored, whatever bytes it holds."""
    return str(normalise(str(path)))
