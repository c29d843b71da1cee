"""What the daemons tell systemd, with a socket in its place. tests/guests has the real one."""

import os
import socket

import pytest

from support.site import append, failed_login, write
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")


class Manager:
    def __init__(self, path, cleanup):
        self._socket = cleanup.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._socket.bind(str(path))
        self._socket.settimeout(30)
        self.prefix = ("env", f"NOTIFY_SOCKET={path}", "WATCHDOG_USEC=600000")
        self.heard = []

    def await_line(self, start):
        while not any(line.startswith(start) for line in self.heard):
            self.heard += self._socket.recv(4096).decode().splitlines()


@pytest.fixture
def manager(tmp_path_factory, cleanup):
    return Manager(tmp_path_factory.mktemp("n") / "notify", cleanup)


def test_a_master_waits_for_its_address_and_is_ready_only_then(site, machine, manager):
    site.master.configure(interface="192.0.2.10")
    site.master.start(prefix=manager.prefix)
    manager.await_line("STATUS=Waiting: 192.0.2.10 is no address of this host")
    assert "READY=1" not in manager.heard
    machine.sh("ip address add 192.0.2.10/32 dev lo")
    manager.await_line("READY=1")
    assert machine.reaches("192.0.2.10", 4506) and site.ask("key.list")
    assert "ERROR" not in site.master.log()


def test_a_master_waits_for_the_address_of_its_metrics(site, manager):
    site.master.configure(api={"listen": "192.0.2.10:8506", "metrics_only": True})
    site.master.start(prefix=manager.prefix)
    manager.await_line("STATUS=Waiting: 192.0.2.10")
    site.master.stop()


def test_a_minion_is_ready_once_it_watches(site, manager, tmp_path):
    log = write(tmp_path / "auth.log", "start\n")
    site.start_master()
    site.new_minion("web1", beacons={"ssh_auth": {"file": str(log)}}).start(prefix=manager.prefix)
    manager.await_line("READY=1")
    append(log, failed_login("203.0.113.9"))
    site.accept("web1")
    site.await_events("*/ssh_auth/failed")
    manager.await_line("WATCHDOG=1")
    assert "NOTIFY_SOCKET" not in site.run("web1", "cmd.run", "env")["web1"]["return"]


def test_a_store_that_is_held_shows_no_progress(store):
    assert store.has_progress(0.01)
    with store.transaction():
        assert not store.has_progress(0.01)


def test_the_marker_for_the_reap_timer_exists_only_without_leases(host):
    marker = host.node.folder / "data/var/run/sentinel/minion/no-leases"
    host.node.cli("lease", "reap")
    assert marker.exists()
    host.call("firewall.block", "203.0.113.9", "1h")
    assert not marker.exists()
    assert host.node.cli("lease", "reap").stderr == ""
    assert not marker.exists()
    host.node.cli("lease", "release", "--local", "--all")
    host.node.cli("lease", "reap")
    assert marker.exists()


def test_the_boot_restores_blocks_quietly_and_leaves_accounts_for_later(site, new_machine):
    machine = new_machine().throwaway_root()
    machine.wire(site.machine, ["192.0.2.2/24"], ["192.0.2.1/24"])
    machine.run("useradd", "--password", "x", "ann")
    site.start_master(interface="192.0.2.1")
    minion = site.new_minion("web1", machine, master="192.0.2.1")
    minion.cli("call", "--local", "firewall.block", "203.0.113.9", "1h")
    minion.cli("call", "--local", "contain.lock_user", "ann", "duration=0.5s")
    machine.sh("nft flush ruleset")
    machine.replace_file("/proc/sys/kernel/random/boot_id", f"{os.urandom(16).hex()}\n")

    def is_locked():
        return ":!" in machine.run("getent", "shadow", "ann").stdout

    until(lambda: "overdue" in minion.cli("lease", "list", "--local").stdout)
    minion.cli("lease", "reap", "--firewall-only")
    assert "203.0.113.9" in machine.ruleset() and is_locked()
    # The network comes up after that.
    machine.sh("ip route add default via 192.0.2.77")
    minion.start()
    site.accept("web1")
    site.await_events("sentinel/lease/*/ended")
    until(lambda: "192.0.2.77" in machine.ruleset())
    machine.sh("ip route replace default via 192.0.2.78")
    until(lambda: "192.0.2.78" in machine.ruleset())
    site.cli("exec", "web1", "event.send", "later")
    site.await_events("*later")
    assert not is_locked() and site.events("*/restored") == []
    machine.sh("nft flush chain inet sentinel inbound")
    assert "rules were changed" in site.await_events("*/restored")[0]["data"]["reason"]
