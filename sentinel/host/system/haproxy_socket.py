"""Commands to a running HAProxy, through its `stats socket`."""

import socket

from sentinel.model.errors import SentinelError

SOCKET_HINT = "haproxy.cfg needs `stats socket PATH level admin`"
_SECONDS = 10
_MAX_BYTES = 16 << 20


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
        raise SentinelError(message, hint=SOCKET_HINT) from None


def send_command(path: str, command: str) -> None:
    """Send a command that changes something. HAProxy answers only if it fails."""
    if answer := ask(path, command):
        hint = SOCKET_HINT if "Permission" in answer else None
        raise SentinelError(f"HAProxy refused `{command[:300]}`: {answer[:300]}", hint=hint)
