"""Which master a minion or a syndic trusts."""

import contextlib
import logging
import socket
from collections.abc import Callable, Iterator
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from sentinel.bus.enrolment import Offer
from sentinel.bus.keys import ensure_key, fingerprint, key_text, previous_identities, read_key
from sentinel.core import sockets
from sentinel.core.atomic_write import replace_file
from sentinel.core.config.startup_checks import trusted_users
from sentinel.model.errors import Refused
from sentinel.model.network import Address

log = logging.getLogger(__name__)


def _is_local_address(address: Address, port: int) -> bool:
    """The kernel picks an address as its own source only if this host has it. Nothing is sent."""
    if address.is_loopback:
        return True
    family = socket.AF_INET if address.version == 4 else socket.AF_INET6
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(address), port))
        return ip_address(probe.getsockname()[0]) == address
    return False


def _listeners(port: int) -> Iterator[tuple[Address, int]]:
    """The address and owner of each socket that listens on the port."""
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError):
            for row in sockets.rows(table):
                if row.state == sockets.TCP_LISTEN and sockets.port_of(row.local) == port:
                    address = sockets.address_of(row.local)
                    yield getattr(address, "ipv4_mapped", None) or address, int(row.uid)


def is_local_master(host: str, port: int) -> bool:
    """Any user can listen on a master's port, so the listener must be a trusted user's."""
    try:
        address = ip_address(host)
    except ValueError:
        return False
    if not _is_local_address(address, port):
        return False
    owners = {uid for bound, uid in _listeners(port) if bound == address or bound.is_unspecified}
    return bool(owners) and owners <= trusted_users("master")


class Trust(NamedTuple):
    """Checks a master's identity against the configured fingerprint, or the pinned key."""

    folder: Path
    #: The name of the pinned key's file. The setting is called `NAME_finger`.
    name: str
    finger: str | None
    #: The fingerprint in the enrolment token. It counts only while nothing is set or pinned.
    token_finger: str | None = None

    def trusted(self) -> str:
        """The trusted master's fingerprint; empty if none is known yet."""
        if (pin := self._pin_file()).exists():
            return fingerprint(read_key(pin))
        return self.finger or self.token_finger or ""

    def _pin_file(self) -> Path:
        """The pinned key's file. Its name holds the configured fingerprint, so a new one unpins."""
        finger = (self.finger or "").replace(":", "")[:32]
        return self.folder / (f"{self.name}-after-{finger}.pub" if finger else f"{self.name}.pub")

    def pin(self, identity: bytes) -> None:
        """Pin this identity, unless a master is pinned already."""
        ensure_key(self._pin_file(), identity)

    def checker(self, address: str, port: int) -> Callable[[Offer], None]:
        """`check` for the master at this address. Call it just before connecting."""
        return partial(self.check, is_local=not self.trusted() and is_local_master(address, port))

    def check(self, offer: Offer, *, is_local: bool = False) -> None:
        """Raises unless this is the trusted master or its successor.

        Only a master on this very host is trusted without a known fingerprint.
        """
        seen, pin = fingerprint(offer.identity), self._pin_file()
        if not self.trusted():
            if not is_local:
                raise self._unconfirmed_error(seen)
            self.pin(offer.identity)
        if (trusted := self.trusted()) == seen:
            if not (self.finger or pin.exists()):
                self.pin(offer.identity)  # The token may be removed once it is spent.
            return
        if trusted in map(fingerprint, previous_identities(offer.identity, offer.handovers)):
            # From now on the old key is worth nothing here.
            replace_file(pin, key_text(offer.identity))
            log.info("the master has rotated its key; its fingerprint is now %s", seen)
        elif not pin.exists():
            expected = f"{self.name}_finger" if self.finger else "the one in enrol_token"
            hint = "compare it with `sentinel key -F` on the master"
            raise Refused(f"its fingerprint is {seen}, which is not {expected}", hint=hint)
        else:
            raise Refused(
                f"its fingerprint is {seen}, which is not that of the master first seen, "
                "or of its latest successor",
                hint=f"if the master was replaced on purpose, set {self.name}_finger "
                f"or delete {pin}",
            )

    def _unconfirmed_error(self, seen: str) -> Refused:
        how = f"set {self.name}_finger to it"
        if self.name == "master":
            how += ", or run `sentinel key trust-master` on this host"
        return Refused(
            f"its fingerprint is {seen}, which nobody has confirmed, so nothing is taken from it",
            hint=f"if `sentinel key -F` on that master shows the same, {how}",
        )
