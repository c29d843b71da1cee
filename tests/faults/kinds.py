"""The faults. Each is a generator: it causes the fault, yields while it lasts, and then ends it."""

from collections.abc import Callable
from typing import NamedTuple

from faults.world import DATABASE_ADDRESSES


def kill(world, host, rng):
    host.crash()
    yield
    host.start()


def reboot(world, host, rng):
    host.crash()
    host.machine.sh("nft flush ruleset")
    yield
    host.start()


def flush_firewall(world, host, rng):
    host.machine.sh("nft flush ruleset")
    yield


def pause(world, host, rng):
    host.pause()
    yield
    host.resume()


def _drop(world, host, rng, incoming, outgoing):
    """Drop packets silently, in one direction or both."""
    chains = [("input", incoming), ("output", outgoing)]
    script = [f"add table inet {host.name}"]
    for hook, matches in rng.choice([chains, chains[:1], chains[1:]]):
        script.append(
            f"add chain inet {host.name} {hook} {{ type filter hook {hook} priority 0; }}"
        )
        script += [f"add rule inet {host.name} {hook} {match} drop" for match in matches]
    world.site.machine.run("nft", "-f", "-", input="\n".join(script) + "\n")
    yield
    world.site.machine.sh(f"nft delete table inet {host.name}")


def partition(world, host, rng):
    yield from _drop(world, host, rng, [f"iifname {host.wire}"], [f"oifname {host.wire}"])


def cut_off_master(world, host, rng):
    """Cut a master off from the database, from the minions, or from both."""
    place = world.masters.index(host)
    database, own = DATABASE_ADDRESSES[place], world.addresses[place]
    sides = [
        (f"ip saddr {database}", f"ip daddr {database}"),
        (f"ip daddr {own}", f"ip saddr {own}"),
    ]
    chosen = rng.choice([sides, sides[:1], sides[1:]])
    yield from _drop(world, host, rng, *zip(*chosen, strict=True))


def full_disk(world, host, rng):
    host.fill_disk()
    yield
    host.free_disk()


def restart_on_full_disk(world, host, rng):
    host.crash()
    host.fill_disk()
    host.start()
    yield
    host.free_disk()


def clock_step(world, host, rng):
    """Masters' clocks must agree, so they differ only while the fault lasts."""
    host.set_clock(offset := rng.choice([-1, 1]) * rng.choice([0, 2, 90, 3600, 6 * 3600]))
    yield
    for master in world.masters if host in world.masters else ():
        master.set_clock(offset)


def database_restart(world, host, rng):
    host.server.stop(cleanly=rng.random() < 0.3)
    yield
    host.start()


def restore(world, host, rng):
    """The database goes back under a running master. The next restore may use a newer copy."""
    host.crash()
    world.restores.append(host.put_back())
    host.start()
    yield
    if rng.random() < 0.7:
        host.copy()


class Kind(NamedTuple):
    inject: Callable
    hosts: Callable
    weight: int
    #: Whether a daemon is sure to keep its process through this fault.
    keeps_process: bool = False


def _databases(world):
    return [world.database] if world.database else []


def _partitionable(world):
    return [*world.minions, *_databases(world), *world.region[:1]]


def hosts_with_stores(world):
    """The hosts that have a store."""
    return [*world.minions, world.store_host, *world.region]


KINDS = {
    kind.inject.__name__: kind
    for kind in (
        Kind(kill, lambda world: world.daemons, 5),
        Kind(reboot, lambda world: world.minions, 1),
        Kind(flush_firewall, lambda world: world.minions, 1, keeps_process=True),
        Kind(pause, lambda world: world.daemons, 2),
        Kind(partition, _partitionable, 3, keeps_process=True),
        Kind(cut_off_master, lambda world: world.masters * (len(world.masters) > 1), 2),
        Kind(full_disk, hosts_with_stores, 2, keeps_process=True),
        Kind(restart_on_full_disk, lambda world: world.daemons, 1),
        Kind(clock_step, lambda world: world.daemons, 2, keeps_process=True),
        Kind(database_restart, _databases, 3),
        Kind(restore, hosts_with_stores, 3),
    )
}
