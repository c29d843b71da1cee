"""Runs a master together with its proxies, which are minions inside its process."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

from sentinel.bus.keys import master_fingerprint
from sentinel.control import problems
from sentinel.control.access.addresses import StoredAddresses
from sentinel.core.config.settings import MasterConfig, MinionConfig, MinionSettings, Paths
from sentinel.master.daemon import running_master
from sentinel.master.services import Services
from sentinel.model.errors import Halt
from sentinel.model.problems import Problem, problem

log = logging.getLogger(__name__)

_OWN_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def accept(services: Services, minion: MinionConfig, by: str) -> bool:
    """Accept a local minion's key. Return False if it was rejected, or another key has its id."""
    from sentinel.minion.identity import minion_key

    public, keyring = minion_key(minion).public, services.keyring
    if keyring.enrol(minion.id, public) == "unaccepted":
        own = [key for key in keyring.matching(minion.id) if key.public == public.hex()]
        keyring.change("accept", own, by)
    return keyring.owner_of(public) == minion.id


def _proxy_configs(master: MasterConfig) -> Iterator[MinionConfig]:
    from sentinel.host.proxies.definitions import read_proxies

    settings, paths = master.settings, master.paths
    for proxy, common in read_proxies(master):
        own = MinionSettings(
            master=[_OWN_ADDRESSES.get(settings.interface, settings.interface)],
            master_port=settings.ret_port,
            publish_port=settings.publish_port,
            master_finger=master_fingerprint(paths.keys),
            grains=common.grains,
            protected=common.protected,
        )
        home = paths.beside_state("proxies") / proxy.id
        folders = Paths(
            home / "etc",
            paths.keys / "proxies" / proxy.id,
            home / "state",
            paths.run / "proxies" / proxy.id,
        )
        yield MinionConfig(own, folders, [], proxy.id, {}, proxy)


def _abandoned_containment(master: MasterConfig, proxies: list[MinionConfig]) -> list[Problem]:
    """A problem for each removed proxy that still has leases, which only it can undo."""
    from sentinel.host.containment.proxy_enforcers import UNCONFIRMED

    records = master.paths.beside_state("proxies").glob("*/*undo/*")
    names = {path.parents[1].name for path in records if UNCONFIRMED not in path.name}
    return [
        problem(
            name,
            f"the proxy {name} is no longer in the settings, and its containment is still in force",
            hint="put it back under `proxies`, restart the master, and release its leases",
        )
        for name in sorted(names - {each.id for each in proxies})
    ]


@contextmanager
def hosting_master(
    config: MasterConfig, on_halt: Callable[[Halt], object], enforce: Collection[str] = ()
) -> Iterator[Services]:
    proxies = list(_proxy_configs(config)) if config.settings.runs_proxies else []
    with running_master(config, on_halt, enforce) as services, ExitStack() as stack:
        problems.report(services.store, "proxies", _abandoned_containment(config, proxies))
        for each in proxies:
            from sentinel.minion.daemon import running_minion

            if not accept(services, each, "proxies"):
                # It still runs, to end its leases.
                log.error(
                    "the key of the proxy %s is rejected or clashes; see `sentinel key -F`", each.id
                )
            if each.proxy:
                each.proxy.protect_minions(StoredAddresses(services.store))
                stack.callback(each.proxy.close)
            stack.enter_context(running_minion(each))
        yield services
