"""The enforcer of each kind of lease. None is imported until there is a lease of its kind."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping

from sentinel.core.config.settings import MinionConfig, MinionSettings
from sentinel.core.spool import Spool
from sentinel.host.containment.enforcer import Enforcer
from sentinel.host.containment.protected_addresses import ProtectedAddresses
from sentinel.host.write_observer import WriteObserver
from sentinel.model.errors import SentinelError

KINDS = ("firewall", "isolation", "user", "process", "file", "key")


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


class Enforcers(Mapping[str, Enforcer]):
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

    def __iter__(self) -> Iterator[str]:
        return iter(KINDS)

    def __len__(self) -> int:
        return len(KINDS)

    def __contains__(self, kind: object) -> bool:
        return kind in KINDS

    def __getitem__(self, kind: str) -> Enforcer:
        if kind not in self._made:
            is_firewall = kind in ("firewall", "isolation")
            self._made[kind] = self._firewall(kind) if is_firewall else self._reversible(kind)
        return self._made[kind]

    def with_undo_records(self) -> set[str]:
        try:
            return {name.partition(".")[0] for name in os.listdir(self._undo_folder)} & {*KINDS}
        except FileNotFoundError:
            return set()

    def _firewall(self, kind: str) -> Enforcer:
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

    def _reversible(self, kind: str) -> Enforcer:
        from sentinel.host.containment import accounts, quarantine, ssh_keys, suspension
        from sentinel.host.containment.reversible import ReversibleEnforcer
        from sentinel.plugin.proxy import ReversibleAction

        observer = self._open_observer()
        measures: dict[str, ReversibleAction] = {
            "user": accounts.AccountLock(self._config, observer),
            "process": suspension.Suspension(self._config),
            "file": quarantine.Quarantine(self._config, self._spool.announce, observer),
            "key": ssh_keys.Revocation(self._config.settings.protected_keys, observer),
        }
        return ReversibleEnforcer(kind, measures[kind], self._undo_folder, self._spool.free_reserve)
