"""The servers behind an HAProxy on this host."""

import csv
import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from sentinel.core.files import opened
from sentinel.host.system.haproxy_socket import SOCKET_HINT, ask, send_command
from sentinel.host.system.names import matching
from sentinel.model.errors import SentinelError, brief, suggest
from sentinel.model.kinds import Duration, between
from sentinel.model.units import format_duration
from sentinel.model.values import Data
from sentinel.plugin.context import Context
from sentinel.plugin.functions import function

SOCKET = "/run/haproxy/admin.sock"

#: A semicolon or a line break would begin another command.
Name = Annotated[
    str, matching("name in HAProxy", r"[\w.:-]{1,255}", "use letters, digits and _ . : -")
]
Socket = Annotated[str, matching("socket", r"/[^\0]{1,106}", "give its absolute path", "fixed")]


def _servers(path: str, backend: str) -> dict[str, Data]:
    if not (table := ask(path, "show stat -1 4 -1")).startswith("# pxname,"):
        raise SentinelError(f"{path} gave {brief(table)}", hint=SOCKET_HINT)
    rows = list(csv.DictReader(table.removeprefix("# ").splitlines()))
    if backend not in (backends := {row["pxname"] for row in rows}):
        raise SentinelError(f"HAProxy has no backend {backend}", hint=suggest(backend, backends))
    return {
        row["svname"]: {
            "status": row["status"],
            "serving": row["status"].startswith(("UP", "no check")) and row["weight"] != "0",
            "sessions": int(row["scur"] or 0) + int(row["qcur"] or 0),
            "weight": int(row["weight"] or 0),
        }
        for row in rows
        if row["pxname"] == backend
    }


def _server(path: str, backend: str, name: str) -> Data:
    if name not in (known := _servers(path, backend)):
        hint = suggest(name, known)
        raise SentinelError(f"the backend {backend} has no server {name}", hint=hint)
    return known[name]


def _wait_until(ctx: Context, socket: str, condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        # Asking the host also ends a job that was killed.
        if time.monotonic() > deadline or not ctx.host.exists(socket):
            return False
        time.sleep(0.1)
    return True


@function("reads", example="haproxy.list_servers web")
def list_servers(ctx: Context, backend: Name, socket: Socket = SOCKET) -> dict[str, Data]:
    """Return each server's `status`, `sessions` and `weight`, and whether it is `serving`."""
    return _servers(socket, backend)


@function("reads", example="haproxy.status web1 web")
def status(ctx: Context, name: Name, backend: Name, socket: Socket = SOCKET) -> Data:
    """Return one server's `status`, `sessions` and `weight`, and whether it is `serving`."""
    return _server(socket, backend, name)


@function("changes", idempotent=True, example="haproxy.set_state web1 web maint")
def set_state(
    ctx: Context,
    name: Name,
    backend: Name,
    state: Literal["ready", "drain", "maint"],
    socket: Socket = SOCKET,
) -> bool:
    """Set a server's state, without waiting for its sessions or its health check."""
    send_command(socket, f"set server {backend}/{name} state {state}")
    return True


@function("changes", idempotent=True, example="haproxy.drain web1 web")
def drain(
    ctx: Context,
    name: Name,
    backend: Name,
    socket: Socket = SOCKET,
    *,
    wait: Duration = 60,
    force: bool = False,
    min_serving: Annotated[int, between(0, 100_000)] = 1,
) -> Data:
    """Stop new traffic to a server, wait for its sessions to end, and put it in maintenance.

    It fails if fewer than `min_serving` others would be left. Sessions that outlast `wait` are a
    failure too, or with `force` are cut.
    """
    state = f"set server {backend}/{name} state"
    before = _server(socket, backend, name)
    if before["status"].startswith("MAINT") and not before["sessions"]:
        return before
    # Two drains at once must not each count on the other's server.
    with opened(Path(socket).parent, os.O_RDONLY) as folder:
        fcntl.flock(folder, fcntl.LOCK_EX)
        serving = {n for n, each in _servers(socket, backend).items() if each["serving"]}
        if name in serving and len(serving) <= min_serving:
            message = f"without {name}, {backend} would have {len(serving) - 1} server(s) serving"
            raise SentinelError(message, hint="bring others back, or lower min_serving")
        send_command(socket, f"{state} drain")

    def is_idle() -> bool:
        return not _server(socket, backend, name)["sessions"]

    if not _wait_until(ctx, socket, is_idle, wait) and not force:
        message = f"{name} still has sessions after {format_duration(wait)}"
        raise SentinelError(message, hint="raise wait, or cut them with force=true")
    # While it only drains, a client with a sticky session is still sent to it.
    send_command(socket, f"{state} maint")
    if force:
        send_command(socket, f"shutdown sessions server {backend}/{name}")
    return _server(socket, backend, name)


@function("changes", idempotent=True, example="haproxy.ready web1 web")
def ready(
    ctx: Context, name: Name, backend: Name, socket: Socket = SOCKET, *, wait: Duration = 60
) -> Data:
    """Return a server to its pool, and wait until HAProxy counts it as up."""
    send_command(socket, f"set server {backend}/{name} state ready")

    def is_serving() -> bool:
        return bool(_server(socket, backend, name)["serving"])

    if not _wait_until(ctx, socket, is_serving, wait):
        found = _server(socket, backend, name)["status"]
        raise SentinelError(f"{name} is still {found} after {format_duration(wait)}")
    return _server(socket, backend, name)
