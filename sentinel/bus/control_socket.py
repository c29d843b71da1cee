"""The command line's side of the master's socket: one request, then a stream of replies."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from sentinel.core.config.settings import Paths
from sentinel.core.files import socket_address
from sentinel.model.errors import Refused, SentinelError, error_for
from sentinel.model.values import Data, check_size, normalise

MAX_REQUEST_BYTES = 8 << 20
#: An empty frame, which the master sends to keep a quiet connection open.
KEEP_ALIVE = bytes(4)


class Ask(msgspec.Struct):
    """A request for one operation. The reply is any number of `Item`s, and then an `End`."""

    operation: str
    arguments: Data
    #: The caller's `SUDO_USER`, or "" if it has none. An unprivileged master cannot read that.
    sudo_user: str | None = None


class Item(msgspec.Struct, tag="item"):
    value: Any


class End(msgspec.Struct, tag="end"):
    status: int = 0
    message: str = ""
    hint: str | None = None


class MasterDown(SentinelError):
    """No master is listening on the socket."""


def socket_path(paths: Paths) -> Path:
    return paths.run / "operations.sock"


def frame(message: Ask | Item | End) -> bytes:
    body = msgspec.msgpack.encode(message)
    return len(body).to_bytes(4, "big") + body


def read_frame(stream: BinaryIO, limit: int) -> bytes:
    while (header := stream.read(4)) == KEEP_ALIVE:
        pass
    length = int.from_bytes(header, "big")
    check_size("the request", length, limit)
    body = stream.read(length)
    if len(header) < 4 or len(body) < length:
        raise ConnectionResetError
    return body


def _connect(connection: socket.socket, paths: Paths) -> None:
    path = socket_path(paths)
    try:
        with socket_address(path) as address:
            connection.connect(address)
    except PermissionError:
        raise Refused(f"you may not use {path}", hint="run this as the master's user") from None
    except OSError:
        hint = "start `sentinel master` or `sentinel up`, or pass the same -c DIR as it has"
        raise MasterDown(f"no master is running for {paths.config}", hint=hint) from None


def remote_url() -> str | None:
    return os.environ.get("SENTINEL_URL")


@contextmanager
def _send(paths: Paths, request: bytes) -> Iterator[BinaryIO]:
    if url := remote_url():
        from sentinel.remote.tunnel import tunnelled

        with tunnelled(url, request) as stream:
            yield stream
        return
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        _connect(connection, paths)
        connection.sendall(request)
        yield stream


def ask(paths: Paths, operation: str, **arguments: Any) -> Iterator[Any]:
    sudo_user = normalise(os.environ.get("SUDO_USER", ""))
    request = frame(Ask(operation, normalise(arguments, depth=-8), sudo_user))
    check_size("the request", len(request), MAX_REQUEST_BYTES)
    decode = msgspec.msgpack.Decoder(Item | End).decode
    try:
        with _send(paths, request) as stream:
            while isinstance(reply := decode(read_frame(stream, 1 << 32)), Item):
                yield reply.value
    except ConnectionError:
        raise SentinelError("the master stopped before it had answered") from None
    if reply.status:
        raise error_for(reply.status)(reply.message, hint=reply.hint)
