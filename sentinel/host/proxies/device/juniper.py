"""The dialect of Junos. It locks the shared candidate, since a private one may have no timer."""

from sentinel.core.secrets.device_output import redact
from sentinel.host.proxies.device.config_tree import Entry, settings_in
from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import Session, check_line
from sentinel.model.errors import Invalid, SentinelError, brief
from sentinel.model.network import Network


def _commit(session: Session, command: str) -> None:
    if "commit complete" not in (answer := session.run(command)):
        raise SentinelError(f"the commit failed: {brief(redact(answer), 300)}")


class Junos(Dialect):
    driver, vendor = "juniper_junos", "Juniper"
    facts = {"version": r"^Junos: (\S+)", "model": r"^Model: (\S+)"}
    timer = ("show system commit", r"^\s*rollback pending")
    paging_off = "set cli screen-length 0"
    show_config = "show configuration | display set"
    show_routes = "show configuration routing-options | display set"
    save = None
    nowhere = "discard"

    def parse(self, text: str) -> list[Entry]:
        lines = [check_line(line) for line in settings_in(text)]
        for line in lines:
            if not line.startswith(("set ", "delete ", "activate ", "deactivate ")):
                raise Invalid(
                    f"{brief(redact(line))} is not a set or delete command",
                    hint="`show configuration | display set` prints that form",
                )
        return [(line,) for line in lines]

    def plan(self, session: Session, wanted: list[Entry]) -> tuple[list[Entry], str]:
        self.begin(session, "", 0)
        try:
            self.load(session, wanted)
            diff = session.run("show | compare").strip()
        finally:
            self.revert(session, "", "", active=False)
        return wanted if diff else [], diff

    def begin(self, session: Session, name: str, minutes: int) -> None:
        session.run("configure exclusive")

    def activate(self, session: Session, name: str, minutes: int) -> None:
        _commit(session, f"commit confirmed {minutes}")

    def confirm(self, session: Session, name: str) -> None:
        _commit(session, "commit")
        session.run("exit configuration-mode")

    def revert(self, session: Session, name: str, before: str, *, active: bool) -> None:
        session.run(f"rollback {int(active)}")
        if active:
            _commit(session, "commit")
        session.run("exit configuration-mode")

    def route_to(self, network: Network) -> str:
        table = "rib inet6.0 " if network.version == 6 else ""
        return f"set routing-options {table}static route {network}"

    def reroute(self, network: Network, now: list[str], wanted: list[str]) -> list[Entry]:
        whole = self.route_to(network).replace("set", "delete", 1)
        return [(line,) for line in ([whole, *wanted] if now else wanted)]
