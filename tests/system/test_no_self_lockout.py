"""The shipped rules, enforced, do not take the owner for an attacker."""

import subprocess
import time
from datetime import UTC, datetime
from functools import partial

import pytest

from faults.launch import Clock
from support.health import await_problem, problems
from support.process_events import AS_NOBODY
from support.services import (
    PASSWORD,
    USER,
    ssh,
    ssh_command,
    start_journald,
    start_rsyslog,
    start_sshd,
)
from support.shipped import blocked, enforce_shipped, held, settle
from support.site import append, failed_login, write
from support.waiting import until

SERVER, ADMIN, ATTACKER = "192.0.2.1", "192.0.2.7", "192.0.2.66"
BRUTE = "ssh-brute-force"


def accepted(address, user="ann"):
    return f"Accepted password for {user} from {address} port 4022 ssh2"


def stamped(message, seconds_ago=0, zone=None):
    stamp = datetime.fromtimestamp(time.time() - seconds_ago, zone).strftime("%b %e %T")
    return f"{stamp} web1 sshd[77]: {message}"


@pytest.fixture
def log(machine):
    (path := machine.path("/var/log/auth.log")).touch()
    return path


@pytest.fixture
def outside(machine, new_machine):
    outside = new_machine()
    machine.wire(outside, [f"{SERVER}/24"], [f"{ADMIN}/24", f"{ATTACKER}/24"])
    return outside


def watch(site, *rule_files, **settings):
    enforce_shipped(site, *rule_files or ["ssh.yaml"])
    return site.start_master(**settings).minion(beacons={"ssh_auth": {}})


def tickets(site):
    return [each["data"] for each in site.events("sentinel/ticket/*/opened")]


@pytest.mark.parametrize(
    ("backend", "runs_on"), [("sqlite", "master"), ("postgres", "master"), ("sqlite", "minion")]
)
def test_familiar_and_private_sources_wait_and_a_lucky_guesser_does_not(
    site, log, receiver, runs_on
):
    enforce_shipped(site, "ssh.yaml")
    rule = site.master.folder / "reactor.d/ssh.yaml"
    rule.write_text(rule.read_text().replace("cooldown: 1m", f"runs_on: {runs_on}"))
    append(log, stamped(accepted("203.0.113.1"), 6 * 86400), stamped(accepted(ATTACKER), 8 * 86400))
    site.start_master(tickets=receiver.settings).minion(beacons={"ssh_auth": {}})
    site.await_events("sentinel/minion/web1/logins")

    # With whole seconds in the stamps, only the order of the lines tells these two apart.
    lines = [accepted(ADMIN), *[failed_login(ADMIN)] * 5]
    lines += [*[failed_login(ATTACKER)] * 4, accepted(ATTACKER), failed_login(ATTACKER)]
    for source in ("203.0.113.1", "10.1.2.3", "100.64.0.9", "fd00::9"):
        lines += [failed_login(source)] * 5
    append(log, *map(stamped, lines))
    until(lambda: len(receiver.tickets) == 6 and blocked(site))
    settle(site)
    assert blocked(site) == [("web1", ATTACKER)]
    assert held(site) == [(BRUTE, "familiar")] * 2 + [(BRUTE, "private")] * 3
    assert len(tickets(site)) == 6
    (approval,) = (each for each in site.ask("approval.list") if f"{ADMIN} " in each["why"])
    (ticket,) = (each for each in receiver.tickets if each["title"].endswith(ADMIN))
    assert f"ann logged in to web1 from {ADMIN}" in ticket["body"]
    assert f"sentinel approval grant {approval['id']}" in ticket["body"]
    site.cli("approval", "grant", approval["id"])
    until(lambda: ("web1", ADMIN) in blocked(site))

    # The password that it guessed does not spare it the next time.
    site.cli("lease", "release", ATTACKER)
    site.master.configure(block_private_addresses=True)
    until(lambda: "private_addresses in" not in str(site.ask("exemption.list")))
    append(log, *[failed_login(ATTACKER)] * 5, *[failed_login("10.1.2.4")] * 5)
    until(lambda: {("web1", ATTACKER), ("web1", "10.1.2.4")} <= set(blocked(site)))


