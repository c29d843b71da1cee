"""The kernel's process events (linux/cn_proc.h): each fork, exec, change of user and exit."""

import contextlib
import errno
import os
import socket
import struct
import threading
from typing import NamedTuple

from sentinel.model.errors import SentinelError, explain

FORK, EXEC, UID, EXIT = 0x1, 0x2, 0x4, 0x80000000

NETLINK_CONNECTOR = 11
_SOL_NETLINK, _ADD_MEMBERSHIP, _DROP_MEMBERSHIP = 270, 1, 2
_SO_RCVBUFFORCE, _SO_MEMINFO = 33, 55
_PROCESS_GROUP = 1
_LISTEN, _IGNORE = 1, 2
#: Room for some 40,000 events. The kernel uses it only while they wait.
_BUFFER_BYTES = 16 << 20
_BATCH = 256
_REQUEST = struct.Struct("=IHHII IIIIHH I")
_EVENT = struct.Struct("=36x I4xQ IIII")


class KernelEvent(NamedTuple):
    kind: int
    time: int
    #: For a fork, these two are the parent.
    thread: int
    pid: int
    #: The child's thread and pid, or the real and effective user.
    first: int
    second: int


class Unavailable(SentinelError):
    """The kernel sends this process no events."""


class Connector:
    """The netlink socket on which the kernel reports process events."""

    def __init__(self, inherited: int | None) -> None:
        """`inherited` is a socket that was opened in the host's network namespace."""
        with contextlib.ExitStack() as cleanup:
            try:
                self._socket = cleanup.enter_context(_open(inherited))
                self._subscribe()
                works = self._receives_own_events()
            except OSError as error:
                raise Unavailable(explain(error)) from None
            if not works:
                raise Unavailable("none arrive")
            cleanup.pop_all()
        self.fileno = self._socket.fileno
        self._dropped = self._count_dropped()

    def _subscribe(self) -> None:
        self._socket.setblocking(False)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
        except PermissionError:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        # An inherited socket may be bound already, and hold an earlier listener's events.
        if not self._socket.getsockname()[0]:
            self._socket.bind((0, 0))
        self._socket.setsockopt(_SOL_NETLINK, _DROP_MEMBERSHIP, _PROCESS_GROUP)
        while not self.receive()[1]:
            pass
        self._socket.setsockopt(_SOL_NETLINK, _ADD_MEMBERSHIP, _PROCESS_GROUP)
        self._request(_LISTEN)

    def _request(self, operation: int) -> None:
        header = (_REQUEST.size, 3, 0, 0, 0)
        self._socket.send(_REQUEST.pack(*header, _PROCESS_GROUP, 1, 0, 0, 4, 0, operation))

    def _receives_own_events(self) -> bool:
        """Test the socket. In a pid namespace it stays silent, or reports other pids."""
        probe = threading.Thread()
        probe.start()
        probe.join()
        for _ in range(200):
            events, drained = self.receive()
            if any(e.kind == FORK and e[4:] == (probe.native_id, os.getpid()) for e in events):
                return True
            if drained:
                break
        return False

    def receive(self) -> tuple[list[KernelEvent], bool]:
        """Return a batch of events, and whether the queue is now empty."""
        events: list[KernelEvent] = []
        for _ in range(_BATCH):
            try:
                message, (sender, _) = self._socket.recvfrom(256)
            except BlockingIOError:
                return events, True
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
                continue
            if sender == 0 and len(message) >= _EVENT.size:
                events.append(KernelEvent._make(_EVENT.unpack_from(message)))
        return events, False

    def _count_dropped(self) -> int:
        counters = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
        return int(struct.unpack("=9I", counters)[-1])

    def take_dropped(self) -> int:
        """How many events did not fit, since the last call."""
        before, self._dropped = self._dropped, self._count_dropped()
        return (self._dropped - before) % (1 << 32)

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._request(_IGNORE)


def _open(inherited: int | None) -> socket.socket:
    if inherited is None:
        return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_CONNECTOR)
    duplicate = socket.socket(fileno=os.dup(inherited))
    if (duplicate.family, duplicate.proto) != (socket.AF_NETLINK, NETLINK_CONNECTOR):
        duplicate.close()
        raise Unavailable(f"descriptor {inherited} is not a netlink connector socket")
    return duplicate
