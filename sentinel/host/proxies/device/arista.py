"""The dialect of Arista EOS, which makes changes in configuration sessions."""

import re

from sentinel.host.proxies.device.config_tree import Entry
from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import Session
from sentinel.model.names import new_id

_SHOW_SESSIONS = "show configuration sessions detail"


class Eos(Dialect):
    driver, vendor = "arista_eos", "Arista"
    facts = {
        "version": r"^Software image version: +(\S+)",
        "model": r"^ ?Arista (\S+)",
        "serial": r"^Serial number: +(\S+)",
    }
    timer = (_SHOW_SESSIONS, r"pendingCommitTimer")

    def plan(self, session: Session, wanted: list[Entry]) -> tuple[list[Entry], str]:
        self.begin(session, name := f"sentinel-{new_id()[-8:]}", 0)
        try:
            self.load(session, wanted)
            self.leave(session)
            diff = session.run(f"show session-config named {name} diffs").strip()
        finally:
            self.revert(session, name, "", active=False)
        return wanted if diff else [], diff

    def begin(self, session: Session, name: str, minutes: int) -> None:
        # A lost login leaves its session open, and a switch keeps only five.
        for stale in re.findall(r"\b(sentinel-\w{8}) *pending\b", session.run(_SHOW_SESSIONS)):
            session.ask(f"configure session {stale} abort")
        session.run(f"configure session {name}")

    def activate(self, session: Session, name: str, minutes: int) -> None:
        self.leave(session)
        timer = f"{minutes // 60:02}:{minutes % 60:02}:00"
        session.run(f"configure session {name} commit timer {timer}")

    def confirm(self, session: Session, name: str) -> None:
        session.run(f"configure session {name} commit")

    def revert(self, session: Session, name: str, before: str, *, active: bool) -> None:
        self.leave(session)
        session.run(f"configure session {name} abort")
