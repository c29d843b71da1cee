"""Takes up a job that was running a command when the minion stopped."""

import threading
import time

import msgspec

from sentinel.host.job_commands.journal import CannotResume, Journal
from sentinel.host.job_commands.journal_file import JournalFile
from sentinel.host.job_commands.messages import Ending, Entry
from sentinel.host.running_jobs import RunningJob, Stopped
from sentinel.minion.job_inbox import QueuedJob
from sentinel.minion.job_queues import may_repeat
from sentinel.model.jobs import INTERRUPTED, Result
from sentinel.plugin.registry import safety_of

_POLL_INTERVAL = 0.05
_SHOWN_OUTPUT = 2000


class Resumption:
    def __init__(self, queued: QueuedJob, file: JournalFile) -> None:
        self._queued, self._file = queued, file
        self._entries: list[Entry] = []

    def await_command(self, running: RunningJob, stopping: threading.Event) -> None:
        """Raise `Stopped` if the minion stops first."""
        while (pid := self._file.running_command()) is not None:
            with running.child(pid):
                if stopping.wait(_POLL_INTERVAL):
                    raise Stopped

    def load_into(self, journal: Journal) -> None:
        """Raise `CannotResume` if running the job again could do something twice."""
        job, self._entries = self._queued.job, self._file.take()
        is_idempotent = may_repeat(job)
        if not (is_idempotent or (self._entries and safety_of(job.function).resumes)):
            raise CannotResume
        is_overdue = time.time() > self._queued.expires
        journal.replay(self._entries, is_idempotent=is_idempotent, is_overdue=is_overdue)

    def interruption(self) -> Result:
        """The result of a job that cannot resume. It says how the last command ended."""
        if not self._entries:
            return INTERRUPTED
        ending = msgspec.convert(self._entries[-1].value, Ending)
        how = ending.message
        if done := ending.completed:
            how = (
                f"exit code {done.retcode}\n{(done.stdout + done.stderr)[-_SHOWN_OUTPUT:]}".strip()
            )
        return Result.of(
            "interrupted",
            f"Interrupted by a restart; it has acted in part. Its last command ended with: {how}",
        )