@pytest.mark.backend("sqlite")
def test_a_login_that_was_open_before_the_minion_started_is_familiar(site, machine, outside):
    start_sshd(machine, "/var/log/auth.log")
    argv = ("sshpass", "-p", PASSWORD, *ssh_command(SERVER, ADMIN), "echo in; exec sleep 600")
    assert outside.start(*argv, stdout=subprocess.PIPE).stdout.readline() == b"in\n"
    # A connection that has not logged in is none.
    with outside.connect(SERVER, 22, ATTACKER) as waiting:
        waiting.recv(100)
        watch(site)
        (report,) = site.await_events("sentinel/minion/web1/logins")
    assert [(each["address"], each["user"]) for each in report["data"]["logins"]] == [(ADMIN, USER)]
    assert [ssh(outside, SERVER, "wrong", ADMIN) for _ in range(5)] == ["denied"] * 5
    until(lambda: held(site) == [(BRUTE, "familiar")])
    assert ssh(outside, SERVER, source=ADMIN) == "in"


@pytest.mark.backend("sqlite")
def test_gateways_and_link_local_addresses_are_never_blocked(site, machine, outside):
    wire = machine.wire(outside, ["2001:db8::1/64"], ["2001:db8::fe/64"])
    machine.sh(
        "ip route add default via 192.0.2.254;"
        "ip route add 198.18.0.0/15 nexthop via 192.0.2.21 nexthop via 192.0.2.22;"
        "ip route add default via 192.0.2.23 table 7;"
        f"ip -6 route add default via 2001:db8::fe dev {wire}"
    )
    site.start_master().minion(beacons={})

    def block(address):
        return site.run("web1", "firewall.block", address, "ipv6_prefix=128")["web1"]

    for address in ("192.0.2.254", "192.0.2.22", "192.0.2.23", "2001:db8::fe", "192.0.2.128/25"):
        assert "(a gateway)" in block(address)["return"], address
    for address in ("169.254.7.7", "fe80::99"):
        assert "(link-local addresses)" in block(address)["return"], address

    # An address that becomes a gateway is let through the block that is in force.
    with machine.listen(8080):
        assert block(ADMIN)["status"] == "ok" and not outside.reaches(SERVER, 8080, ADMIN)
        machine.sh(f"ip route replace default via {ADMIN}")
        until(lambda: outside.reaches(SERVER, 8080, ADMIN))


@pytest.mark.backend("sqlite")
@pytest.mark.parametrize("firewall", ["nftables", "iptables"])
def test_containment_on_the_masters_own_host_cuts_no_minion_off(site, machine, outside, firewall):
    site.start_master(interface="0.0.0.0").minion(firewall_backend=firewall, beacons={})
    site.minion("far", machine=outside, master=SERVER, beacons={})
    with machine.listen(8080):
        for function, *words in (("firewall.block", ADMIN), ("contain.isolate",)):
            assert site.run("web1", function, *words)["web1"]["status"] == "ok"
            assert not outside.reaches(SERVER, 8080, ADMIN)
            assert outside.reaches(SERVER, 4505, ADMIN)
            assert site.run("far", "test.ping")["far"]["status"] == "ok"


@pytest.mark.backend("sqlite")
def test_a_release_frees_the_address_after_the_firewall_back_end_has_changed(
    site, machine, outside
):
    minion = site.start_master().minion(beacons={})
    with machine.listen(8080):
        for firewall in ("iptables", "nftables"):
            assert site.run("web1", "firewall.block", ADMIN)["web1"]["status"] == "ok"
            minion.stop()
            minion.configure(firewall_backend=firewall)
            site.await_minion(minion.start().name)
            until(lambda: not outside.reaches(SERVER, 8080, ADMIN))
            site.cli("lease", "release", ADMIN)
            assert outside.reaches(SERVER, 8080, ADMIN)


