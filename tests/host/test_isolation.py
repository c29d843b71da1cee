"""Isolation, and blocks without nft: real packets against real nftables and iptables."""

import errno
import os
import socket
import struct
import threading
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

MASTER, HOST, HOST6 = "10.0.0.1", "192.0.2.1", "2001:db8::1"
NEIGHBOUR, NEIGHBOUR6, FRIEND = "192.0.2.7", "2001:db8::7", "192.0.2.8"
ADMIN, RESOLVER, CONTAINER = "192.0.2.9", "192.0.2.53", "203.0.113.2"
both_firewalls = pytest.mark.parametrize("firewall", ["nftables", "iptables"])


@pytest.fixture
def firewall():
    return "nftables"


def connects(machine, address, port=80, source=None):
    try:
        machine.connect(address, port, source, timeout=0.3).close()
    except (TimeoutError, PermissionError):
        return False
    return True


@pytest.fixture
def net(site, machine, new_machine, cleanup, firewall):
    """The minion's host has one cable to its master and another to everything else."""
    host, outside = new_machine(), new_machine()
    machine.wire(host, [f"{MASTER}/24"], ["10.0.0.2/24"])
    theirs = [f"{address}/24" for address in (NEIGHBOUR, FRIEND, ADMIN, RESOLVER)]
    host.wire(outside, [f"{HOST}/24", f"{HOST6}/64"], [*theirs, f"{NEIGHBOUR6}/64"])
    host.replace_file("/etc/resolv.conf", f"nameserver {RESOLVER}\noptions timeout:1 attempts:1\n")
    if firewall == "iptables":
        host.sh("mount --bind /dev/null $(command -v nft)")
    for each in (host, outside):
        cleanup.enter_context(each.listen(80))
    until(lambda: connects(host, NEIGHBOUR6))
    site.start_master(interface="0.0.0.0", protected=[ADMIN])

    def start(**settings):
        return site.minion(machine=host, **{"master": MASTER, **settings})

    def rules():
        return host.sh("nft list ruleset" if firewall == "nftables" else "iptables-save")

    return SimpleNamespace(host=host, outside=outside, start=start, rules=rules)


def call(site, function, *words, status="ok"):
    reply = site.run("web1", function, *words)["web1"]
    assert reply["status"] == status, reply
    return reply["return"]


def is_delivered(sender, receiver):
    sender.sendall(b"x")
    receiver.settimeout(0.3)
    try:
        return receiver.recv(1) == b"x"
    except TimeoutError:
        return False


@both_firewalls
def test_all_is_cut_but_what_must_stay(site, net, new_machine, cleanup):
    host, outside, container = net.host, net.outside, new_machine()
    host.wire(container, ["203.0.113.1/24"], [f"{CONTAINER}/24"])
    host.sh("echo 1 > /proc/sys/net/ipv4/ip_forward")
    container.sh("ip route add default via 203.0.113.1")
    outside.sh(f"ip route add {CONTAINER} via {HOST}")
    cleanup.enter_context(container.listen(80))
    net.start()
    paths = [(host, NEIGHBOUR), (host, NEIGHBOUR6), (outside, HOST)]
    paths += [(container, NEIGHBOUR), (outside, CONTAINER)]
    lease = call(site, "contain.isolate", f"allow=[{FRIEND}, '2001:db8:1::/48']")
    assert lease["subject"] == f"all traffic except {FRIEND},2001:db8:1::/48"
    assert [connects(*path) for path in paths] == [False] * 5
    assert all(connects(host, address) for address in (FRIEND, ADMIN, RESOLVER, "127.0.0.1"))
    assert connects(outside, HOST, source=ADMIN)

    with host.inside(), socket.socket(type=socket.SOCK_DGRAM) as client:
        client.bind(("", 68))
        assert client.sendto(b"renew", (NEIGHBOUR, 67)) == 5
        with pytest.raises(OSError, check=lambda error: error.errno == errno.EPERM):
            client.sendto(b"other", (NEIGHBOUR, 69))
    outside.sh("ip -6 neighbour flush all")
    assert not connects(outside, HOST6)
    assert "lladdr" in outside.sh(f"ip -6 neighbour show {HOST6}")

    assert site.json("lease", "list") == [lease]
    site.cli("lease", "release", lease["id"])
    assert [connects(*path) for path in paths] == [True] * 5
    assert "sentinel" not in net.rules().lower()


@both_firewalls
def test_outgoing_only_cuts_an_open_reverse_shell_and_the_drill_does_not_loosen_it(
    site, net, cleanup
):
    net.start()
    listener = cleanup.enter_context(net.outside.listen(4444))
    shell = cleanup.enter_context(net.host.connect(NEIGHBOUR, 4444))
    handler = cleanup.enter_context(listener.accept()[0])
    drill = call(site, "contain.isolate", "direction=out", "allow=[0.0.0.0/0, ::/0]")
    assert connects(net.host, NEIGHBOUR) and connects(net.host, NEIGHBOUR6)
    real = call(site, "contain.isolate", "direction=out")
    assert not is_delivered(handler, shell)
    assert not is_delivered(shell, handler)
    call(site, "lease.extend", drill["id"], "1h")
    assert (connects(net.host, NEIGHBOUR), connects(net.outside, HOST)) == (False, True)
    call(site, "lease.release", real["id"])
    assert connects(net.host, NEIGHBOUR)


