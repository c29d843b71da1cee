"""One SSH connection, with the agent at its far end. Nothing that the target says is trusted."""

import contextlib
import os
import re
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from sentinel.host import file_operations
from sentinel.host.proxies.ssh.client import Client
from sentinel.model.errors import Refused, SentinelError
from sentinel.model.values import to_text

MAX_REPLY_BYTES = 4 << 20
#: The limits of one job.
MAX_CALLS = 200_000
MAX_SECONDS = 4 * 3600
CALL_SECONDS = 120
_HEARTBEAT = 10

_READY, _PASSWORD, _NO_PYTHON = "sentinel:ready", "sentinel:password", "sentinel:no-python"
_PYTHONS = "python3 /usr/libexec/platform-python python"


class ConnectionBroken(SentinelError):
    """The connection cannot be used any more."""


class _Reply(msgspec.Struct):
    #: Parsed only once its type is known, so that a short reply cannot become a huge value.
    value: msgspec.Raw = msgspec.Raw(b"null")
    problem: str = ""
    errno: int = 0
    path: str | None = None


def text_of(spelled: str) -> str:
    return to_text(spelled.encode("latin-1", "replace"))


def agent_source() -> bytes:
    """Return the agent, with the one module that it imports from Sentinel put in its place."""
    shared = Path(file_operations.__file__).read_bytes()
    agent = Path(__file__).with_name("agent.py").read_bytes()
    return re.sub(rb"from sentinel.host.file_operations import .*", lambda _: shared, agent)


def _command(client: Client, size: int) -> str:
    entry, sudo = client.target.entry, ""
    if entry.sudo or entry.sudo_user:
        asking = f"-S -p {_PASSWORD}" if entry.passwd else "-n"
        sudo = f"sudo {asking} -H -u {entry.sudo_user or 'root'} --"
    # The mark is in two parts, since sudo quotes a command that it refuses.
    boot = f'import sys; print("sentinel:" + "ready", flush=True); exec(sys.stdin.read({size}))'
    script = (
        f'for each in {_PYTHONS}; do python=$(command -v "$each") &&'
        ' "$python" -ISc "import sys; sys.exit(sys.hexversion < 0x3060000)" 2>/dev/null &&'
        f' exec {sudo} "$python" -IBSc {shlex.quote(boot)} "${{SSH_CONNECTION%% *}}" 2>&1;'
        f" done; echo {_NO_PYTHON}"
    )
    return f"exec sh -c {shlex.quote(script)}"


