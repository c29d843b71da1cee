"""Applies edits of the guards in a settings file to a running daemon.

The guards are the settings that limit containment. Every other setting waits for the next start.
"""

import logging
from pathlib import Path

from sentinel.core.config.change_detection import ChangeDetector
from sentinel.core.config.loader import PROTECTING, load_master, load_minion, settings_files
from sentinel.core.config.settings import Role, SharedSettings
from sentinel.core.config.yamlfile import read_mapping
from sentinel.model.errors import Invalid, Place
from sentinel.model.problems import Problem, by_file, problem

log = logging.getLogger(__name__)

GUARDS: dict[Role, tuple[str, ...]] = {
    "master": (
        *("protected", "trusted_proxies", "block_private_addresses", "rule_budgets"),
        *("fleet_budgets", "minion_beacons"),
    ),
    "minion": (*PROTECTING, "protect_resolvers", "enforcers"),
}
#: The packages that use these settings reload them by themselves.
_RELOADED_ELSEWHERE = {"master": ("reactor",), "minion": ("beacons", "schedule")}
#: Seconds before a pending restart opens a ticket. An operator usually restarts soon after an edit.
_RESTART_GRACE = 3600


class GuardReloader:
    """Watches a daemon's settings. `problems` lists edits that are broken or need a restart."""

    def __init__(self, running: SharedSettings, folder: Path, role: Role) -> None:
        self._running, self._folder, self._role = running, folder, role
        self._changes = ChangeDetector()
        self.pause = self._changes.poll_interval
        #: What the files said at the start. A command such as `up` may run with other values.
        self._at_start: SharedSettings | None = None
        self._nonempty_files: set[Path] = set()
        self._is_first_check = True
        self.problems: list[Problem] = []

    def reload_if_changed(self) -> bool:
        """True if the files were read. The running settings are changed in place."""
        if not (self._is_first_check or self._changes.has_stable_change()):
            return False
        self._is_first_check = False
        self._changes.forget()
        self._changes.watch_all([self._folder / self._role, self._folder / f"{self._role}.d"])
        files = self._changes.watch_all(settings_files(self._folder, self._role))
        try:
            for path in files:
                read_mapping(path)
        except Invalid:
            return True  # The loaders of rules and beacons read these files too, and report it.
        try:
            self._apply(self._load(files))
        except Invalid as error:
            log.error("the guards stay as they were: %s", error)
            self.problems = by_file([error])
        return True

    def _load(self, files: list[Path]) -> SharedSettings:
        nonempty_files = {path for path in files if path.stat().st_size}
        for path in sorted(self._nonempty_files & set(files) - nonempty_files):
            hint = "restore it; if it is meant to be empty, write a comment in it"
            raise Invalid(
                "is empty, so the guards stay as they were", hint=hint, at=Place(str(path))
            )
        self._nonempty_files = nonempty_files
        return (load_master if self._role == "master" else load_minion)(self._folder).settings

    def _apply(self, loaded: SharedSettings) -> None:
        self._at_start = self._at_start or loaded
        for name in GUARDS[self._role]:
            if (value := getattr(loaded, name)) != (before := getattr(self._running, name)):
                log.info("%s has changed", name)
                if isinstance(before, list):
                    before[:] = value  # Other objects hold this list.
                else:
                    setattr(self._running, name, value)
        needing_restart = [
            name
            for name in loaded.__struct_fields__
            if name not in (*GUARDS[self._role], *_RELOADED_ELSEWHERE[self._role])
            and getattr(loaded, name) != getattr(self._at_start, name)
        ]
        reason = f"a change of {', '.join(needing_restart)} takes effect only at the next start"
        hint, at = f"restart the {self._role}", Place(str(self._folder / self._role))
        unapplied = problem("restart", reason, hint=hint, at=at, grace=_RESTART_GRACE)
        self.problems = [unapplied] if needing_restart else []