@both_firewalls
def test_it_is_repaired_and_announced_and_the_kernel_ends_it(site, net, firewall):
    minion = net.start()
    lease = call(site, "contain.isolate", "5s")
    net.host.sh("nft flush ruleset" if firewall == "nftables" else "iptables -t mangle -F")
    site.await_events("sentinel/minion/web1/isolation/restored")
    (warning,) = site.await_events("sentinel/minion/web1/lease/expiring")
    minion.kill()
    assert not connects(net.host, NEIGHBOUR)
    assert (warning["data"]["lease"], warning["data"]["kind"]) == (lease["id"], "isolation")
    until(lambda: connects(net.host, NEIGHBOUR))
    assert time.time() >= datetime.fromisoformat(lease["expires"]).timestamp() - 0.3
    assert [ended["id"] for ended in until(lambda: minion.json("lease", "reap"))] == [lease["id"]]
    assert "sentinel" not in net.rules().lower()


def answer_lookups(server):
    """Every name has the master's address."""
    while packet := (asked := server.recvfrom(512))[0]:
        question = packet[12 : packet.index(0, 12) + 5]
        wants_ipv4 = question[-4:-2] == b"\0\1"
        record = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(MASTER)
        header = packet[:2] + struct.pack(">5H", 0x8180, 1, wants_ipv4, 0, 0)
        server.sendto(header + question + record * wants_ipv4, asked[1])


def test_a_master_known_by_name_stays_in_reach_when_lookups_are_cut(site, net, cleanup):
    with net.outside.inside():
        server = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    server.bind((RESOLVER, 53))
    (thread := threading.Thread(target=answer_lookups, args=(server,))).start()
    cleanup.callback(thread.join)
    cleanup.callback(server.sendto, b"", (RESOLVER, 53))
    minion = net.start(master="boss.test", protect_resolvers=False)
    lease = call(site, "contain.isolate")
    assert net.host.run("getent", "ahostsv4", "boss.test", check=False).returncode
    minion.kill()
    net.host.sh("nft flush ruleset")
    minion.start()
    site.await_events("sentinel/minion/web1/isolation/restored")
    site.await_minion("web1")
    assert not connects(net.host, NEIGHBOUR)
    assert call(site, "lease.list") == [lease]
    assert call(site, "forensics.collect", "wait=30s")["uploaded"]


def test_it_is_undone_if_it_cuts_the_tunnel_to_the_master(site, machine, net):
    for side, near, far in ((machine, 1, 2), (net.host, 2, 1)):
        side.sh(
            f"ip link add tunnel type vxlan id 1 dstport 4789 remote 10.0.0.{far};"
            f"ip address add 10.9.0.{near}/24 dev tunnel; ip link set tunnel up"
        )
    net.start(master="10.9.0.1")
    assert "of its master 10.9.0.1" in call(site, "contain.isolate", status="refused")
    assert (call(site, "lease.list"), net.rules()) == ([], "")
    call(site, "contain.isolate", f"allow={MASTER}")
    assert not connects(net.host, NEIGHBOUR)


@pytest.mark.parametrize("firewall", ["iptables"])
@pytest.mark.parametrize("variant", ["nft", "legacy"])
def test_blocks_without_nft(site, net, variant, tmp_path):
    (programs := tmp_path / "programs").mkdir()
    for name in ("iptables", "iptables-save", "iptables-restore"):
        for spelt in (name, name.replace("ip", "ip6")):
            (programs / spelt).symlink_to(f"/usr/sbin/xtables-{variant}-multi")
    minion = site.new_minion("web1", net.host, master=MASTER)
    minion.start(prefix=("env", f"PATH={programs}:{os.environ['PATH']}"))
    site.accept("web1")
    net.host.sh(f"{programs}/iptables -t mangle -A PREROUTING -j ACCEPT")
    call(site, "firewall.block", NEIGHBOUR6, "ipv6_prefix=128")
    call(site, "firewall.block", ADMIN, status="refused")
    call(site, "firewall.block", NEIGHBOUR)
    sources = (NEIGHBOUR, FRIEND)
    assert [connects(net.outside, HOST, source=source) for source in sources] == [False, True]
    assert not connects(net.host, NEIGHBOUR6)
    call(site, "lease.release", NEIGHBOUR)
    assert (connects(net.host, NEIGHBOUR), connects(net.host, NEIGHBOUR6)) == (True, False)
    listing = net.host.sh(f"{programs}/iptables-save -t mangle")
    assert "-A PREROUTING -j ACCEPT" in listing and "SENTINEL" not in listing
    call(site, "firewall.block", FRIEND, "2s")
    minion.kill()
    assert not connects(net.host, FRIEND)
    until(lambda: connects(net.host, FRIEND))
