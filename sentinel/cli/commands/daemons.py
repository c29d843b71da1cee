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
from typing import Protocol, TypeVar

from sentinel.bus.ports import AddressUnavailable
from sentinel.cli.command import Command
from sentinel.cli.logs import start_logging
from sentinel.cli.shipped_content import update_at_start
from sentinel.core.allocator import keep_heap_small, return_free_pages
from sentinel.core.backoff import Backoff
from sentinel.core.config.loader import load_master, load_minion
from sentinel.core.config.settings import MasterConfig, MinionConfig, Role
from sentinel.core.config.startup_checks import preflight
from sentinel.core.store.connection import StoreFull, StoreUnavailable, UpgradeCopyFailed
from sentinel.core.store.database import Store
from sentinel.core.systemd import ServiceManager
from sentinel.model.errors import Halt, SentinelError

log = logging.getLogger("sentinel")

_TRIM_INTERVAL = 10.0
_READY_POLL_INTERVAL = 0.05
#: About a minute.
_ATTEMPTS_FOR_ADDRESS = 50
#: A thread gives up Python's lock at each query and message. Beside a busy thread, it then waits
#: this long to get it back. With the default of 5 ms, a flood would slow every other thread.
_SWITCH_INTERVAL = 0.001


class _HasStore(Protocol):
    @property
    def store(self) -> Store: ...


Services = TypeVar("Services", bound=_HasStore)
Daemon = Callable[[], AbstractContextManager[Services]]


class Lifetime:
    """A daemon's lifetime, which ends at SIGTERM or SIGINT, or when a thread raises `Halt`."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._halt: Halt | None = None
        self._signalled = False
        self._trimmed = time.monotonic()
        self._systemd = ServiceManager()
        self._store: Store | None = None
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
        if self._systemd.is_ping_due() and (not self._store or self._store.has_progress(1)):
            self._systemd.ping()
        return bool(select.select([self._read], [], [], timeout)[0])

    def _start(self, stack: ExitStack, daemon: Daemon[Services]) -> Services | None:
        """Wait for an address, or for a store that is unavailable or full. None after a stop."""
        backoff = Backoff(0.05, 2)
        while True:
            try:
                return stack.enter_context(daemon())
            except Halt as error:
                self.halt(error)
            except (AddressUnavailable, StoreUnavailable, StoreFull, UpgradeCopyFailed) as error:
                if backoff.is_new(error.message):
                    self._report_wait(error)
                # An address is often late at boot. That is an error only if it lasts.
                if backoff.failures == _ATTEMPTS_FOR_ADDRESS and type(error) is AddressUnavailable:
                    log.error("%s; still waiting for it\n  hint: %s", error.message, error.hint)
            if self.wait(backoff.next_delay()):
                return None

    def _report_wait(self, error: SentinelError) -> None:
        level = logging.INFO if isinstance(error, AddressUnavailable) else logging.ERROR
        hint = f"\n  hint: {error.hint}" if error.hint else ""
        log.log(level, "%s; waiting for it%s", error.message, hint)
        self._systemd.report_status(f"Waiting: {error.message}")

    def announce_ready(self, store: Store) -> None:
        """From now on, systemd's watchdog is satisfied only while this store makes progress."""
        self._store = store
        self._systemd.report_ready()

    def run(
        self, daemon: Daemon[Services], is_ready: Callable[[Services], bool] = lambda _: True
    ) -> int:
        with ExitStack() as stack:
            if services := self._start(stack, daemon):
                while not (is_ready(services) or self.wait(_READY_POLL_INTERVAL)):
                    pass
                if is_ready(services):
                    self.announce_ready(services.store)
                while not self.wait(min(self._systemd.ping_interval, _TRIM_INTERVAL)):
                    pass
        return self.finish()

    def finish(self) -> int:
        if self._halt and not self._signalled:
            if not self._halt.restart:
                raise self._halt
            # Restart the whole process: recovery from a crash is the best tested path.
            log.warning("%s; starting afresh", self._halt.message)
            environment = self._systemd.prepare_restart()
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
        return 0


def _prepare(command: Command, config: MasterConfig | MinionConfig, role: Role) -> None:
    preflight(config.paths, role)
    level = command.log_level or config.settings.log_level
    start_logging(level, config.settings.log_format, config.notices)
    update_at_start(config.paths.config, minion_only=role == "minion")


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
    return lifetime.run(partial(running_minion, config), lambda each: each.has_started.is_set())
