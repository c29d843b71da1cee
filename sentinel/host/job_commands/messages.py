"""What the minion and the command server send each other, and what a job's journal file holds.

The file's first line is the process id of the job's latest command. If the minion stopped during
that command, a second line has the journal. A later release must be able to read it.
"""

from io import BufferedIOBase
from typing import Any, NamedTuple

import msgspec

from sentinel.model.errors import Invalid, SentinelError, explain
from sentinel.model.values import Data, normalise
from sentinel.plugin.host import Completed, TimedOut


class Entry(NamedTuple):
    """A command or a checkpoint that a job has reached."""

    key: str
    is_finished: bool = False
    value: Any = None


class Run(msgspec.Struct):
    """Run a command. The reply is its pid or 0, then an `Ending`, which the minion acknowledges."""

    key: str
    argv: list[str]
    stdin: str
    timeout: float | None
    options: Data
    #: The server's copy of the journal keeps this many entries, and gets the others.
    kept: int
    added: list[Entry]


class Ending(msgspec.Struct, omit_defaults=True):
    """How a command ended, or why it did not start."""

    completed: Completed | None = None
    message: str = ""
    timed_out: bool = False
    errno: int | None = None
    filename: str | None = None

    @classmethod
    def of_error(cls, error: Exception) -> "Ending":
        if isinstance(error, OSError) and error.errno:
            return cls(None, str(error.strerror), False, error.errno, normalise(error.filename))
        return cls(None, normalise(explain(error)), isinstance(error, TimedOut))

    def result(self) -> Completed:
        if self.completed:
            return self.completed
        if self.errno:
            raise OSError(self.errno, self.message, self.filename)
        raise (TimedOut if self.timed_out else Invalid)(self.message)


class ServerGone(SentinelError):
    """The other side has closed the connection."""


def send(stream: BufferedIOBase, message: object) -> None:
    try:
        stream.write(msgspec.json.encode(message) + b"\n")
        stream.flush()
    except ConnectionError:
        raise _gone() from None


def receive(stream: BufferedIOBase, kind: Any) -> Any:
    try:
        if (line := stream.readline()).endswith(b"\n"):
            return msgspec.json.decode(line, type=kind)
    except ConnectionError:
        pass
    raise _gone()


def _gone() -> ServerGone:
    return ServerGone("the process that runs jobs' commands has ended; the command may have acted")
