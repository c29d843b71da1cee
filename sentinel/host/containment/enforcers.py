"""The enforcer of each kind of lease. None is imported until there is a lease of its kind."""

import contextlib
import os
import shutil
from collections.abc import Callable

from sentinel.core.config.settings import MinionConfig, MinionSettings
from sentinel.core.spool import Spool
from sentinel.host.containment.enforcer import Enforcer
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.host.containment.reversible import ReversibleEnforcer, kinds_with_records
from sentinel.host.local import LocalHost
from sentinel.host.write_observer import WriteObserver
from sentinel.model.errors import SentinelError
from sentinel.model.leases import PACKET_FILTER_KINDS
from sentinel.plugin.registry import find_action


def find_program(name: str) -> str | None:
    folders = (os.environ.get("PATH", ""), "/usr/sbin", "/sbin")
    return shutil.which(name, path=os.pathsep.join(folders))


def uses_iptables(settings: MinionSettings) -> bool:
    if settings.firewall_backend != "auto":
        return settings.firewall_backend == "iptables"
    return not find_program("nft") and bool(find_program("iptables-restore"))


def firewall_obstacle(settings: MinionSettings) -> SentinelError | None:
    """Why this process could not block an address, if it could not."""
    from sentinel.host.containment import iptables, nftables

    return iptables.obstacle() if uses_iptables(settings) else nftables.obstacle()


class Enforcers:
    """Makes the enforcer of each kind of lease on a minion's own host, when it is first needed."""

    def __init__(
        self,
        config: MinionConfig,
        protection: ProtectedAddresses,
        spool: Spool,
        open_observer: Callable[[], WriteObserver],
    ) -> None:
        self._open_observer = open_observer
        self._config = config
        self._protection = protection
        self._spool = spool
        self._undo_folder = config.paths.beside_state("undo")
        self._made: dict[str, Enforcer] = {}

    def get(self, kind: str, /) -> Enforcer | None:
        """Return None if no built-in function or plug-in declares this kind."""
        if kind not in self._made:
            if kind in PACKET_FILTER_KINDS:
                self._made[kind] = self._packet_filter(kind)
            elif action := find_action(kind):
                host, spool = LocalHost(), self._spool
                host.open_observer = self._open_observer
                made = action(host, self._config, spool.announce)
                folder = self._undo_folder
                self._made[kind] = ReversibleEnforcer(kind, made, folder, spool.free_reserve)
        return self._made.get(kind)

    def with_undo_records(self) -> set[str]:
        return kinds_with_records(self._undo_folder)

    def _packet_filter(self, kind: str) -> Enforcer:
        """Rules that another back end made are removed, since no release would reach them."""
        make = self._blocks if kind == "firewall" else self._isolation
        iptables = uses_iptables(self._config.settings)
        marker = self._config.paths.state / f"{kind}.iptables"
        if marker.exists() != iptables:
            # If its program is gone, the kernel still ends those rules at their deadlines.
            with contextlib.suppress(SentinelError, OSError):
                make(iptables=not iptables).rebuild({})
            with contextlib.suppress(OSError):
                marker.touch() if iptables else marker.unlink()
        return make(iptables=iptables)

    def _blocks(self, *, iptables: bool) -> Enforcer:
        settings = self._config.settings
        if iptables:
            from sentinel.host.containment.iptables_rules import Blocks

            return Blocks(settings.firewall_table, self._protection)
        from sentinel.host.containment.nftables import Firewall

        return Firewall(settings.firewall_table, self._protection)

    def _isolation(self, *, iptables: bool) -> Enforcer:
        from sentinel.host.containment import iptables_rules, nftables_isolation
        from sentinel.host.containment.isolation import Isolation

        settings = self._config.settings
        backend = iptables_rules if iptables else nftables_isolation
        rules = backend.IsolationRules(settings.firewall_table, self._protection)
        return Isolation(rules, self._protection, settings)
