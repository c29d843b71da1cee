"""The one way that functions and states touch a machine.

Paths and output are text in the model's escape. Failures are OSError, as the system gives them.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from sentinel.model.errors import SentinelError


class TimedOut(SentinelError):
    """A program ran past its time limit, and was killed."""


class PlantedLink(SentinelError):
    def __init__(self, link: str) -> None:
        super().__init__(
            f"{link} is a link that its integrity baseline lacks, so nothing is written through it",
            hint=f"remove the link, or run `integrity.accept {link}` if it is meant",
        )


class Completed(NamedTuple):
    pid: int
    retcode: int
    stdout: str
    stderr: str


class FileInfo(NamedTuple):
    kind: Literal["file", "directory", "link", "other"]
    #: The permission bits alone.
    mode: int
    uid: int
    gid: int
    size: int
    atime: float
    mtime: float
    ctime: float
    inode: int


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    gecos: str
    home: str
    shell: str


class Group(NamedTuple):
    name: str
    gid: int
    members: list[str]


class Ownership(NamedTuple):
    """None keeps what a file has, or gives a new one the default."""

    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


UNCHANGED = Ownership()


class Identity(NamedTuple):
    """Whose rights a job has on its host, and where it looks for programs."""

    uid: int
    gid: int
    search_path: str


class Host(Protocol):
    #: A system's files alone: no service runs there, and the kernel is another system's.
    is_image: bool = False

    def run(
        self,
        argv: Sequence[str],
        *,
        stdin: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        group: str | None = None,
        umask: int | None = None,
        timeout: float | None = None,
        merge_stderr: bool = False,
    ) -> Completed: ...

    def which(self, program: str) -> str | None:
        """Looks in the sbin folders too."""

    def account(self, name_or_uid: str | int) -> Account | None: ...

    def group(self, name_or_gid: str | int) -> Group | None: ...

    def exists(self, path: str) -> bool: ...

    def stat(self, path: str, *, follow: bool = True) -> FileInfo | None:
        """None if nothing is there."""

    def read(self, path: str) -> bytes:
        """A regular file of up to 64 MiB."""

    def chunks(self, path: str) -> Iterator[bytes]:
        """A regular file of any size."""

    def write(
        self,
        path: str,
        content: Iterable[bytes],
        ownership: Ownership = UNCHANGED,
        *,
        check: Callable[[str], None] | None = None,
        suffix: str | None = None,
        like: str | None = None,
    ) -> None:
        """Replace a file atomically. A link at `path` is replaced, not followed.

        The new file has its owner, mode, ACL and other extended attributes before it has the name.
        `check` is given its temporary path, and raises to leave the old one in place. That path
        ends in `suffix`, or in the extension of `path`. With `like`, the owner, mode and
        attributes come from that file.
        """

    def overwrite(self, path: str, content: bytes) -> None:
        """For what cannot be replaced, such as the files in /proc."""

    def append_lines(self, path: str, content: bytes) -> None:
        """In place, so that other writers lose nothing. An unfinished last line is ended first."""

    def touch(self, path: str, atime: float | None, mtime: float | None) -> None: ...

    def set_ownership(self, path: str, ownership: Ownership) -> None:
        """Of a link itself, never of what it points to."""

    def names_in(self, folder: str) -> list[str]:
        """Sorted."""

    def make_directory(self, path: str, ownership: Ownership = UNCHANGED) -> None: ...

    def link(self, path: str, target: str) -> None:
        """Make a symbolic link, replacing atomically any file or link there."""

    def link_target(self, path: str) -> str: ...

    def real_path(self, path: str) -> str: ...

    def planted_link(self, path: str) -> str | None:
        """A link at `path`, or on the way to it, that was put in a watched path's place."""
        return None

    def baseline_ownership(self, path: str) -> Ownership:
        """The owner and mode that a repair gives back to a watched file. Else all None."""
        return UNCHANGED

    def rename(self, path: str, new_path: str) -> None: ...

    def remove(self, path: str) -> None:
        """A file, a link, or a folder with all that is in it."""


def path_to_change(host: Host, path: str) -> str:
    """The real path, for a change that follows links. A planted link is refused."""
    if link := host.planted_link(path):
        raise PlantedLink(link)
    return host.real_path(path)


class RemoteHost(Host):
    """Another machine. This process's own files, ids and network mean nothing there."""

    #: Called while it waits. It raises if the job has been stopped.
    check: Callable[[], None] = staticmethod(lambda: None)

    @abstractmethod
    def identity(self) -> Identity: ...

    @abstractmethod
    def scratch(self) -> str:
        """A private folder that goes when the job ends, however it ends."""

    @abstractmethod
    def discard_later(self, path: str) -> None:
        """Have this path go with that folder."""

    @abstractmethod
    def download(self, url: str, *, verify: bool) -> Iterator[bytes]:
        """As that host gets it."""

    @abstractmethod
    def close(self) -> None: ...
