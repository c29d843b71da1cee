"""Where logins are logged: the journal or a file, as the settings say or as the host has it."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from sentinel.model.errors import Invalid
from sentinel.model.kinds import AbsolutePath
from sentinel.plugin.beacons import Source

USUAL_FILES = ("/var/log/auth.log", "/var/log/secure")
#: Every event of `ssh_auth` and `sudo` has these.
LINE_FIELDS = "line log_time read_time unconfirmed"


class AuthLog(msgspec.Struct, kw_only=True):
    """The settings of a beacon that follows the host's authentication log."""

    file: AbsolutePath | None = None
    journal: bool | None = None

    def __post_init__(self) -> None:
        if self.file and self.journal:
            raise Invalid("give `file` or `journal`, not both")

    def open(
        self, programs: Sequence[str], may_log: Callable[[int, str], bool] | None, position: Any
    ) -> Source:
        from sentinel.beacons import journal

        was_journal = position is not None and "cursor" in position
        automatic = self.journal is None and not self.file
        # At boot the minion may be up before the journal is; its backlog must not be skipped.
        if self.journal or (automatic and (was_journal or journal.is_readable())):
            selection = journal.from_programs(programs, may_log)
            return journal.JournalSource(selection, position if was_journal else None)
        from sentinel.beacons import tail

        if self.file:
            return tail.open_log(self.file, None if was_journal else position)
        was_file = position and "path" in position
        return tail.FileSource(list(USUAL_FILES), position if was_file else None)
