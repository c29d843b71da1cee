"""Cisco IOS and NX-OS. On both, a line takes effect as it is typed."""

from sentinel.host.proxies.device.dialect import Dialect
from sentinel.host.proxies.device.session import Rejected, Session
from sentinel.model.errors import SentinelError
from sentinel.model.network import Network

#: The name is fixed, since a switch keeps only ten checkpoints and a crash leaves one behind.
_CHECKPOINT = "sentinel"


class Ios(Dialect):
    driver, vendor = "cisco_ios", "Cisco"
    facts = {
        "version": r"Cisco IOS.*Version ([^\s,]+)",
        "model": r"^[Cc]isco (\S+) .*bytes of",
        "serial": r"^Processor board ID (\S+)",
    }
    timer = ("show archive config rollback timer", r"Timer value")

    def begin(self, session: Session, name: str, minutes: int) -> None:
        try:
            session.run(f"configure terminal revert timer {minutes}")
        except Rejected as error:
            error.hint = "it needs `archive` with a `path`"
            raise
        if not session.mode.startswith("("):
            raise SentinelError("the device did not enter configuration mode")

    def confirm(self, session: Session, name: str) -> None:
        session.run("configure confirm")

    def revert(self, session: Session, name: str, before: str, *, active: bool) -> None:
        self.leave(session)
        session.ask("configure revert now")

    def route_to(self, network: Network) -> str:
        if network.version == 4:
            return f"ip route {network.network_address} {network.netmask}"
        return f"ipv6 route {str(network).upper()}"


class Nxos(Dialect):
    driver, vendor = "cisco_nxos", "Cisco"
    facts = {
        "version": r"^\s*(?:NXOS|system):\s+version (\S+)",
        "model": r"^\s*cisco (.+?) [Cc]hassis",
        "serial": r"Processor Board ID (\S+)",
    }
    save = "copy running-config startup-config"

    def begin(self, session: Session, name: str, minutes: int) -> None:
        session.ask(f"no checkpoint {_CHECKPOINT}")
        session.run(f"checkpoint {_CHECKPOINT}")
        session.run("configure terminal")

    def confirm(self, session: Session, name: str) -> None:
        session.run(f"no checkpoint {_CHECKPOINT}")

    def revert(self, session: Session, name: str, before: str, *, active: bool) -> None:
        self.leave(session)
        session.run(f"rollback running-config checkpoint {_CHECKPOINT}")
        session.run(f"no checkpoint {_CHECKPOINT}")
