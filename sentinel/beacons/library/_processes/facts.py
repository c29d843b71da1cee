"""The state of a process, and the facts that a feed reports about it. Times are monotonic ns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MAX_ANCESTORS = 16
#: How processes are followed: `auto` uses the kernel's events if it can.
Method = Literal["auto", "polling"]


class Uids(NamedTuple):
    real: int
    effective: int

    @property
    def root(self) -> bool:
        return 0 in self


class Image(NamedTuple):
    """The file that a process runs, by its path in that process's own root."""

    path: str
    inode: int
    deleted: bool

    @classmethod
    def named(cls, shown: str, inode: int) -> "Image":
        path = shown.removesuffix(" (deleted)")
        return cls(path, inode, path != shown)


@dataclass(slots=True, eq=False)
class Process:
    """What a feed knows about one process."""

    pid: int
    parent: "Process | None" = None
    image: Image | None = None
    #: Its ids when it was created, last ran a program or was read from /proc. None if unknown.
    uids: Uids | None = None
    #: The threads that have changed their ids since. The kernel keeps ids for each thread.
    changed: dict[int, Uids] = field(default_factory=dict)
    #: It is root, or may have kept the right to become root again.
    may_be_root: bool = True
    #: When it was last read from /proc. Events from before then are out of date.
    read_at: int = 0
    threaded: bool = False
    exited: bool = False
    watched: bool = True

    def uids_of(self, thread: int) -> Uids | None:
        return self.changed.get(thread, self.uids)

    def ancestors(self) -> Iterator["Process"]:
        """Yield its ancestors, nearest first."""
        ancestor = self.parent
        for _ in range(MAX_ANCESTORS):
            if ancestor is None:
                return
            yield ancestor
            ancestor = ancestor.parent


class Start(NamedTuple):
    """A process began to run a program."""

    process: Process
    time: int


class RootGain(NamedTuple):
    """A process that was not root is now."""

    process: Process
    time: int
    #: By running a setuid program, by a system call in a running one, or it cannot be told.
    how: Literal["setuid", "call", "unknown"]
    #: The program that it gained root in; None if that could not be established.
    image: Image | None
    uid_before: int
    after: Uids


Fact = Start | RootGain
