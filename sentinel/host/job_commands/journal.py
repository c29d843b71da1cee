"""What a job has done so far: its commands, and the results of its checkpoints.

A job that the minion's stop cut off during a command is run again from its start. The journal then
answers for all that it had done, so nothing is done twice.
"""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from sentinel.host.job_commands.messages import Entry

Value = TypeVar("Value")


class CannotResume(BaseException):
    """The job would do something else than before. It is no Exception, so that it ends the job."""


class Journal:
    """One job's journal. Only that job's thread uses it."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        #: How many of the first entries the command server has.
        self._sent = 0
        self._to_replay: deque[Entry] = deque()
        self._may_differ = self._is_overdue = False

    def replay(self, entries: list[Entry], *, is_idempotent: bool, is_overdue: bool) -> None:
        """A job that is overdue reports what it has done, but starts no further checkpoint."""
        self._to_replay = deque(entries)
        self._may_differ, self._is_overdue = is_idempotent, is_overdue and not is_idempotent

    def require_replayed(self) -> None:
        """Raise unless the job has reached the command at which it was cut off."""
        if self._to_replay and not self._may_differ:
            raise CannotResume
        self._to_replay.clear()

    def recorded(self, key: str) -> Entry | None:
        """The entry from before the restart, which is then part of this journal."""
        if not self._to_replay or self._to_replay[0].key != key:
            self.require_replayed()
            return None
        self._entries.append(entry := self._to_replay.popleft())
        return entry

    def checkpoint(self, key: str, compute: Callable[[], Value], resumes: bool) -> Value:
        position = len(self._entries)
        if not (entry := self.recorded(key)):
            if self._is_overdue:
                raise CannotResume
            self._entries.append(Entry(key))
        elif entry.is_finished:
            value: Value = entry.value
            return value
        elif not resumes:
            self.require_replayed()
        # The result stands for all the commands and checkpoints within.
        self._entries[position:] = [Entry(key, True, value := compute())]
        self._sent = min(self._sent, position)
        return value

    def unsent(self) -> tuple[int, list[Entry]]:
        return self._sent, self._entries[self._sent :]

    def add_command(self, entry: Entry) -> None:
        """The server has added it too, after what `unsent` gave."""
        self._entries.append(entry)
        self._sent = len(self._entries)
