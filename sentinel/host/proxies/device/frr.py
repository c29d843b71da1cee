"""The dialect of FRRouting's vtysh, which has neither a rollback timer nor checkpoints."""

import contextlib

from sentinel.host.proxies.device import config_tree
from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import Rejected, Session


class Frr(Dialect):
    driver, vendor = "cisco_ios", "FRRouting"
    facts = {"version": r"^FRRouting (\S+)"}
    show_all = Dialect.show_config
    nowhere = "blackhole"

    def begin(self, session: Session, name: str, minutes: int) -> None:
        session.run("configure terminal")

    def confirm(self, session: Session, name: str) -> None:
        """There is nothing to confirm, since each line took effect as it was typed."""

    def revert(self, session: Session, name: str, before: str, *, active: bool) -> None:
        self.leave(session)
        old, now = config_tree.entries(before), config_tree.entries(session.run(self.show_config))
        changed = {*old} ^ {*now}
        steps = [config_tree.opposite(entry) for entry in reversed(now) if entry in changed]
        for step in (*steps, *(entry for entry in old if entry in changed)):
            session.run("configure terminal")
            # An earlier step may have removed this line too. The caller checks the outcome.
            with contextlib.suppress(Rejected):
                self.load(session, config_tree.with_parents([step]))
            self.leave(session)
