"""Masters, two minions and perhaps a database, each with a small disk of its own."""

import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from faults.launch import Clock
from support.machine import Machine
from support.postgres import Postgres
from support.receiver import Receiver
from support.site import Site
from support.waiting import until

PROTECTED = "198.51.100.7"
MASTER_ADDRESSES = ["10.0.0.1", "10.0.0.2"]
#: Each master dials its own, so that one can be cut off alone.
DATABASE_ADDRESSES = ["10.0.9.2", "10.0.9.3"]


class Restore(NamedTuple):
    """What the host stored between these two instants is gone."""

    host: str
    copied: float
    restored: float


class Host:
    """What faults happen to."""

    def __init__(self, name, machine, disk, megabytes):
        self.name, self.machine, self.disk = name, machine, disk
        #: The cable to the masters.
        self.wire = None
        self.copied = None
        #: Held by a local command, since nobody runs one in the middle of a restore.
        self.using_files = threading.Lock()
        self._size = f"{megabytes}m"
        machine.sh(f"mkdir -p {disk}; mount -t tmpfs -o size={self._size} none {disk}")

    def fill_disk(self):
        """It is first made small, since filling all of it takes long."""
        size = f"$(($(df --output=used {self.disk} | tail -n 1) + 4096))k"
        script = f"mount -o remount,size={size} {self.disk}; cat /dev/zero > {self.disk}/filler"
        self.machine.run("sh", "-c", script, check=False)

    def free_disk(self):
        self.machine.sh(f"rm {self.disk}/filler; mount -o remount,size={self._size} {self.disk}")

    def copy(self):
        self.machine.sh(f"rm -rf /run/copy-{self.name}; cp -a {self.stored} /run/copy-{self.name}")
        self.copied = time.time()

    def put_back(self):
        with self.using_files:
            self.machine.sh(f"rm -rf {self.stored}; cp -a /run/copy-{self.name} {self.stored}")
        return Restore(self.name, self.copied, time.time())


class Daemon(Host):
    def __init__(self, node, sabotage, megabytes):
        super().__init__(node.name, node.machine, node.folder / "data/var/lib", megabytes)
        self.node, self.stored = node, node.state
        self._clock = Clock(node.folder / "clock", sabotage)

    def start(self):
        self._clock.start(self.node)

    def crash(self):
        assert self.node.process.poll() is None, f"{self.name} ended by itself"
        self.node.kill()

    def pause(self):
        self.node.pause()

    def resume(self):
        self.node.resume()

    def copy(self):
        """Taken while it runs, as a snapshot is."""
        self.pause()
        began = time.time()
        super().copy()
        # A paused process may have done something that it had not yet stored.
        self.copied = began
        self.resume()

    def set_clock(self, offset):
        self._clock.set(offset)


class Database(Host):
    def __init__(self, machine, megabytes):
        super().__init__("database", machine, "/run/disk", megabytes)
        self.stored = Path("/run/disk/data")
        self.server = Postgres(machine, self.stored)
        self.start, self.crash = self.server.start, self.server.stop

    def free_disk(self):
        super().free_disk()
        self.start()  # It gives up when it cannot write its log.

    def copy(self):
        self.crash()
        super().copy()
        self.start()


class Layout(NamedTuple):
    store: str
    masters: int = 1
    #: Of a daemon's disk.
    megabytes: int = 96


class World:
    """Work speaks to `site`, the first master. A second shares its machine and its files."""

    def __init__(self, stack, root, layout, sabotage="none"):
        self.stack, self.root, self.restores, self.layout = stack, root, [], layout
        self._daemon = partial(Daemon, sabotage=sabotage, megabytes=layout.megabytes)
        self.site = site = Site(self.new_machine(), root)
        with site.machine.inside():
            self.receiver = stack.enter_context(closing(Receiver()))
        self.addresses = MASTER_ADDRESSES[: layout.masters]
        for address in self.addresses:
            site.machine.sh(f"ip address add {address}/32 dev lo")
        site.master.configure(
            interface=self.addresses[0],
            protected=[PROTECTED],
            tickets=self.receiver.settings,
            job_ttl="1d",
            master_id="master",
            proxies_on="master",
        )
        self.master, self.minions, self.database = self._daemon(site.master), [], None
        for number in (1, 2):
            node = site.new_minion(f"web{number}", self.new_machine(), heartbeat_interval=0.5)
            self.minions.append(minion := self._wired(self._daemon(node), number))
            minion.machine.sh(f"ip route add 10.0.0.0/24 via 10.0.{number}.1")
            # Each prefers another master.
            node.configure(master=self.addresses[:: 1 if number == 1 else -1], beacons={})
        if layout.store == "postgres":
            self.database = self._wired(Database(self.new_machine(), layout.megabytes * 3), 9)
            server = stack.enter_context(closing(self.database.server)).start()
            name, options = server.create(), "?connect_timeout=2&tcp_user_timeout=1500"
            self._urls = [server.url(name, host=each) + options for each in DATABASE_ADDRESSES]
            site.master.configure(store=self._urls[0])
        self.masters, self.sites = [self.master], [site]
        #: The host that holds the master's store.
        self.store_host = self.database or self.master

        #: A region's master, which has a cable to the masters, and its minion.
        self.region = []

    @property
    def daemons(self):
        return [*self.masters, *self.minions, *self.region]

    def new_machine(self):
        return self.stack.enter_context(closing(Machine()))

    def add_region(self, name, master, minion):
        master.name = name
        self.region = [self._wired(self._daemon(master), 3), self._daemon(minion)]
        master.machine.sh("ip route add 10.0.0.0/24 via 10.0.3.1")

    def _wired(self, host, number):
        ends = [f"10.0.{number}.1/24"], [f"10.0.{number}.2/24", f"10.0.{number}.3/24"]
        host.wire = self.site.machine.wire(host.machine, *ends)
        return host

    def start(self):
        if self.addresses[1:]:
            own = {"interface": self.addresses[1], "store": self._urls[1], "api": None}
            self.sites.append(self.site.twin("second", **own))
            self.masters.append(self._daemon(self.sites[1].master))
        for daemon in self.daemons:
            daemon.start()
        for site in self.sites:
            until(site.is_up)
        for minion in self.minions:
            self.site.accept(minion.name)

    def master_forgot(self, instant):
        """Whether something that the master stored by then was lost to a restore."""
        return self.forgot(self.store_host.name, instant)

    def forgot(self, name, instant):
        return any(r.host == name and r.copied - 0.5 < instant < r.restored for r in self.restores)

    def restored_between(self, name, start, end):
        return any(r.host == name and start < r.restored < end for r in self.restores)
