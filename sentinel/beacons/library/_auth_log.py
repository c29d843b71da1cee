"""Where logins are logged: the journal or a file, as the settings say or as the host has it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from sentinel.beacons.log_settings import LogSettings
from sentinel.model.errors import Invalid
from sentinel.plugin.beacons import FollowLog, Parser, Source

if TYPE_CHECKING:
    from sentinel.beacons.journal import Selection

USUAL_FILES = ("/var/log/auth.log", "/var/log/secure")
#: Every event of `ssh_auth` and `sudo` has these.
LINE_FIELDS = "line log_time read_time unconfirmed"


class AuthLog(LogSettings, kw_only=True):
    """The settings of a beacon that follows the host's authentication log."""

    journal: bool | None = None

    def __post_init__(self) -> None:
        if (self.file or self.container) and self.journal:
            raise Invalid(f"give `{'file' if self.file else 'container'}` or `journal`, not both")

    def follow(
        self,
        programs: Sequence[str],
        open_parser: Callable[[Any], Parser],
        may_log: Callable[[int, str], bool] | None = None,
    ) -> FollowLog:
        def selection() -> "Selection":
            from sentinel.beacons import journal

            return journal.from_programs(programs, may_log)

        def open_source(position: Any) -> Source:
            from sentinel.beacons import journal, tail

            was_journal = position is not None and "cursor" in position
            if self._wants_journal(was_journal=was_journal):
                return journal.JournalSource(selection(), position if was_journal else None)
            if self.file or self.container:
                return self.open_files(None if was_journal else position)
            was_file = position and "path" in position
            return tail.FileSource(list(USUAL_FILES), position if was_file else None)

        def logs() -> "list[str | Selection]":
            if self._wants_journal(was_journal=False):
                return [selection()]
            return [*(self.log_patterns() if self.file or self.container else USUAL_FILES)]

        return FollowLog(open_source, open_parser, unwraps_containers=True, logs=logs)

    def _wants_journal(self, *, was_journal: bool) -> bool:
        from sentinel.beacons import journal

        is_automatic = self.journal is None and not (self.file or self.container)
        # At boot the minion may be up before the journal is; its backlog must not be skipped.
        return bool(self.journal or (is_automatic and (was_journal or journal.is_readable())))
