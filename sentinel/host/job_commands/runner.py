"""Runs one job's commands through the command server."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from io import BufferedIOBase

import msgspec

from sentinel.host.job_commands.client import CommandServer
from sentinel.host.job_commands.journal import Journal
from sentinel.host.job_commands.journal_file import JournalFile
from sentinel.host.job_commands.messages import Ending, Entry, Run, receive, send
from sentinel.model.errors import Invalid
from sentinel.model.names import derive_id
from sentinel.model.values import Data, normalise
from sentinel.plugin.host import Completed

#: The levels that a message adds around a checkpoint's value.
_WRAPPER_DEPTH = -4


class CommandRunner:
    def __init__(
        self,
        server: CommandServer,
        file: JournalFile | None,
        stopping: threading.Event,
        afterwards: contextlib.ExitStack,
    ) -> None:
        """Without a `file`, a command finishes after the minion's stop, but its job does not."""
        self._server, self._file = server, file
        self._stopping, self._afterwards = stopping, afterwards
        self.journal = Journal()

    @cached_property
    def _stream(self) -> BufferedIOBase:
        fd = self._afterwards.enter_context(self._file.created()) if self._file else None
        return self._afterwards.enter_context(self._server.connection(fd))

    def run(
        self,
        argv: Sequence[str],
        stdin: str,
        timeout: float | None,
        options: Data,
        running: Callable[[int], AbstractContextManager[object]],
    ) -> Completed:
        """`running` is entered with the command's pid, for as long as it runs."""
        key = derive_id(*argv)
        if entry := self.journal.recorded(key):
            return msgspec.convert(entry.value, Ending).result()
        kept, added = self.journal.unsent()
        command = normalise(list(argv)), normalise(stdin), timeout, normalise(options)
        send(self._stream, Run(key, *command, kept, [*map(_as_data, added)]))
        with running(receive(self._stream, int)):
            ending: Ending = receive(self._stream, Ending)
        if self._stopping.is_set() and self._file:
            # The process is about to exit, perhaps in the middle of whatever the job does next.
            # With no acknowledgement, the job goes on from here after the restart.
            threading.Event().wait()
        send(self._stream, True)
        self.journal.add_command(Entry(key, True, msgspec.to_builtins(ending)))
        return ending.result()


def _as_data(entry: Entry) -> Entry:
    try:
        return entry._replace(value=normalise(entry.value, _WRAPPER_DEPTH))
    except Invalid:
        return Entry("")  # It matches nothing, so the job does not resume.
