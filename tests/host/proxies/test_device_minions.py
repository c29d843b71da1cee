"""A router's block never discards the route to a minion or a regional master."""

from contextlib import closing
from ipaddress import ip_address, ip_network

import pytest

from sentinel.bus import wire
from sentinel.bus.server import Session
from sentinel.bus.tcp_connections import TcpConnection
from sentinel.control.access.addresses import StoredAddresses
from sentinel.control.access.keyring import Keyring
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store
from sentinel.master.intake.minion_sessions import MinionSessions
from sentinel.master.intake.quotas import Quotas

from support.regions import await_forwarded, region_of
from support.site import write
from support.switches import PASSWORD, VENDORS

WEB, MOVED, REGION = "203.0.113.20", "203.0.113.21", "203.0.113.130"
MASTER, OTHER_MASTER = "10.1.0.1", "10.1.0.2"


@pytest.fixture
def router(site, cleanup):
    switch = cleanup.enter_context(closing(VENDORS["eos"]()))
    write(site.master.folder / "known_hosts", f"[127.0.0.1]:{switch.port} {switch.public}\n")
    login = {"host": "127.0.0.1", "port": switch.port, "username": "sentinel", "password": PASSWORD}
    site.master.configure(proxies={"edge": {"type": "device", "os": "eos", **login}})
    return switch


def wired(machine, host, master):
    """The host has WEB, MOVED and REGION, and connects from the first."""
    cable = machine.wire(host, [f"{master}/32"], [f"{each}/32" for each in (WEB, MOVED, REGION)])
    machine.sh(f"ip route add 203.0.113.0/24 dev {cable}")

    def connect_from(address):
        host.sh(f"ip route replace {master} dev {cable} src {address}")

    connect_from(WEB)
    return connect_from


def block(site, subject):
    return site.run("edge", "firewall.block", subject, timeout=30)["edge"]


def assert_refused(site, subject, address, minion):
    reply = block(site, subject)
    assert reply["status"] == "refused"
    assert f"would cut off {address} ({minion} connects from there)" in reply["return"]


@pytest.mark.backend("sqlite")
def test_an_address_is_protected_until_its_key_is_deleted(site, router, machine, new_machine):
    connect_from = wired(machine, host := new_machine(), MASTER)
    region = region_of(site, host, "eu", ["eu-*"], MASTER)
    site.start_master(interface="0.0.0.0").await_minion("edge")
    claimed = {"ipv4": ["198.18.0.9"]}
    web = site.minion(machine=host, master=MASTER, grains=claimed)
    assert_refused(site, WEB, WEB, "web1")
    assert block(site, "198.18.0.9")["status"] == "ok"
    web.kill()

    connect_from(REGION)
    region.start_master()
    site.accept_keys("eu")
    await_forwarded(region)
    region.master.kill()
    site.master.kill()
    site.start_master().await_minion("edge")
    assert_refused(site, "203.0.113.0/25", WEB, "web1")
    assert_refused(site, "203.0.113.128/25", REGION, "eu")
    assert "/25" not in router.text()
    (row,) = (e for e in site.json("exemption", "list", "edge") if "minions" in e["origin"])
    # The third is the proxy's own.
    assert (row["host"], row["subject"], row["effect"]) == ("edge", "3 addresses", "refused")

    connect_from(MOVED)
    web.start()
    site.await_minion("web1")
    assert_refused(site, MOVED, MOVED, "web1")
    assert block(site, WEB)["status"] == "ok"
    site.ask("key.change", act="delete", fingerprints=[site.list_keys("web1")[0]["fingerprint"]])
    assert block(site, MOVED)["status"] == "ok"
    assert f"ip route {MOVED}/32 Null0" in router.text()


@pytest.mark.backend("postgres")
def test_a_minion_of_another_master_is_protected(site, router, machine, new_machine):
    wired(machine, host := new_machine(), OTHER_MASTER)
    site.start_master(master_id="a", proxies_on="a", interface="127.0.0.1").await_minion("edge")
    site.twin("b", interface=OTHER_MASTER).start_master()
    site.minion(machine=host, master=OTHER_MASTER)
    assert_refused(site, "203.0.113.0/24", WEB, "web1")
    assert "web1 is connected" not in site.master.log()


def test_only_new_addresses_are_written_and_those_together(tmp_path, cleanup, monkeypatch):
    config = load_master(write(tmp_path / "master", "").parent)
    store = cleanup.enter_context(closing(open_master_store(config, to_serve=True)))
    names = [f"web{number}" for number in range(1000)]
    with store.transaction() as tx:
        sql = "INSERT INTO keys (minion, public, state) VALUES (?, ?, 'accepted')"
        tx.execute_many(sql, [(name, name.encode().hex()) for name in names])
    keyring, stored = Keyring(store, 10), StoredAddresses(store)
    exchange = MinionSessions(store, list, Quotas(store, config.settings.minion_quota))
    transactions, begin = [], store.transaction
    monkeypatch.setattr(store, "transaction", lambda: transactions.append(1) or begin())

    def connect_all(first):
        transactions.clear()
        for number, name in enumerate(names):
            session = Session(TcpConnection(-1, 0))
            session.minion, session.address = name, ip_address(first) + number
            exchange.deliver(session, wire.Hello(wire.VERSION, 10))
        exchange.step(lambda session, message: None)
        return len(transactions)

    assert (connect_all("10.0.0.0"), connect_all("10.0.0.0")) == (1, 0)
    assert connect_all("2001:db8::") == 1
    assert stored.first_in(ip_network("0.0.0.0/0")) is None
    assert stored.first_in(ip_network("2001:db8::100/120")) == ("web256", "2001:db8::100")

    # Its greeting was still waiting when the key was deleted.
    keyring.change("delete", keyring.matching("web0"), "root")
    connect_all("10.0.0.0")
    assert stored.count() == len(store.query("SELECT 1 FROM minion_addresses")) == 999
