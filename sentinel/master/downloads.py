"""Serves the packages and the join script over HTTP, but only while a join command is valid.

None of the files is secret. The join command has the script's hash, and the script the packages'.
"""

import contextlib
import socket
import threading
import time
from collections import Counter
from pathlib import Path

from sentinel.bus.ports import cannot_listen
from sentinel.control.access import invitations
from sentinel.core.config.settings import MasterConfig, Paths
from sentinel.core.store.database import Store
from sentinel.model.errors import SentinelError

MAX_CLIENTS, MAX_CLIENTS_OF_AN_ADDRESS = 128, 32
#: For the request, and then for each stall in the download.
_TIMEOUT = 20.0
_MAX_REQUEST_BYTES = 8192
_CHECK_INTERVAL = 0.5


def downloads_folder(paths: Paths) -> Path:
    return paths.beside_state("downloads")


def _requested_name(connection: socket.socket) -> str | None:
    head, deadline = b"", time.monotonic() + _TIMEOUT
    while b"\r\n\r\n" not in head and len(head) < _MAX_REQUEST_BYTES:
        connection.settimeout(max(0.001, deadline - time.monotonic()))
        if not (received := connection.recv(_MAX_REQUEST_BYTES)):
            break
        head += received
    words = head.decode("latin-1").split(" ", 2)
    return words[1].removeprefix("/") if words[0] == "GET" and words[2:] else None


def _answer(connection: socket.socket, folder: Path) -> None:
    # The request only chooses among the folder's own files, so it never becomes part of a path.
    name = _requested_name(connection)
    path = next((each for each in folder.glob("[!.]*") if each.name == name), None)
    connection.settimeout(_TIMEOUT)
    if not path:
        connection.sendall(b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        return
    with path.open("rb") as file:
        connection.sendall(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % path.stat().st_size)
        connection.sendfile(file)


class DownloadServer:
    def __init__(self, config: MasterConfig, store: Store, address: str) -> None:
        self._store, self._folder = store, downloads_folder(config.paths)
        self._address = address, config.settings.download_port
        self._listener: socket.socket | None = None
        self._clients: Counter[str] = Counter()
        self._clients_lock = threading.Lock()
        self._may_have_changed = threading.Event()
        self.wake = self._may_have_changed.set
        store.listen(invitations.TOPIC, lambda _: self.wake())

    def step(self) -> None:
        self._may_have_changed.clear()
        if not (invitations.can_join(self._store) and self._folder.is_dir()):
            self.close()
            self._may_have_changed.wait()
            return
        with contextlib.suppress(TimeoutError, ConnectionError):
            connection, (peer, *_) = self._listen().accept()
            self._admit(connection, peer)

    def _listen(self) -> socket.socket:
        if not self._listener:
            host, port = self._address
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            try:
                self._listener = socket.create_server(
                    self._address, family=family, dualstack_ipv6=host == "::"
                )
            except OSError as error:
                reason = cannot_listen(host, port, "download_port", error.errno).message
                raise SentinelError(reason, hint="set `download_port` to a free port") from None
            self._listener.settimeout(_CHECK_INTERVAL)
        return self._listener

    def _admit(self, connection: socket.socket, peer: str) -> None:
        with self._clients_lock:
            is_full = self._clients.total() >= MAX_CLIENTS
            if is_full or self._clients[peer] >= MAX_CLIENTS_OF_AN_ADDRESS:
                connection.close()
                return
            self._clients[peer] += 1
        threading.Thread(target=self._serve, args=(connection, peer), daemon=True).start()

    def _serve(self, connection: socket.socket, peer: str) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                _answer(connection, self._folder)
        finally:
            with self._clients_lock:
                self._clients -= Counter([peer])

    def close(self) -> None:
        if self._listener:
            self._listener.close()
        self._listener = None
