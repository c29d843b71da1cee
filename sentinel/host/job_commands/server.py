"""The command server: a process that is the parent of jobs' commands, and reads their output.

The minion starts it, and passes it a socket and a locked file for each job. It ends when the
minion has closed its standard input and the last command has finished.
"""

import contextlib
import os
import signal
import socket
import sys
import threading
from io import BufferedIOBase

import msgspec

from sentinel.host import processes
from sentinel.host.job_commands.messages import Ending, Entry, Run, ServerGone, receive, send
from sentinel.model.values import to_bytes


def _overwrite(file: int | None, content: bytes, *, flush: bool = False) -> None:
    """On a full disk the command still runs. Its job then cannot go on after a restart."""
    if file is not None:
        with contextlib.suppress(OSError):
            os.ftruncate(file, os.pwrite(file, content, 0))
            if flush:
                os.fsync(file)


def _run(stream: BufferedIOBase, file: int | None, run: Run) -> Ending:
    try:
        process = processes.start(run.argv, **run.options)
    except Exception as error:
        send(stream, 0)
        return Ending.of_error(error)
    _overwrite(file, b"%d\n" % process.pid)
    with contextlib.suppress(ServerGone):
        send(stream, process.pid)
    try:
        return Ending(processes.communicate(process, to_bytes(run.stdin), run.timeout))
    except Exception as error:
        return Ending.of_error(error)


def _serve_job(connection: int, file: int | None = None) -> None:
    journal: list[Entry] = []
    try:
        with (
            contextlib.suppress(ServerGone, ConnectionError),
            socket.socket(fileno=connection) as peer,
            peer.makefile("rwb") as stream,
        ):
            while True:
                run: Run = receive(stream, Run)
                ending = _run(stream, file, run)
                journal[run.kept :] = [*run.added, Entry(run.key, True, ending)]
                try:
                    send(stream, ending)
                    receive(stream, bool)
                except ServerGone:
                    # The minion acknowledges before it goes on, so the job has done nothing since.
                    _overwrite(file, b"0\n%s\n" % msgspec.json.encode(journal), flush=True)
                    raise
    finally:
        if file is not None:
            os.close(file)


def main() -> None:
    # At shutdown, each command gets the signal too. Its ending must still be written.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    minion = socket.socket(fileno=sys.stdin.fileno())
    while descriptors := socket.recv_fds(minion, 1, 2)[1]:
        threading.Thread(target=_serve_job, args=descriptors).start()


if __name__ == "__main__":
    main()
