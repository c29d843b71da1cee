"""How a regional master reaches the central one: as a minion would, with a key of its own."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sentinel.bus import wire
from sentinel.bus.enrolment import MalformedMessage, enrol
from sentinel.bus.keys import CurveKey, fingerprint
from sentinel.bus.link import Disconnected, Link
from sentinel.bus.trust import Trust
from sentinel.core.config.settings import MasterConfig
from sentinel.core.wakeup import Wakeup
from sentinel.model.errors import Refused, explain


def own_key(config: MasterConfig) -> CurveKey:
    return CurveKey.kept_in(config.paths.keys / "syndic.key")


def _reach(config: MasterConfig, master: str, key: CurveKey) -> tuple[str, bytes]:
    """An address of that master which accepts the key, and its transport key."""
    settings, name = config.settings, str(config.settings.syndic_id)
    port = settings.syndic_publish_port or settings.syndic_master_port - 1
    trust, trouble = Trust(config.paths.keys, "syndic", settings.syndic_finger), ""
    try:
        found = socket.getaddrinfo(master, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise Disconnected("its name does not resolve") from None
    for address in (str(each[4][0]) for each in found):
        try:
            answer, transport = enrol((address, port), name, key, trust.checker(address, port))
        except (OSError, MalformedMessage, Refused) as error:
            trouble = f"port {port}: {explain(error)}"
            continue
        if answer == "accepted":
            return address, transport
        trouble = f"this syndic's key ({fingerprint(key.public)}) is {answer}"
        trouble += f"; there, run `sentinel key -a {name}`" * (answer == "unaccepted")
    raise Disconnected(trouble)


@contextmanager
def dialled(config: MasterConfig, master: str, bell: Wakeup, *, asking: bool) -> Iterator[Link]:
    """A link on which hello has been said."""
    key, settings = own_key(config), config.settings
    address, transport = _reach(config, master, key)
    heartbeat = min(max(settings.syndic_heartbeat_interval, 0.1), 60)
    port = settings.syndic_master_port
    with closing(Link(address, port, key, transport, heartbeat, bell)) as link:
        link.send(wire.Hello(wire.VERSION, heartbeat, asking=asking, syndic=True))
        yield link
