"""The hosts of a roster. Their functions run in the master, and reach them through `ctx.host`."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from sentinel.core.config.settings import MasterConfig
from sentinel.host.proxies.ssh.client import Client
from sentinel.host.proxies.ssh.firewall import Blocks
from sentinel.host.proxies.ssh.grains import find_grains
from sentinel.host.proxies.ssh.host import SshHost
from sentinel.host.proxies.ssh.roster import Target, read_roster
from sentinel.model.values import Data, normalise
from sentinel.plugin.containment import ReversibleAction
from sentinel.plugin.proxy import Proxy


class Settings(msgspec.Struct):
    roster: str = "roster"


class SshProxy(Proxy):
    """One host of a roster."""

    def __init__(self, target: Target, known_hosts: Path) -> None:
        super().__init__(target.id, "ssh")
        self.client = Client(target, known_hosts)
        self.given_grains = normalise(target.entry.minion_opts.grains)

    def host(self) -> SshHost:
        return SshHost(self.client)

    def grains_from(self, host: SshHost) -> Data:
        return find_grains(host, self.id) | self.given_grains

    def grains(self) -> Data:
        with closing(self.host()) as host:
            return find_grains(host, self.id)

    def containment_actions(
        self, check_network: Callable[[str], None]
    ) -> Mapping[str, ReversibleAction]:
        return {"firewall": Blocks(self.host, check_network)}


def proxies(name: str, settings: Settings, config: MasterConfig) -> list[SshProxy]:
    targets = read_roster(config.paths.config / settings.roster)
    return [SshProxy(target, config.paths.keys / "ssh" / "known_hosts") for target in targets]
