"""HAProxy's runtime interface, over its admin socket."""

import csv
import socket

from sentinel.model.errors import SentinelError, brief, suggest
from sentinel.model.values import Data

_SECONDS = 10
_MAX_BYTES = 16 << 20
_SOCKET_HINT = "haproxy.cfg needs `stats socket PATH level admin`"


def ask(path: str, command: str) -> str:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_SECONDS)
            connection.connect(path)
            connection.sendall(f"{command}\n".encode())
            with connection.makefile("rb") as answer:
                return answer.read(_MAX_BYTES).decode(errors="replace").strip()
    except OSError as error:
        message = f"HAProxy does not answer at {path}: {error.strerror or error}"
        raise SentinelError(message, hint=_SOCKET_HINT) from None


def send_command(path: str, command: str) -> None:
    """Send a command that changes something. HAProxy answers only if it fails."""
    if answer := ask(path, command):
        hint = _SOCKET_HINT if "Permission" in answer else None
        raise SentinelError(f"HAProxy refused `{command}`: {answer[:300]}", hint=hint)


def servers(path: str, backend: str) -> dict[str, Data]:
    if not (table := ask(path, "show stat -1 4 -1")).startswith("# pxname,"):
        raise SentinelError(f"{path} gave {brief(table)}", hint=_SOCKET_HINT)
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


def server(path: str, backend: str, name: str) -> Data:
    if name not in (known := servers(path, backend)):
        hint = suggest(name, known)
        raise SentinelError(f"the backend {backend} has no server {name}", hint=hint)
    return known[name]