@pytest.mark.backend("sqlite")
def test_a_region_protects_its_central_master(site):
    site.start_master(syndic_master="127.0.0.9", syndic_id="north").minion(beacons={})
    origin = {"subject": "127.0.0.9", "origin": "protected by the master"}.items()
    exemptions = partial(site.run, "web1", "lease.exemptions")
    until(lambda: any(origin <= each.items() for each in exemptions()["web1"]["return"]))


@pytest.mark.backend("sqlite")
def test_refused_keys_count_unless_they_end_in_a_login_even_over_a_crash(site, log):
    def refused(address, count):
        closed = "Connection closed by authenticating user deploy {} port {} [preauth]"
        return [closed.format(address, 4000 + n) for n in range(count)]

    minion = watch(site)
    append(log, *refused(ADMIN, 7), accepted(ADMIN, "deploy"), *refused(ATTACKER, 5))
    append(log, *refused("203.0.113.9", 6), accepted("203.0.113.9", "guest"))
    until(lambda: blocked(site) == [("web1", "203.0.113.9")])
    minion.kill()
    minion.start()
    until(lambda: ("web1", ATTACKER) in blocked(site))
    append(log, *refused("203.0.113.10", 5))
    until(lambda: ("web1", "203.0.113.10") in blocked(site))
    assert len(site.events("*/ssh_auth/failed")) == 7 + 5 + 6 + 5
    assert ("web1", ADMIN) not in blocked(site) and held(site) == []


def forge(machine, program, message, times=5):
    for _ in range(times):
        machine.run(*AS_NOBODY, "logger", "-p", "auth.info", "-i", "-t", program, message)


def fail_at_the_real_sshd(outside):
    for _ in range(5):
        ssh(outside, SERVER, "wrong", ATTACKER)


@pytest.mark.backend("sqlite")
def test_with_rsyslog_a_forged_line_asks_a_person_and_a_real_attack_is_blocked(
    site, machine, outside
):
    start_rsyslog(machine)
    machine.sh("install -m 660 -g utmp /dev/null /var/log/btmp")
    start_sshd(machine)
    enforce_shipped(site, "ssh.yaml", "account.yaml")
    site.start_master().minion(beacons={"ssh_auth": {}, "sudo": {}})

    # One real typo is in btmp, and cannot be repeated into five.
    assert ssh(outside, SERVER, "wrong", ADMIN) == "denied"
    (real,) = site.await_events("*/ssh_auth/failed")
    assert "unconfirmed" not in real["data"]
    program, message = real["data"]["line"].split(" ", 2)[2].split(": ", 1)
    for _ in range(4):
        machine.run(*AS_NOBODY, "logger", "-p", "auth.info", "-t", program, message)
    forge(machine, "sudo", f"{USER} : 3 incorrect password attempts ; PWD=/ ; USER=root")
    until(lambda: held(site) == [("compromised-account", "unconfirmed"), (BRUTE, "unconfirmed")])
    assert "/var/log/auth.log through rsyslogd" in site.ask("approval.list")[0]["why"]
    assert blocked(site) == []

    # Forged lines do not shield an attacker, by starting the rule's cooldown.
    forge(machine, "sshd", failed_login(ATTACKER))
    fail_at_the_real_sshd(outside)
    until(lambda: blocked(site) == [("web1", ATTACKER)])

    # The README's first block: only root can write a line that has no syslog prefix.
    append(machine.path("/var/log/auth.log"), *[failed_login("203.0.113.9")] * 5)
    until(lambda: ("web1", "203.0.113.9") in blocked(site))
    assert "ok      action  firewall.block" in site.cli("drill", "ssh").stdout

    # A drill whose block is held has proved nothing.
    machine.path("/var/log/auth.log").chmod(0o666)
    assert "since its evidence is unconfirmed" in site.cli("drill", "ssh", status=1).stdout


