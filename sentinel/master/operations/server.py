"""Serves operations on the master's Unix socket. The kernel identifies the caller."""

import contextlib
import logging
import os
import select
import socket
import struct
import threading
from collections.abc import Iterator
from typing import Any

import msgspec

from sentinel.bus import control_socket
from sentinel.bus.wire import MALFORMED
from sentinel.core.files import private_dir, socket_address
from sentinel.master.operations.table import OPERATIONS, perform
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, SentinelError, explain
from sentinel.model.values import normalise

log = logging.getLogger(__name__)

MAX_CLIENTS = 256
#: Administrators share an account through sudo, so each person has a limit below the account's.
_MAX_CLIENTS_OF_AN_ADMIN = 192
_MAX_CLIENTS_OF_A_USER = 16
_REQUEST_TIMEOUT = 10
_GATHERED_BYTES = 64 << 10
_PEER_CREDENTIALS = struct.Struct("iII")


class OperationServer:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._slots: dict[int, threading.BoundedSemaphore] = {}
        self._slots_by_name: dict[str, threading.BoundedSemaphore] = {}
        self._path = control_socket.socket_path(services.config.paths)
        private_dir(self._path.parent)
        self._path.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        with socket_address(self._path) as address:
            self._listener.bind(address)
        # Other users can open the socket only if a role could admit one of them.
        is_shared = services.authorizer.admits_local_users()
        self._path.parent.chmod(0o711 if is_shared else 0o700)
        self._path.chmod(0o666 if is_shared else 0o600)
        self._listener.listen(MAX_CLIENTS)
        self._closed = False

    def step(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            if self._closed:
                return
            raise
        raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
        pid, uid, _ = _PEER_CREDENTIALS.unpack(raw)
        limit = MAX_CLIENTS if uid in (0, os.geteuid()) else _MAX_CLIENTS_OF_A_USER
        if self._slots.setdefault(uid, threading.BoundedSemaphore(limit)).acquire(blocking=False):
            threading.Thread(target=self._serve, args=(connection, uid, pid), daemon=True).start()
            return
        with connection, contextlib.suppress(OSError):
            connection.send(
                control_socket.frame(
                    control_socket.End(1, f"the master is serving {limit} commands already")
                )
            )

    def _serve(self, connection: socket.socket, uid: int, pid: int) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.sendall(control_socket.frame(self._answer(connection, uid, pid)))
        finally:
            self._slots[uid].release()

    @contextlib.contextmanager
    def _slot_of(self, user: str) -> Iterator[None]:
        limit = _MAX_CLIENTS_OF_AN_ADMIN
        slots = self._slots_by_name.setdefault(user, threading.BoundedSemaphore(limit))
        if not slots.acquire(blocking=False):
            raise SentinelError(f"the master is serving {limit} commands of {user} already")
        try:
            yield
        finally:
            slots.release()

    def _answer(self, connection: socket.socket, uid: int, pid: int) -> control_socket.End:
        try:
            ask = _read_request(connection)
            principal = self._services.authorizer.of_process(uid, pid, ask.sudo_user)
            with self._slot_of(principal.name):
                replies = perform(self._services, principal, ask.operation, ask.arguments)
                buffer_size = _GATHERED_BYTES if OPERATIONS[ask.operation].gathered else 0
                _send_replies(connection, replies, buffer_size)
        except SentinelError as error:
            return control_socket.End(error.status, normalise(error.message), normalise(error.hint))
        except (ConnectionError, TimeoutError):
            raise
        except Exception as error:
            log.exception("an operation failed")
            return control_socket.End(1, normalise(explain(error)))
        return control_socket.End()

    def close(self) -> None:
        self._closed = True
        self._path.unlink(missing_ok=True)
        self._listener.shutdown(socket.SHUT_RDWR)


def _read_request(connection: socket.socket) -> control_socket.Ask:
    connection.settimeout(_REQUEST_TIMEOUT)
    with connection.makefile("rb") as stream:
        body = control_socket.read_frame(stream, control_socket.MAX_REQUEST_BYTES)
    connection.settimeout(None)
    try:
        return msgspec.msgpack.decode(body, type=control_socket.Ask)
    except MALFORMED as error:
        raise Invalid(f"the request is malformed: {error}") from None


def _send_replies(connection: socket.socket, replies: Iterator[Any], buffer_size: int) -> None:
    unsent, poller = bytearray(), select.poll()
    poller.register(connection, select.POLLHUP)
    try:
        for reply in replies:
            if reply is not None:
                unsent += control_socket.frame(control_socket.Item(reply))
            elif poller.poll(0):
                raise ConnectionResetError
            if unsent and (reply is None or len(unsent) > buffer_size):
                connection.sendall(unsent)
                unsent.clear()
    finally:
        connection.sendall(unsent)
