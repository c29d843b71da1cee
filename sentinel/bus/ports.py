"""Addresses to listen on or dial, and what to say when one can't be had."""

import contextlib
import errno
import os
import socket

from sentinel.model.errors import Invalid, SentinelError


def endpoint(host: str, port: int) -> str:
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


class AddressUnavailable(SentinelError):
    """The host does not have the address to listen on, perhaps because it is still booting."""


def require_address(host: str, setting: str) -> None:
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except OSError as error:
        if isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL:
            hint = f"if it is wrong, correct `{setting}` in the master file"
            raise AddressUnavailable(f"{host} is no address of this host", hint=hint) from None


def cannot_listen(host: str, port: int, setting: str, code: int | None) -> Invalid:
    if code != errno.EADDRINUSE:
        return Invalid(
            f"cannot listen on {host} port {port}: {os.strerror(code or errno.EINVAL)}",
            hint=f"check `interface` and `{setting}` in the master file",
        )
    return Invalid(
        f"port {port} on {host} is taken by {_program_on(port)}",
        hint="stop it, or choose other ports: `publish_port: 14505` and `ret_port: 14506` in the "
        "master file, and `master_port: 14506` in each minion file",
    )


def _program_on(port: int) -> str:
    import psutil

    with contextlib.suppress(psutil.Error):
        for entry in psutil.net_connections("tcp"):
            if entry.status == "LISTEN" and entry.laddr and entry.laddr.port == port and entry.pid:
                return f"{psutil.Process(entry.pid).name()} (pid {entry.pid})"
    return "another program (Salt's master uses the same ports)"
