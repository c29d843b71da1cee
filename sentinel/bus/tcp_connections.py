"""The TCP connections under the bus socket.

ZeroMQ limits a frame but not a message, so a peer could fill memory with one that never ends, and
it has no way to hang up on a peer. Both are done here, through the connection's descriptor.
"""

import contextlib
import select
import socket
import struct
from collections.abc import Iterator

from sentinel.model.network import Address, parse_address

#: What may have arrived without being handed over: every stream's batch, with room to spare.
MAX_UNDELIVERED_BYTES = 16 << 20
#: More than CURVE and the framing add to a frame.
_FRAME_OVERHEAD = 64
_EVENTS_PER_POLL = 4096
_TCP_INFO_BYTES_RECEIVED = struct.Struct("128xQ")


class ActivityPoller:
    """Tells on which connections bytes have arrived, in one call for all of them."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self.close = self._poller.close

    def watch(self, fd: int) -> None:
        """Watch a descriptor until it is closed."""
        # ZeroMQ has read the bytes by the time we ask, and the kernel reports an edge only while
        # something that was asked for holds. Being writable does.
        with contextlib.suppress(OSError):
            self._poller.register(fd, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)

    def poll_active(self) -> set[int]:
        active: set[int] = set()
        while True:
            known = len(active)
            active.update(dict(events := self._poller.poll(0, _EVENTS_PER_POLL)))
            if len(events) < _EVENTS_PER_POLL or len(active) == known:
                return active


class TcpConnection:
    """One of ZeroMQ's accepted connections, reached through its descriptor."""

    def __init__(self, fd: int, port: int) -> None:
        self.fd = fd
        self._port = port
        self._peer: object = None
        self._delivered = 0
        self._received = 0

    @contextlib.contextmanager
    def _borrow_socket(self) -> Iterator[socket.socket]:
        """Wrap the descriptor in a socket. Raises OSError if it has been closed or reused."""
        # No dup: closing a copy of some other file's descriptor would drop that file's locks.
        borrowed = socket.socket(fileno=self.fd)
        try:
            local, peer = borrowed.getsockname(), borrowed.getpeername()
            self._peer = self._peer or peer
            if local[1:2] != (self._port,) or peer != self._peer:
                raise OSError("the descriptor is another connection's now")
            yield borrowed
        finally:
            borrowed.detach()

    def peer_address(self) -> Address | None:
        """The peer's address, or None if the connection has been closed."""
        with contextlib.suppress(OSError), self._borrow_socket() as connection:
            return parse_address(connection.getpeername()[0])
        return None

    def note_delivered(self, size: int) -> None:
        self._delivered += size + _FRAME_OVERHEAD

    def has_moved(self) -> bool:
        """Whether bytes have arrived since the last call."""
        before, layout = self._received, _TCP_INFO_BYTES_RECEIVED
        with contextlib.suppress(OSError, struct.error), self._borrow_socket() as connection:
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, layout.size)
            (self._received,) = layout.unpack(info)
        # Overhead is overestimated, and the excess must not pile up into an allowance.
        self._delivered = min(self._delivered, self._received)
        return self._received != before

    def is_overfull(self) -> bool:
        return self._received - self._delivered > MAX_UNDELIVERED_BYTES

    def hang_up(self) -> None:
        with contextlib.suppress(OSError), self._borrow_socket() as connection:
            # Reset rather than close, so that data already received is thrown away too.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RDWR)
