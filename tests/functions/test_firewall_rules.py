"""Real iptables and nftables, in the test's own network namespace."""

import pytest

from support.programs import require
from support.state_runs import apply, cat, converge, refuse, reject, step, succeed, twin

MASTER = "192.0.2.1"
INPUT = {"table_type": "filter", "hook": "input", "priority": 0}


@pytest.fixture(autouse=True)
def iptables():
    require("iptables", "ip6tables")


def rules(host, program="iptables", table="filter"):
    return host.machine.sh(f"{program} --table {table} --list-rules").splitlines()


def chain(host, name):
    listing = host.machine.sh(f"nft --stateless list chain {name}").splitlines()
    return [line.strip() for line in listing[2:-2]]


def tcp(function, chain, port, jump="ACCEPT", **more):
    return step(function, f"port {port}", chain=chain, proto="tcp", dport=port, jump=jump, **more)


def test_iptables_rules_chains_and_policies(host):
    def observe():
        return rules(host), rules(host, "ip6tables"), rules(host, table="nat")

    converge(
        host,
        step("iptables.chain_present", "web"),
        tcp("iptables.append", "INPUT", 80, source="!10.0.0.0/8", comment="a b"),
        tcp("iptables.insert", "INPUT", 22, position=1, i="eth0"),
        tcp("iptables.append", "INPUT", 443, family="ipv6", save="/etc/six"),
        tcp("iptables.append", "PREROUTING", 80, "REDIRECT", table="nat", to_port=8080),
        step("iptables.set_policy", "closed", chain="FORWARD", policy="DROP", save=True),
        observe=observe,
    )
    assert rules(host)[1:] == [
        "-P FORWARD DROP",
        "-P OUTPUT ACCEPT",
        "-N web",
        "-A INPUT -i eth0 -p tcp -m tcp --dport 22 -j ACCEPT",
        '-A INPUT ! -s 10.0.0.0/8 -p tcp -m tcp --dport 80 -m comment --comment "a b" -j ACCEPT',
    ]
    assert "--dport 443" in cat(host, "/etc/six")
    saved = observe()
    host.machine.sh("iptables -F; iptables -t nat -F; iptables-restore /etc/iptables/rules.v4")
    assert observe() == saved
    converge(
        host,
        tcp("iptables.delete", "INPUT", 22, i="eth0"),
        step("iptables.chain_absent", "web"),
        step("iptables.flush", "nat", table="nat"),
        step("iptables.flush", "six", chain="INPUT", family="ipv6"),
        observe=observe,
    )
    assert [len(listed) for listed in observe()] == [4, 3, 4]


def test_iptables_rules_come_out_as_under_salt_and_are_taken_over(host, new_machine):
    def rule(**arguments):
        return step("iptables.append", "rule", table="filter", chain="INPUT", **arguments)

    steps = (
        rule(match="state", connstate="RELATED,ESTABLISHED", jump="ACCEPT"),
        rule(match="state", connstate="NEW", protocol="tcp", dport=22, jump="ACCEPT"),
        rule(match=["state", "comment"], connstate="NEW", comment="a b", jump="ACCEPT"),
        rule(protocol="tcp", dports=[80, 443], source="10.0.0.0/8", jump="ACCEPT"),
        rule(protocol="udp", sport="1025:65535", source="not 10.0.0.1", jump="DROP"),
        rule(protocol="tcp", dport=25, match="comment", comment="mail", jump="ACCEPT"),
        rule(protocol="tcp", dport=26, comment="more mail", jump="ACCEPT"),
        rule(protocol="tcp", dport=27, connstate="NEW", comment="c", jump="ACCEPT"),
        rule(protocol="tcp", destination_port=28, syn="", jump="DROP"),
        rule(protocol="icmp", icmp_type="echo-request", jump="ACCEPT", **{"if": "lo"}),
        rule(match="limit", limit="5/min", jump="LOG", log_prefix="denied: "),
        rule(protocol="tcp", jump="REJECT", reject_with="tcp-reset"),
    )
    other = twin(host, new_machine)
    assert succeed(host, *steps) == succeed(other, *steps, salt=True)
    assert rules(host) == rules(other)
    assert succeed(other, *steps) == [{}] * len(steps)


def test_nftables_tables_chains_and_rules(host):
    def run(*steps):
        converge(host, *steps, observe=host.machine.ruleset)

    run(step("nftables.table_present", "filter"), step("nftables.table_present", "nat"))
    nat = {"table": "nat", "table_type": "nat", "hook": "prerouting", "priority": -100}
    run(
        step("nftables.chain_present", "input", **INPUT),
        step("nftables.chain_present", "web"),
        step("nftables.chain_present", "early", **nat),
    )
    known = {"match": "state", "connstate": "RELATED,ESTABLISHED", "jump": "accept"}
    run(
        step("nftables.append", "known", chain="input", **known),
        tcp("nftables.append", "input", "443,80", "web", source="!10.0.0.0/8", comment="a # b"),
        tcp("nftables.insert", "input", "ssh", position=2, counter=True, **{"if": "eth+"}),
        step("nftables.append", "log", chain="web", jump="log", log_prefix="x ", limit="5/minute"),
        tcp("nftables.append", "early", 80, "redirect", table="nat", to_port=8080),
        step("nftables.set_policy", "closed", chain="input", policy="drop", save=True),
    )
    assert chain(host, "ip filter input") == [
        "type filter hook input priority filter; policy drop;",
        "ct state { established, related } accept",
        'iifname "eth*" tcp dport 22 counter accept',
        'ip saddr != 10.0.0.0/8 tcp dport { 80, 443 } jump web comment "a # b"',
    ]
    saved = host.machine.ruleset()
    host.machine.sh("nft flush ruleset; nft -f /etc/nftables.conf; nft -f /etc/nftables.conf")
    assert host.machine.ruleset() == saved
    run(
        step("nftables.delete", "known", chain="input", **known),
        step("nftables.flush", "input", chain="input"),
        step("nftables.chain_absent", "web"),
        step("nftables.table_absent", "nat"),
    )
    assert host.machine.sh("nft list tables") == "table ip filter\n"
    assert (len(chain(host, "ip filter input")), "web" in host.machine.ruleset()) == (1, False)


