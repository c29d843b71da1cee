"""What can run no minion, such as a router or a cloud account. The master runs one for it."""

from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol, runtime_checkable

from sentinel.model.network import Network
from sentinel.model.values import Data
from sentinel.plugin.host import Host


class ReversibleAction(Protocol):
    def check_allowed(self, subject: str) -> None: ...

    def read_original(self, subject: str) -> Data:
        """All that `undo` will need to know."""

    def apply(self, subject: str, original: Data) -> None: ...

    def find_drift(self, subject: str, original: Data) -> str | None:
        """How the subject falls short of being contained."""

    def undo(self, subject: str, original: Data) -> None:
        """Verified, and safe to repeat, also after an `apply` that did nothing or only half."""


@runtime_checkable
class EventuallyConsistentAction(ReversibleAction, Protocol):
    """On a system whose reads lag behind its writes. No stale read may make it skip a write."""

    #: For how many seconds after a write a read may not show it.
    read_lag: float

    def original_after_undo(self, found: Data, earlier: Data) -> Data:
        """What to record soon after an undo, when `found` may still show the containment."""

    def with_new_parts(self, subject: str, original: Data) -> Data:
        """The record, with whatever the subject has gained while it was contained."""

    def is_still_contained(self, subject: str, original: Data) -> bool:
        """Whether the subject is still contained, though it was undone `read_lag` ago."""


class MinionAddresses(Protocol):
    """Where the minions and regional masters with an accepted key last connected from."""

    def first_in(self, network: Network) -> tuple[str, str] | None:
        """The id and the address of one that is in this network."""

    def count(self) -> int: ...


class Proxy:
    """It is used from several threads at once, and does not reach its target until it must."""

    #: Globs, beside those that touch no machine. Nothing else runs, since it would on the master.
    functions: ClassVar[tuple[str, ...]] = ()
    states: ClassVar[tuple[str, ...]] = ()
    #: Seconds between looks at whether its containment still stands.
    watch_interval: float = 60
    #: Whether even a plain word of an event can do harm there, as `reload` can on a router.
    marks_plain_words: ClassVar[bool] = False

    def __init__(self, id: str, type: str) -> None:
        self.id, self.type = id, type
        #: Those that are known without asking the target.
        self.given_grains: Data = {}

    def grains(self) -> Data:
        """As the target reports them now."""
        return {}

    def host(self) -> Host | None:
        """For one job, if the target has files and programs."""
        return None

    def containment_actions(
        self, check_network: Callable[[str], None]
    ) -> Mapping[str, ReversibleAction]:
        """By kind of lease. `check_network` raises for a network that is protected."""
        return {}

    def protect_minions(self, addresses: MinionAddresses) -> None:
        """Called before its first job. It matters where containment can stop minions' traffic."""

    def exemptions(self) -> list[Data]:
        """What it refuses to contain, beside the protected networks."""
        return []

    def close(self) -> None:
        """Lets go of its connections."""