class Session:
    """Sends calls to the agent and reads its replies, within limits of time and size."""

    def __init__(self, client: Client, check: Callable[[], None]) -> None:
        """`check` raises if the job has been stopped."""
        self._client, self._check = client, check
        self._agent = agent_source()
        self._process = process = client.start(_command(client, len(self._agent)))
        assert process.stdin and process.stdout and process.stderr
        self._in, self._out = process.stdin.fileno(), process.stdout.fileno()
        self._err = process.stderr.fileno()
        os.set_blocking(self._in, False)
        self._unread, self._stderr = bytearray(), b""
        self._calls, self._end = 0, time.monotonic() + MAX_SECONDS
        self._failure: SentinelError | None = None
        self._is_greeted = False

    def greet(self, reply_type: Any) -> Any:
        """Start the agent, and return what it reports about its host."""
        entry = self._client.target.entry
        marks = [mark.encode() for mark in (f"{_READY}\n", _PASSWORD, _NO_PYTHON)]
        with self._abandon_on_failure():
            mark = self._exchange(b"", marks, 2 * entry.timeout)[1]
            if mark == marks[1] and entry.passwd:
                mark = self._exchange(f"{entry.passwd}\n".encode(), marks, 2 * entry.timeout)[1]
            if mark == marks[1]:
                raise Refused(f"sudo did not take the password of {entry.user}")
            if mark == marks[2]:
                hint = "run commands there with `sentinel ssh -r`, or ssh.raw"
                raise SentinelError(f"{entry.host} has no Python 3.6 or later", hint=hint)
            self._is_greeted = True
        return self._ask(self._agent, reply_type, entry.timeout)[0]

    def call(self, reply_type: Any, *call: Any, timeout: float = CALL_SECONDS) -> tuple[Any, int]:
        """Make one call. Return its value, as a `reply_type`, and the size of the reply."""
        return self._ask(msgspec.json.encode(call) + b"\n", reply_type, timeout)

    def _ask(self, request: bytes, reply_type: Any, timeout: float) -> tuple[Any, int]:
        with self._abandon_on_failure():
            self._calls += 1
            if self._calls > MAX_CALLS:
                raise ConnectionBroken(f"the job has made more than {MAX_CALLS} calls to its host")
            line = self._exchange(request, [b"\n"], timeout)[0]
            try:
                reply = msgspec.json.decode(line, type=_Reply)
                if not reply.problem:
                    return msgspec.json.decode(reply.value, type=reply_type), len(line)
            except (ValueError, RecursionError):
                raise ConnectionBroken("the host's answer is not in the agent's protocol") from None
        problem = text_of(reply.problem[:400])
        if reply.errno:
            raise OSError(reply.errno, problem, reply.path and text_of(reply.path[:4096]))
        raise SentinelError(problem)

    @contextlib.contextmanager
    def _abandon_on_failure(self) -> Iterator[None]:
        """End the session at any failure, since requests and replies would then be out of step."""
        if self._failure:
            raise self._failure
        try:
            yield
        except BaseException as error:
            self.abandon(
                error if isinstance(error, SentinelError) else ConnectionBroken("it was stopped")
            )
            raise

    def abandon(self, why: SentinelError) -> SentinelError:
        self._failure = why
        self.close(timeout=0)
        return why

    def _exchange(self, request: bytes, marks: list[bytes], timeout: float) -> tuple[bytes, bytes]:
        """Send a request and read up to one of the marks. Return the text read, and the mark."""
        unsent, started = memoryview(request), time.monotonic()
        deadline = min(started + timeout, self._end)
        next_heartbeat, searched = started + _HEARTBEAT, 0
        while True:
            for mark in () if unsent else marks:
                if (at := self._unread.find(mark, max(0, searched - len(mark)))) >= 0:
                    before = bytes(self._unread[:at])
                    del self._unread[: at + len(mark)]
                    return before, mark
            searched = 0 if unsent else len(self._unread)
            self._check()
            if self._out == self._err == -1:
                raise self._why_it_ended()
            if len(self._unread) > MAX_REPLY_BYTES:
                limit = MAX_REPLY_BYTES >> 20
                raise ConnectionBroken(f"the host's answer is larger than {limit} MiB")
            if (now := time.monotonic()) > deadline:
                raise ConnectionBroken(f"the host gave no answer within {now - started:.0f}s")
            if now > next_heartbeat and self._is_greeted and not unsent:
                unsent, next_heartbeat = memoryview(b"\n"), now + _HEARTBEAT
            unsent = self._transfer(unsent)

    def _transfer(self, unsent: memoryview) -> memoryview:
        poll = select.poll()
        for fd in (self._out, self._err):
            if fd >= 0:
                poll.register(fd, select.POLLIN)
        if unsent:
            poll.register(self._in, select.POLLOUT)
        for fd, _ in poll.poll(200):
            if fd == self._in:
                try:
                    unsent = unsent[os.write(fd, unsent[:65536]) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
            elif not (data := os.read(fd, 1 << 16)):
                self._out, self._err = (-1, self._err) if fd == self._out else (self._out, -1)
            elif fd == self._out:
                self._unread += data
            else:
                self._stderr = (self._stderr + data)[-8192:]
        return unsent

    def _why_it_ended(self) -> SentinelError:
        output = to_text(self._stderr + self._unread[-400:])
        if self._is_greeted:
            return ConnectionBroken("the connection was cut; the job may have acted in part")
        return self._client.failure(output)

    def close(self, timeout: float = 5) -> None:
        """Close the agent's input, which makes it clean up and exit."""
        if (process := self._process).returncode is not None:
            return
        assert process.stdin
        with process:
            process.stdin.close()
            try:
                process.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