def test_nftables_knows_its_rules_however_it_spells_them(host):
    def rule(**arguments):
        return step("nftables.append", "rule", chain="input", family="inet", **arguments)

    succeed(
        host,
        step("nftables.table_present", "filter", family="inet"),
        step("nftables.chain_present", "input", family="inet", **INPUT),
    )
    steps = (
        rule(source="10.128.0.0/9,10.0.0.0/9,192.0.2.1/32", jump="drop"),
        rule(source="2001:DB8:0::1", proto="udp", sport="1025:65535", jump="REJECT"),
        rule(proto="tcp", dports=["https", "8000:8080", 25], connstate="new", jump="accept"),
        rule(proto="icmp", icmp_type="echo-request", limit="10/second", jump="accept"),
        rule(proto="icmpv6", jump="accept"),
        rule(proto="tcp", jump="reject", iifname="!lo"),
    )
    converge(host, *steps, observe=host.machine.ruleset)
    assert len(chain(host, "inet filter input")) == 1 + len(steps)


def test_leases_are_beyond_the_rule_states(host):
    block = step("firewall.blocked", "203.0.113.9", duration="1h")
    assert (
        "203.0.113.9" in converge(host, block, observe=lambda: "203" in host.machine.ruleset())[0]
    )
    refuse(
        host,
        (step("nftables.table_absent", "sentinel", family="inet"), "holds Sentinel's leases"),
        (step("nftables.flush", "all", table="sentinel", family="inet"), "holds Sentinel's leases"),
        (step("firewall.blocked", "127.0.0.1"), "would cut off"),
    )
    succeed(
        host,
        step("nftables.table_present", "filter"),
        step("nftables.chain_present", "input", **INPUT),
        tcp("nftables.append", "input", 22, save=True),
    )
    assert "sentinel" not in cat(host, "/etc/nftables.conf")
    host.machine.sh("nft -f /etc/nftables.conf")
    assert "203.0.113.9" in host.machine.ruleset()


def test_mistakes_add_no_rule(host):
    reject(
        host,
        (tcp("nftables.append", "input", "22; flush ruleset"), "not a valid port"),
        (tcp("iptables.append", "INPUT", 22, source="10.0.0.0/33"), "source"),
        (tcp("iptables.append", "INPUT", 22, unheard=1), "does not support the argument"),
    )
    refuse(
        host,
        (step("iptables.append", "rule", chain="INPUT", dport=22), "iptables failed"),
        (step("iptables.append", "rule", chain="INPUT"), "the rule is empty"),
        (tcp("iptables.append", "none", 22), "has no chain none"),
        (step("iptables.chain_absent", "INPUT"), "is built in"),
        (tcp("nftables.append", "input", 22), "has no chain input"),
        (step("nftables.chain_present", "input", hook="input"), "go together"),
    )
    assert "dport" not in host.machine.ruleset()


@pytest.mark.parametrize("tool", ["iptables", "nftables"])
def test_a_change_that_cuts_off_the_master_is_undone(host, new_machine, cleanup, tool):
    host.machine.wire(master := new_machine(), ["192.0.2.2/24"], [f"{MASTER}/24"])
    for port in (4505, 4506):
        cleanup.enter_context(master.listen(port))
    host.node.configure(master=MASTER)
    if tool == "nftables":
        table = step("nftables.table_present", "filter")
        succeed(host, table, step("nftables.chain_present", "INPUT", **INPUT))
    close = step(f"{tool}.set_policy", "closed", chain="INPUT", policy="DROP", save="/etc/saved")
    refuse(host, (close, f"off from port 4506 of its master {MASTER}, and was undone"))
    assert host.machine.reaches(MASTER, 4506)
    assert not host.machine.path("/etc/saved").exists()

    replies = step(
        f"{tool}.append", "replies", chain="INPUT", connstate="ESTABLISHED", jump="ACCEPT"
    )
    reset = tcp(f"{tool}.append", "INPUT", 9, "REJECT")
    outcomes = apply(host, replies, close, reset, step(f"{tool}.flush", "empty", chain="INPUT"))
    assert [outcome["result"] for outcome in outcomes] == [True, True, True, False]
    assert host.machine.reaches(MASTER, 4506)
    assert succeed(host, replies, close, reset) == [{}, {}, {}]


@pytest.mark.backend("sqlite")
def test_a_real_master_hears_of_the_change_that_was_undone(site):
    def single(function, *words):
        reply = site.run("web1", "state.single", function, "name=rule", *words, timeout=30)["web1"]
        (outcome,) = reply["return"].values()
        return outcome

    site.start_master().minion()
    drop = ("iptables.append", "chain=OUTPUT", "proto=tcp", "jump=DROP")
    assert single(*drop, "dport=25")["result"] is True
    assert "port 4506 of its master 127.0.0.1" in single(*drop, "dport=4506")["comment"]
    assert rules(site)[3:] == ["-A OUTPUT -p tcp -m tcp --dport 25 -j DROP"]