@pytest.mark.backend("sqlite")
def test_with_no_btmp_the_connection_confirms_one_line(site, machine, outside):
    start_rsyslog(machine)
    start_sshd(machine)
    watch(site)
    with outside.connect(SERVER, 22, ADMIN) as connection:
        connection.recv(100)
        forge(machine, "sshd", failed_login(ADMIN, connection.getsockname()[1]))
        events = site.await_events("*/ssh_auth/failed", 5)
    assert ["unconfirmed" in each["data"] for each in events] == [False, *[True] * 4]
    until(lambda: held(site) == [(BRUTE, "unconfirmed")])


@pytest.mark.backend("sqlite")
def test_the_journal_says_who_wrote_a_line_of_a_syslog_file(site, machine, outside):
    machine.sh("mkdir -p /run/systemd/journald.conf.d")
    write(
        machine.path("/run/systemd/journald.conf.d/test.conf"), "[Journal]\nForwardToSyslog=yes\n"
    )
    start_journald(machine)
    start_rsyslog(machine, behind_journald=True)
    start_sshd(machine)
    enforce_shipped(site, "ssh.yaml")
    site.start_master().minion(beacons={"ssh_auth": {"file": "/var/log/auth.log"}})
    forge(machine, "sshd", failed_login(ADMIN))
    fail_at_the_real_sshd(outside)
    until(lambda: blocked(site))
    assert (blocked(site), held(site)) == ([("web1", ATTACKER)], [(BRUTE, "unconfirmed")])


@pytest.mark.backend("sqlite")
def test_a_backlog_waits_by_default_and_a_new_line_is_new_whatever_its_stamp(site, log, tmp_path):
    site.rule(
        """
        name: no-max-age
        match: "*/ssh_auth/failed"
        do: {block: {local.firewall.block: [tgt: web1, args: {address: "{{ data.source }}"}]}}
        """
    )
    clock, minion = Clock(tmp_path / "clock"), site.new_minion("web1", beacons={"ssh_auth": {}})
    at_utc_plus_2 = ("env", "TZ=EET-2", *clock.prefix)
    minion.start(prefix=at_utc_plus_2)
    site.start_master().accept("web1")
    append(log, stamped(failed_login("203.0.113.1"), zone=UTC))
    until(lambda: blocked(site) == [("web1", "203.0.113.1")])

    minion.stop()
    append(log, stamped(failed_login("203.0.113.2"), 7 * 86400, UTC))
    append(log, stamped(failed_login("203.0.113.3"), 30, UTC))
    minion.start(prefix=at_utc_plus_2)
    until(lambda: ("web1", "203.0.113.3") in blocked(site))
    assert held(site) == [("no-max-age", "max_age")]

    clock.set(-3 * 3600)
    append(log, failed_login("203.0.113.4"))
    until(lambda: ("web1", "203.0.113.4") in blocked(site))
    assert ("web1", "203.0.113.2") not in blocked(site)


