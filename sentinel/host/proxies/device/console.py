"""Shares one login to a device, and reverts any change that it cannot confirm."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from sentinel.host.proxies.device import config_tree
from sentinel.host.proxies.device.config_tree import Entry
from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import LoginRefused, Session, Settings, Unreachable
from sentinel.model.errors import SentinelError, explain
from sentinel.model.names import new_id

#: A due lease is retried every few seconds, and failed logins at that rate would lock the account.
_WAIT_AFTER_REFUSAL = 60


class Console:
    """A device's command line. One thread uses it at a time."""

    def __init__(self, settings: Settings, dialect: Dialect) -> None:
        self.settings, self.dialect = settings, dialect
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._refusal, self._retry_at = "", 0.0

    def _log_in(self) -> Session:
        session = Session(self.settings, self.dialect.driver)
        try:
            session.ask(self.dialect.paging_off)
        except SentinelError:
            session.close()
            raise
        return session

    def _open_session(self) -> Session:
        """Reuse the last login if it still works. Devices and firewalls drop idle ones."""
        if self._session and self._session.is_open:
            with contextlib.suppress(Unreachable):
                self._session.ask(self.dialect.paging_off)
                return self._session
        self.close()
        if time.monotonic() < self._retry_at:
            raise LoginRefused(self._refusal, hint="it is tried once a minute")
        try:
            self._session = self._log_in()
        except LoginRefused as error:
            self._refusal = error.message
            self._retry_at = time.monotonic() + _WAIT_AFTER_REFUSAL
            raise
        return self._session

    @contextlib.contextmanager
    def session(self) -> Iterator[Session]:
        with self._lock:
            session = self._open_session()
            first_mode = session.mode
            try:
                yield session
            finally:
                if session.mode != first_mode:
                    self.close()

    def require_settled(self, session: Session) -> None:
        """Refuse while an earlier change is unconfirmed, since a commit would confirm it."""
        if self.dialect.awaits_confirmation(session):
            hint = "try again once it has been confirmed or rolled back"
            raise SentinelError("an earlier change on the device is not confirmed", hint=hint)

    def change(self, session: Session, entries: list[Entry], revert_in: float | None = None) -> str:
        """Make a change, and confirm it after a new login. Return the diff, secrets included."""
        dialect, name = self.dialect, f"sentinel-{new_id()[-8:]}"
        minutes = math.ceil((revert_in or self.settings.revert_in) / 60)
        self.require_settled(session)
        before, active = session.run(dialect.show_config), False
        deadline = time.monotonic() + minutes * 60
        dialect.begin(session, name, minutes)
        try:
            dialect.load(session, entries)
            dialect.activate(session, name, minutes)
            active = True
            # A login that is open may outlive a change that lets no new one in.
            with contextlib.closing(self._log_in()) as fresh:
                after = fresh.run(dialect.show_config)
            if dialect.timer and time.monotonic() > deadline:
                # The device has reverted by itself. Reverting again would undo an earlier change.
                session.close()
                raise SentinelError("it took longer than revert_in")
            dialect.confirm(session, name)
        except SentinelError as error:
            outcome = self._revert(session, name, before, active, minutes)
            cause = f"the change was not confirmed: {error.message}" if active else error.message
            raise SentinelError(f"{cause}; {outcome}", hint=error.hint) from None
        self.save(session)
        return config_tree.difference(before, after)

    def _revert(self, session: Session, name: str, before: str, active: bool, minutes: int) -> str:
        dialect, why = self.dialect, "the connection is lost"
        try:
            if not (session.is_open or dialect.timer):
                session = self._open_session()
            if session.is_open:
                dialect.revert(session, name, before, active=active)
                # IOS shows its prompt before it has finished reverting.
                deadline = time.monotonic() + self.settings.timeout
                while dialect.awaits_confirmation(session) and time.monotonic() < deadline:
                    time.sleep(0.5)
                if not config_tree.difference(before, session.run(dialect.show_config)):
                    return "the configuration is as it was"
                return "the rollback left a difference, so check the device"
        except SentinelError as error:
            why = explain(error)
        self.close()
        if dialect.timer:
            return f"the device goes back by itself within {minutes} min"
        return f"it could not be rolled back ({why}), so check the device"

    def save(self, session: Session) -> None:
        if self.settings.save and self.dialect.save:
            try:
                session.run(self.dialect.save)
            except SentinelError as error:
                raise error.within("the change is in force, but was not saved") from None

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
