"""Which paths are watched, and which of them may be quoted."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from sentinel.beacons.file_watcher import ancestors, normalise_path
from sentinel.beacons.library._integrity import accounts
from sentinel.beacons.library._integrity.settings import Settings
from sentinel.beacons.own_writes import is_within, resolve_parent
from sentinel.host.snapshots import Snapshot
from sentinel.host.system.secret_files import is_secret, matcher
from sentinel.model.values import Data, os_path, path_text


class Scope:
    """The watched paths: everything below the roots that is not excluded."""

    def __init__(self, roots: Iterable[str], exclude: list[str], own_data: str) -> None:
        #: Each root, with its real path.
        self.roots = {root: resolve_parent(root) for root in roots}
        self._exclude = exclude
        self._excluded = matcher(exclude)
        self._own_data = own_data

    @classmethod
    def of(cls, settings: Settings, state: Path) -> "Scope":
        configured = [normalise_path(os_path(path)) for path in settings.paths]
        roots = [*configured, *filter(None, map(_trusted_target, configured))]
        # Watching the stores would make each event the cause of the next.
        return cls(roots, settings.exclude, os.path.realpath(state.parent))

    def view(self) -> Data:
        return {"roots": sorted(map(path_text, self.roots)), "exclude": self._exclude}

    def earlier(self, view: Data) -> "Scope":
        return Scope(map(os_path, view.get("roots", ())), view.get("exclude", []), self._own_data)

    def real_path(self, path: str) -> str | None:
        """The path with only its root resolved. None if it is under no root."""
        for root in (path, *ancestors(path)):
            if real := self.roots.get(root):
                return real + path[len(root) :]
        return None

    def covers(self, path: str) -> bool:
        real = self.real_path(path)
        return bool(real and not is_within(real, self._own_data) and not self._excluded.match(path))


def _trusted_target(path: str) -> str | None:
    """Where a link of root's or of this user's points. Anyone else's could point at anything."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    is_trusted = stat.S_ISLNK(status.st_mode) and status.st_uid in (0, os.geteuid())
    target = os.path.realpath(path) if is_trusted else None
    return None if not target or is_within(target, "/proc") or target == "/" else target


class Secrecy:
    """Decides which files' content may appear in events."""

    def __init__(self, settings: Settings) -> None:
        self._listed_secret = matcher(settings.secret)
        self._listed_not_secret = matcher(settings.not_secret)

    def is_secret(self, path: str, *versions: Snapshot | None) -> bool:
        if self._listed_secret.match(path):
            return True
        # Password hashes are taken out of the account files.
        if self._listed_not_secret.match(path) or accounts.holds_hashes(path):
            return False
        return is_secret(path, [version.mode for version in versions if version], _mode_of)

    def may_quote(self, path: str, content: bytes, *versions: Snapshot | None) -> bool:
        if b"\0" in content or b"PRIVATE KEY" in content:
            return False
        return not self.is_secret(path, *versions)


def _mode_of(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mode
    except OSError:
        return None