@pytest.mark.backend("sqlite")
def test_guards_reload_and_every_exemption_is_listed(site, machine, outside, log):
    write(site.master.folder / "lists/office.txt", "198.51.100.0/24\n")
    rule = """
        name: mine
        match: t
        where: not data.source is in_network(lists.office)
        do: {block: {local.firewall.block: [tgt: web1, args: {address: "{{ data.source }}"}]}}
        """
    site.rule(rule)
    minion = watch(site, protected=["203.0.113.0/28"])
    append(log, accepted("203.0.113.77"))

    def status_of(function, subject):
        return site.run("web1", function, subject)["web1"]["status"]

    with machine.listen(8080):
        assert status_of("firewall.block", ADMIN) == "ok"
        # A second file adds to the list, and does not replace it.
        drop_in = write(site.master.folder / "master.d/admin.conf", f"\nprotected: [{ADMIN}]\n")
        until(lambda: outside.reaches(SERVER, 8080, ADMIN))
    assert status_of("firewall.block", "203.0.113.1") == "refused"
    minion.configure(protected=[ATTACKER], protected_users=["daemon"])
    until(lambda: ATTACKER in str(site.run("web1", "lease.exemptions")))
    assert status_of("firewall.block", ATTACKER) == "refused"
    site.master.configure(rule_budgets={"firewall.block": {"actions": 0}})
    until(lambda: "rule_budgets has changed" in site.master.log())
    site.fire("t", {"source": "203.0.113.50"})
    until(lambda: held(site) == [("mine", "budget")])

    site.cli("lease", "release", ADMIN, "--exempt", "1h")
    site.cli("silence", "add", "1h", "--rule", "ssh-*", "--reason", "upgrade")
    listed = {
        (each["host"], each["subject"], each["effect"], each["origin"].split(":")[0])
        for each in site.json("exemption", "list")
    }
    assert listed >= {
        ("*", ADMIN, "refused", f"protected at {drop_in}"),
        ("*", "10.0.0.0/8", "approval", f"private_addresses in {BRUTE}"),
        ("*", "203.0.113.77", "approval", "familiar"),
        ("*", "198.51.100.0/24", "not counted", "lists/office.txt, read by rule mine"),
        ("web1", ATTACKER, "refused", f"protected at {minion.folder / 'minion'}"),
        ("web1", "daemon", "refused", f"protected_users at {minion.folder / 'minion'}"),
        ("web1", ADMIN, "refused", "lease release --exempt"),
        ("web1", "169.254.0.0/16", "refused", "link-local addresses"),
        ("web1", SERVER, "refused", "this host"),
    }
    assert f"{drop_in}:2" in (table := site.cli("exemption", "list").stdout) and "ssh-*" in table
    assert ATTACKER in minion.cli("exemption", "list", "--local").stdout

    for accident, words in (("protected: [192.0.2.777]\n", "192.0.2.777"), ("", "is empty")):
        drop_in.write_text(accident)
        assert await_problem(site, words)["file"] == str(drop_in)
        assert ADMIN in [each["subject"] for each in site.ask("exemption.list")]
    drop_in.write_text("protected: [192.0.2.7\n")
    await_problem(site, "admin.conf")
    assert "admin.conf:" in site.cli("status").stdout
    assert "admin.conf:" in site.cli("pause").stderr
    assert site.ask("status")[0]["pauses"] and site.cli("lease", "list")
    drop_in.unlink()
    until(lambda: not problems(site) and status_of("firewall.block", ADMIN) == "ok")
    site.master.configure(job_ttl="2h")
    await_problem(site, "job_ttl takes effect only at the next start")


@pytest.mark.backend("sqlite")
def test_a_release_says_when_another_lease_still_blocks_the_address(site):
    minion = site.start_master().minion(beacons={})
    narrow, wide = (
        site.run("web1", "firewall.block", subject)["web1"]["return"]["id"]
        for subject in ("203.0.113.9", "203.0.113.0/24")
    )
    twin = site.run("web1", "firewall.block", "203.0.113.9", "1h")["web1"]["return"]["id"]
    (ended,) = site.json("lease", "release", narrow)
    assert [each["id"] for each in ended["still_contained_by"]] == [twin, wide]
    said = minion.cli("lease", "release", "203.0.113.9", "--local", status=1).stdout
    assert "is released" not in said and f"sentinel lease release {wide}" in said
    assert "part of 203.0.113.0/24" in site.cli("lease", "release", "203.0.113.9", status=3).stderr
    assert "203.0.113.0/24 on web1 is released" in site.cli("lease", "release", wide).stdout
