"""The base class of proxies, which stand in for a router, a cloud account or another such target.

The target cannot run a minion, so the master runs one for it.
"""

from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol

from sentinel.model.errors import Refused
from sentinel.model.network import Network
from sentinel.model.values import Data
from sentinel.plugin.containment import ReversibleAction
from sentinel.plugin.functions import Function
from sentinel.plugin.host import Host


class MinionAddresses(Protocol):
    """Where the minions and regional masters with an accepted key last connected from."""

    def first_in(self, network: Network) -> tuple[str, str] | None:
        """Return the id and the address of one that is in this network."""

    def count(self) -> int: ...


class Proxy:
    """One target. Several threads use a proxy at once, and it connects only when it must."""

    #: Seconds between checks that its containment is still in place.
    watch_interval: float = 60
    #: Whether even a plain word of an event can do harm there, as `reload` can on a router.
    marks_plain_words: ClassVar[bool] = False

    def __init__(self, id: str, type: str) -> None:
        self.id, self.type = id, type
        #: The grains that are known without asking the target.
        self.given_grains: Data = {}

    def permit(self, function: Function) -> None:
        """Refuse a function that is not declared for this type, as it would act on the master."""
        if not function.safety.runs_for(self.type):
            hint = "the pages in docs/reference name the proxies that each one runs for"
            raise Refused(f"{function.label} is not for a {self.type} proxy", hint=hint)

    def grains(self) -> Data:
        """Ask the target for its grains."""
        return {}

    def host(self) -> Host | None:
        """Return a host for one job, if the target has files and programs."""
        return None

    def containment_actions(
        self, check_network: Callable[[str], None]
    ) -> Mapping[str, ReversibleAction]:
        """Return its actions by kind of lease. `check_network` raises for a protected network."""
        return {}

    def protect_minions(self, addresses: MinionAddresses) -> None:
        """Take note of the minions' addresses, if containment here could cut them off."""

    def exemptions(self) -> list[Data]:
        """List what it refuses to contain, apart from the protected networks."""
        return []

    def close(self) -> None:
        """Close the connections to the target."""
