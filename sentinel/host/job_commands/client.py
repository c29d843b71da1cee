"""The minion's side of the command server."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from io import BufferedIOBase

#: An unused server ends after this long, which gives its memory back.
_IDLE_SECONDS = 60
#: The process ids of the servers that this process has started, while they run.
server_pids: set[int] = set()


def _await_end(server: subprocess.Popen[bytes]) -> None:
    server.wait()
    server_pids.discard(server.pid)


class CommandServer:
    """Starts the server when a job first needs it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._control: socket.socket | None = None
        self._last_used = 0.0

    def _start(self) -> socket.socket:
        ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        # Neither flag lets it import from the working directory.
        flag = "-I" if sys.flags.isolated else "-P"
        with theirs:
            process = subprocess.Popen(
                [sys.executable, flag, "-m", "sentinel.host.job_commands.server"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        server_pids.add(process.pid)
        threading.Thread(
            target=_await_end, args=(process,), name="command server", daemon=True
        ).start()
        return ours

    def _pass_on(self, descriptors: list[int]) -> None:
        with self._lock:
            self._last_used = time.monotonic()
            if self._control:
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(self._control, [b"+"], descriptors)
                    return
                self._control.close()
            self._control = self._start()
            socket.send_fds(self._control, [b"+"], descriptors)

    @contextlib.contextmanager
    def connection(self, journal_file: int | None) -> Iterator[BufferedIOBase]:
        """A stream for one job's commands."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._pass_on([fd for fd in (theirs.fileno(), journal_file) if fd is not None])
            stream = ours.makefile("rwb")
            try:
                yield stream
            finally:
                with contextlib.suppress(ConnectionError):
                    stream.close()

    def close_if_idle(self, seconds: float = _IDLE_SECONDS) -> None:
        """The server goes on serving the jobs that it has."""
        with self._lock:
            if self._control and time.monotonic() - self._last_used >= seconds:
                self._control.close()
                self._control = None
