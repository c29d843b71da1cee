"""What a daemon tells systemd, as sd_notify(3) describes it. Without systemd it does nothing."""

import contextlib
import faulthandler
import math
import os
import socket
import sys
import time

_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_PINGS_PER_TIMEOUT = 6


def logs_to_journal() -> bool:
    stderr = os.fstat(sys.stderr.fileno())
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"


class ServiceManager:
    def __init__(self) -> None:
        # A job's command must not inherit them, or a daemon that it starts would use them.
        self._variables = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
        timeout = int(self._variables.get("WATCHDOG_USEC", 0)) / 1e6
        self.ping_interval = timeout / _PINGS_PER_TIMEOUT or math.inf
        self._last_ping = time.monotonic()
        if timeout:
            faulthandler.enable()  # The watchdog's SIGABRT then logs where each thread is.

    def _send(self, *lines: str) -> None:
        if address := self._variables.get("NOTIFY_SOCKET"):
            address = "\0" + address[1:] if address.startswith("@") else address
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
            ):
                manager.sendto("\n".join(lines).encode(errors="replace"), address)

    def report_status(self, status: str) -> None:
        self._send(f"STATUS={' '.join(status.split())}")

    def report_ready(self) -> None:
        self._send("READY=1", "STATUS=Running")

    def is_ping_due(self) -> bool:
        return time.monotonic() - self._last_ping >= self.ping_interval

    def ping(self) -> None:
        self._last_ping = time.monotonic()
        self._send("WATCHDOG=1")

    def prepare_restart(self) -> dict[str, str]:
        """Return the environment for the program that takes over this process."""
        self._send("WATCHDOG=1", "STATUS=Restarting")
        return {**os.environ, **self._variables}
