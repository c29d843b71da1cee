"""`master` and `minion`, and what every foreground daemon needs: a log and a clean stop."""

import logging
import os
import select
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial

from sentinel.cli.command import Command
from sentinel.cli.logs import start_logging
from sentinel.core.allocator import keep_heap_small, return_free_pages
from sentinel.core.backoff import Backoff
from sentinel.core.config.loader import load_master, load_minion
from sentinel.core.config.settings import MasterConfig, MinionConfig, Role
from sentinel.core.config.startup_checks import preflight
from sentinel.core.store.connection import StoreFull, StoreUnavailable, UpgradeCopyFailed
from sentinel.model.errors import Halt

log = logging.getLogger("sentinel")

_TRIM_INTERVAL = 10.0
#: A thread gives up Python's lock at each query and message. Beside a busy thread, it then waits
#: this long to get it back. With the default of 5 ms, a flood would slow every other thread.
_SWITCH_INTERVAL = 0.001


class Lifetime:
    """A daemon's lifetime, which ends at SIGTERM or SIGINT, or when a thread raises `Halt`."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._halt: Halt | None = None
        self._signalled = False
        self._trimmed = time.monotonic()
        sys.setswitchinterval(_SWITCH_INTERVAL)
        signal.set_wakeup_fd(self._write)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def halt(self, reason: Halt) -> None:
        self._halt = self._halt or reason
        os.write(self._write, b"!")

    def wait(self, timeout: float) -> bool:
        """Return True once the daemon must stop. As the main thread is idle, also trim the heap."""
        if time.monotonic() >= self._trimmed + _TRIM_INTERVAL:
            return_free_pages()
            self._trimmed = time.monotonic()
        return bool(select.select([self._read], [], [], timeout)[0])

    def run(self, daemon: Callable[[], AbstractContextManager[object]]) -> int:
        """Wait for a store that is unavailable or full, and then run the daemon until the end."""
        backoff = Backoff(0.05, 2)
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(daemon())
                    break
                except Halt as error:
                    self.halt(error)
                except (StoreUnavailable, StoreFull, UpgradeCopyFailed) as error:
                    if backoff.is_new(error.message):
                        hint = f"\n  hint: {error.hint}" if error.hint else ""
                        log.error("%s; waiting for it%s", error.message, hint)
                if self.wait(backoff.next_delay()):
                    break
            while not self.wait(_TRIM_INTERVAL):
                pass
        return self.finish()

    def finish(self) -> int:
        if self._halt and not self._signalled:
            if not self._halt.restart:
                raise self._halt
            # Restart the whole process: recovery from a crash is the best tested path.
            log.warning("%s; starting afresh", self._halt.message)
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        return 0


def _prepare(command: Command, config: MasterConfig | MinionConfig, role: Role) -> None:
    preflight(config.paths, role)
    level = command.log_level or config.settings.log_level
    start_logging(level, config.settings.log_format, config.notices)


def master(command: Command) -> int:
    command.parse()
    lifetime, config = Lifetime(), load_master(command.folder)
    _prepare(command, config, "master")
    from sentinel.cli.master_process import hosting_master

    return lifetime.run(partial(hosting_master, config, lifetime.halt))


def minion(command: Command) -> int:
    command.parse()
    lifetime, config = Lifetime(), load_minion(command.folder)
    _prepare(command, config, "minion")
    from sentinel.minion.daemon import running_minion

    keep_heap_small()
    return lifetime.run(partial(running_minion, config))
