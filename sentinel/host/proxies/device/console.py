"""Shares one login to a device, and reverts any change that it cannot confirm."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from sentinel.host.proxies.device import config_tree
from sentinel.host.proxies.device.config_tree import Entry
from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import (
    LoginRefused,
    Rejected,
    Session,
    Settings,
    Unreachable,
)
from sentinel.model.errors import SentinelError, explain
from sentinel.model.names import new_id

#: A due lease is retried every few seconds, and failed logins at that rate would lock the account.
_WAIT_AFTER_REFUSAL = 60
#: IOS lists a certificate's bytes in the running configuration, and its file in the saved one.
_CERTIFICATES = "crypto pki certificate chain "


class Console:
    """A device's command line. One thread uses it at a time."""

    def __init__(self, settings: Settings, dialect: Dialect) -> None:
        self.settings, self.dialect = settings, dialect
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._refusal, self._retry_at = "", 0.0
        #: How the routes that blocks have changed begin. Those changes are Sentinel's own.
        self.own_routes: set[str] = set()

    def _log_in(self) -> Session:
        session = Session(self.settings, self.dialect.driver)
        try:
            session.ask(self.dialect.paging_off)
        except SentinelError:
            session.close()
            raise
        return session

    def _log_in_with_retry(self) -> Session:
        """Paramiko's time limits use the wall clock, so a step of it ends a login early."""
        deadline = time.monotonic() + self.settings.timeout
        try:
            return self._log_in()
        except Unreachable:
            if time.monotonic() >= deadline:
                raise
            return self._log_in()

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
            self._session = self._log_in_with_retry()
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
            try:
                after = self._read_by_new_login()
            except Unreachable:
                # One lost login, or a step of this host's clock, does not show a lock-out.
                after = self._read_by_new_login()
            if dialect.timer and time.monotonic() > deadline:
                # The device has reverted by itself. Reverting again would undo an earlier change.
                session.close()
                raise SentinelError("it took longer than revert_in")
            dialect.confirm(session, name)
        except SentinelError as error:
            outcome = self._revert(session, name, before, active, minutes)
            cause = f"the change was not confirmed: {error.message}" if active else error.message
            raise SentinelError(f"{cause}; {outcome}", hint=error.hint) from None
        return config_tree.difference(before, after)

    def _read_by_new_login(self) -> str:
        """A login that is open may outlive a change that lets no new one in."""
        with contextlib.closing(self._log_in()) as fresh:
            return fresh.run(self.dialect.show_config)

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

    @property
    def saves(self) -> bool:
        chosen = self.settings.save
        return bool(self.dialect.save and (self.dialect.show_saved if chosen is None else chosen))

    def saved_entries(self, session: Session) -> list[Entry] | None:
        """The startup configuration, or None if this kind of device cannot show it."""
        if not self.dialect.show_saved:
            return None
        try:
            return config_tree.entries(session.run(self.dialect.show_saved))
        except Rejected:
            # A device that has never been saved answers with an error.
            return []

    def why_not_to_save(self, session: Session) -> str | None:
        """A save takes the whole running configuration, and so anyone's unsaved changes."""
        if not self.dialect.save or self.settings.save is False:
            return None
        if not self.saves:
            return "the device cannot show whether others have unsaved changes; see its `save`"
        if (saved := self.saved_entries(session)) is None:
            return None
        running = config_tree.entries(session.run(self.dialect.show_config))
        ignored = (_CERTIFICATES, *self.own_routes)
        old, new = ([e for e in each if not e[0].startswith(ignored)] for each in (saved, running))
        return None if old == new else "the device has other unsaved changes"

    def save(self, session: Session) -> None:
        if self.saves and self.dialect.save:
            try:
                session.run(self.dialect.save)
            except SentinelError as error:
                raise error.within("the change is in force, but was not saved") from None

    def close(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()
