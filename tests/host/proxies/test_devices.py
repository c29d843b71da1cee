"""The four vendors' devices, as stand-ins."""

import copy
import itertools
import json
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from sentinel.core.config.loader import load_master
from sentinel.core.secrets.device_output import redact
from sentinel.host.proxies.definitions import read_proxies
from sentinel.host.proxies.device import session
from sentinel.host.proxies.device.session import Settings
from sentinel.host.proxies.types.device import Device
from sentinel.model.errors import Invalid, SentinelError, explain

from support.site import write
from support.switches import ENABLE, FATAL, LOCKING, PASSWORD, SECRET, VENDORS, new_key
from support.vault import VaultServer
from support.waiting import until

TEMPLATE = """\
{% if grains.os == 'junos' %}
set interfaces ge-0/0/0 description uplink
set snmp community {{ community }} authorization read-only
set system ntp server {{ pillar.ntp }}
{% else %}
interface Ethernet1
   description uplink
!
snmp-server community {{ community }} ro
ntp server {{ pillar.ntp }}
end
{% endif %}
"""
RULES = """
name: look
match: look
do: {look: {local.net.cli: [{tgt: ios}, {arg: ["show ip route {{ data.text }}"]}]}}
---
name: choose
match: choose
do: {look: {local.net.cli: [{tgt: ios}, {arg: ["{{ data.text }}"]}]}}
---
name: set
match: set
do:
  set: {local.state.apply: [{tgt: ios}, {args: {mods: edge, pillar: {ntp: "{{ data.text }}"}}}]}
---
name: word
match: word
do:
  set:
    local.state.apply: [{tgt: ios}, {args: {mods: words, pillar: {word: "{{ data.text }}"}}}]
"""
WORDS = """
whole: {netconfig.managed: [template_name: salt://whole.jinja]}
cut: {netconfig.managed: [template_name: salt://cut.jinja]}
inline: {netconfig.managed: [template_source: "{{ pillar.word }}"]}
call: {module.run: [{net.cli: ["{{ pillar.word }}"]}]}
"""


def entry(os, switch, **more):
    login = {"username": "sentinel", "password": PASSWORD, "timeout": 20}
    return {"type": "device", "os": os, "host": "127.0.0.1", "port": switch.port, **login, **more}


def device_for(os, switch, folder):
    known = write(folder / "known_hosts", f"[127.0.0.1]:{switch.port} {switch.public}\n")
    given = {key: value for key, value in entry(os, switch).items() if key != "type"}
    return Device("edge", Settings(**given, known_hosts=str(known)), folder)


@pytest.fixture
def switches(site, cleanup):
    made = {os: cleanup.enter_context(closing(kind())) for os, kind in VENDORS.items()}
    lines = [f"[127.0.0.1]:{each.port} {each.public}\n" for each in made.values()]
    lines.append(f"\n@cert-authority * {new_key()[1]}\nbroken ssh-ed25519 A\n")
    write(site.master.folder / "known_hosts", "\ufeff" + "".join(lines).replace("\n", "\r\n"))
    proxies = {os: entry(os, each, check_every=1) for os, each in made.items()}
    site.master.configure(proxies=proxies, protected=["192.0.2.0/28"])
    return made


def run(site, *words, on=tuple(VENDORS)):
    replies = site.run(",".join(on), *words, target_type="list", timeout=30)
    assert replies.keys() == {*on}
    return {name: reply["return"] for name, reply in replies.items()}


def start(site):
    site.start_master()
    for name in site.master.settings["proxies"]:
        site.await_minion(name)


def test_block_see_the_diff_and_expire(site, switches):
    start(site)
    assert not any(each["diff"] for each in run(site, "net.backup").values())
    for refusal in run(site, "firewall.block", "192.0.2.3").values():
        assert "protected by the master" in refusal
    for refusal in run(site, "firewall.block", "198.51.100.254").values():
        assert "next hop" in refusal
    for lease in run(site, "firewall.block", "203.0.113.9").values():
        assert lease["subject"] == "203.0.113.9"
    routes = {
        "ios": "+ip route 203.0.113.9 255.255.255.255 Null0",
        "nxos": "+ip route 203.0.113.9/32 Null0",
        "eos": "+ip route 203.0.113.9/32 Null0",
        "junos": "+set routing-options static route 203.0.113.9/32 discard",
    }
    for name, backup in run(site, "net.backup").items():
        assert routes[name] in backup["diff"].split("\n")
        assert "198.51.100.7" not in switches[name].text()
        assert SECRET in (file := Path(backup["path"])).read_text()
        assert file.stat().st_mode & 0o777 == 0o600

    del switches["eos"].running[routes["eos"][1:]]
    switches["nxos"].hang_up()
    site.await_events("*firewall/restored")
    assert routes["eos"][1:] in switches["eos"].running
    run(site, "lease.release", "203.0.113.9")
    for lease in run(site, "firewall.block", "2001:db8:bad::9", "duration=1s").values():
        assert lease["subject"] == "2001:db8:bad::/64"
    site.await_events("sentinel/lease/*/ended", 8)
    for each in switches.values():
        assert (each.running, each.startup) == (each.initial, each.initial)
        assert (each.refused, each.pending, each.kept) == ([], None, {})
    assert all("<hidden>" in each["out"]["running"] for each in run(site, "net.config").values())
    assert SECRET not in json.dumps(site.events()) + site.logs()


@pytest.mark.backend("sqlite")
def test_managed_configuration_commands_and_host_keys(site, switches):
    folder, ios = site.master.folder, switches["ios"]
    state = "edge: {netconfig.managed: [template_name: salt://edge.jinja, community: n3w-secret]}"
    write(folder / "states/edge.sls", state)
    write(folder / "states/edge.jinja", "\ufeff" + TEMPLATE.replace("\n", "\r\n"))
    write(folder / "states/words.sls", WORDS)
    write(folder / "states/whole.jinja", "no {{ pillar.word }}")
    write(folder / "states/cut.jinja", "{{ pillar.word[:8] | lower }}")
    site.rule(RULES)
    revoked = f"[127.0.0.1]:{ios.port} {ios.public}\n@revoked * {ios.public}\n"
    other = write(folder / "other_hosts", f"[127.0.0.1]:{ios.port} {new_key()[1]}\n")
    site.master.settings["proxies"] |= {
        "changed": entry("ios", ios, known_hosts=str(other)),
        "unknown": entry("ios", ios, known_hosts=str(folder / "none")),
        "revoked": entry("ios", ios, known_hosts=str(write(folder / "revoked", revoked))),
        "mistaken": entry("ios", ios, password="another"),
    }
    site.master.configure()
    start(site)
    failures = run(site, "net.facts", on=["changed", "unknown", "revoked", "mistaken"])
    assert "is not known" in failures["revoked"]
    assert "has changed" in failures["changed"]
    assert "is not known" in failures["unknown"]
    assert "refused the login" in failures["mistaken"]
    assert "once a minute" in run(site, "net.facts", on=["mistaken"])["mistaken"]
    grains = run(site, "grains.items")
    assert {name: (g["model"], g["version"], g["hostname"]) for name, g in grains.items()} == {
        "ios": ("CISCO2911/K9", "15.7(3)M8", "edge"),
        "nxos": ("Nexus9000 C9300v", "9.3(10)", "edge"),
        "eos": ("DCS-7050TX-64-R", "4.30.1F", "edge"),
        "junos": ("mx204", "22.4R3.25", "edge"),
    }

    def apply(ntp, *words, **options):
        found = run(site, "state.apply", "edge", f"pillar={{ntp: {ntp}}}", *words, **options)
        return {name: next(iter(outcomes.values())) for name, outcomes in found.items()}

    def configurations():
        return {name: copy.deepcopy(each.running) for name, each in switches.items()}

    before = configurations()
    for outcome in apply("192.0.2.1", "test=True").values():
        assert outcome["result"] is None and "ntp server 192.0.2.1" in outcome["changes"]["diff"]
    assert configurations() == before
    ios.connections_to_drop = 1  # That of the login which confirms the change.
    for outcome in apply("192.0.2.1").values():
        assert outcome["result"] and "description uplink" in outcome["changes"]["diff"], outcome
    assert all(each["result"] and not each["changes"] for each in apply("192.0.2.1").values())
    for each in switches.values():
        assert "n3w-secret" in each.text(each.startup)
        assert (each.refused, each.pending) == ([], None)

    before = configurations()
    for outcome in apply("nonsense").values():
        assert outcome["result"] is False and "ntp server nonsense" in outcome["comment"]
    for outcome in apply(LOCKING).values():
        assert "not confirmed" in outcome["comment"] and "as it was" in outcome["comment"]
    for name, outcome in apply(FATAL, on=["ios", "eos", "junos"]).items():
        assert "goes back by itself within 5 min" in outcome["comment"]
        switches[name].run_out_timer()
    assert configurations() == before
    # A login that is lost halfway: NX-OS is rolled back by a new one, and EOS's session is closed.
    switches["nxos"].cut_at = "end"
    assert "as it was" in apply("192.0.2.2", on=["nxos"])["nxos"]["comment"]
    switches["eos"].cut_at = "end"
    assert apply("192.0.2.2", on=["eos"])["eos"]["result"] is False
    assert switches["eos"].kept
    apply("192.0.2.2", "test=True", on=["eos"])
    assert (configurations(), switches["eos"].kept) == (before, {})
    ios.has_archive = False
    assert "needs `archive`" in apply("192.0.2.2", on=["ios"])["ios"]["comment"]
    ios.has_archive = True

    ios.heard.clear()
    for text in ("192.0.2.9\nreload", "192.0.2.9 | reload", "192.0.2.9;reload"):
        site.fire("look", {"text": text})
    site.fire("choose", {"text": "reload"})
    site.fire("set", {"text": "192.0.2.9\nsnmp-server community reload ro"})
    site.fire("look", {"text": "192.0.2.9"})
    site.await_events("sentinel/rule/*/refused", 4)
    answer = site.await_returns("net.cli")[0]["return"]
    assert answer["out"] == {"show ip route 192.0.2.9": "Routing entry"}
    until(lambda: "not a plain word" in json.dumps(site.returns("state.apply")))
    site.fire("set", {"text": "192.0.2.9"})
    until(lambda: "ntp server 192.0.2.9" in ios.startup)
    site.fire("word", {"text": "shutdown"})
    until(lambda: "words" in json.dumps(site.returns("state.apply")[-1]))
    outcomes = site.returns("state.apply")[-1]["return"]
    assert [(o["result"], "event" in o["comment"]) for o in outcomes.values()] == [
        (False, True)
    ] * 4, outcomes
    assert "one line" in run(site, "net.cli", "show version\rreload", on=["ios"])["ios"]
    assert not [line for line in ios.heard if "reload" in line or "shutdown" in line]
    # A mode that one job leaves open is not the next job's.
    run(site, "net.cli", "configure terminal", on=["nxos"])
    assert run(site, "net.facts", on=["nxos"])["nxos"]["out"]["serial"] == "9AAAAAAAAAA"
    told = json.dumps(site.events()) + site.logs()
    assert not [secret for secret in (SECRET, "n3w-secret", PASSWORD) if secret in told]


@pytest.mark.backend("sqlite")
def test_an_undo_that_was_not_confirmed_is_made_again(site, switches, machine, tmp_path, cleanup):
    vault = cleanup.enter_context(closing(VaultServer(tmp_path, machine)))
    vault.put("net", login=PASSWORD, enable=ENABLE)
    switches["ios"].first_mode = "user"
    site.master.settings["proxies"]["ios"] |= {
        "password": {"secret": "vault:net#login"},
        "enable_password": {"secret": "vault:net#enable"},
    }
    site.master.configure(secrets={"vault": {"type": "vault", **vault.settings}})
    start(site)
    switches["ios"].version = f"Last typed: {ENABLE}"
    shown = run(site, "net.cli", "show version", on=["ios"])["ios"]["out"]
    assert shown == {"show version": "Last typed: [redacted]"}
    timed = {name: switches[name] for name in ("ios", "eos", "junos")}
    run(site, "firewall.block", "203.0.113.9", on=timed)
    for each in timed.values():
        each.cut_at = r"configure confirm|(configure session \S+ )?commit"
    for failure in run(site, "lease.release", "203.0.113.9", on=timed).values():
        assert "goes back by itself" in failure

    # The route is gone, but only until the device's timer brings it back.
    site.master.kill()
    start(site)
    for refusal in run(site, "firewall.block", "203.0.113.10", on=timed).values():
        assert "is not confirmed" in refusal
    assert not site.events("sentinel/lease/*/ended")
    for each in timed.values():
        each.run_out_timer()
    site.await_events("sentinel/lease/*/ended", 3)
    for each in timed.values():
        assert (each.running, each.startup, each.pending) == (each.initial, each.initial, None)
    told = json.dumps(site.events()) + site.logs()
    assert PASSWORD not in told and ENABLE not in told


def test_an_endless_answer_is_cut_off(tmp_path, cleanup, monkeypatch):
    monkeypatch.setattr(session, "MAX_ANSWER", 100)
    ios = cleanup.enter_context(closing(VENDORS["ios"]()))
    hosts = write(tmp_path / "known_hosts", f"[127.0.0.1]:{ios.port} {ios.public}\n")
    login = {key: value for key, value in entry("ios", ios).items() if key != "type"}
    link = session.Session(Settings(**login, known_hosts=str(hosts)), "cisco_ios")
    with pytest.raises(SentinelError, match="answered with more than"):
        link.run("show running-config")
    assert not link.is_open


def test_mistakes_in_the_settings(tmp_path, monkeypatch):
    def read(**more):
        device = {"type": "device", "os": "ios", "host": "127.0.0.1", "username": "a", **more}
        write(tmp_path / "master", json.dumps({"proxies": {"edge": device}}))
        with pytest.raises(Invalid) as caught:
            read_proxies(load_master(tmp_path))
        return explain(caught.value)

    assert "password or private_key is missing" in read()
    assert "not an SSH key" in read(private_key="/etc/sentinel/key")
    assert "1m to 2h" in read(password="a", revert_in="5s")
    monkeypatch.setitem(sys.modules, "netmiko", None)
    assert ".venv/bin/pip install -e '.[network]'" in read(password="a")


@pytest.mark.parametrize(
    "line",
    [
        "enable secret 9 hush",
        "username a privilege 15 password 7 hush",
        " neighbor 192.0.2.1 password hush",
        "snmp-server community hush RO",
        "snmp-server host 192.0.2.1 version 2c hush",
        "snmp-server user a network-admin auth sha hush priv hush localizedkey",
        "tacacs-server host 192.0.2.1 key 7 hush",
        "crypto isakmp key hush address 192.0.2.1",
        " ip ospf message-digest-key 1 md5 hush",
        "  key-string 7 hush",
        " standby 1 authentication hush",
        "rmon event 1 log trap hush owner a",
        " ip nhrp authentication hush",
        " path ftp://backup:hush@192.0.2.1/configs",
        'set system root-authentication encrypted-password "$6$hush"',
        'set security ike policy a pre-shared-key ascii-text "hush"',
        "set snmp community hush authorization read-only",
        "[edit snmp community hush]",
        "+   community hush {",
        '-   unheard-of "$9$hush"; ## SECRET-DATA',
        "-----BEGIN RSA PRIVATE KEY-----\nhush\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_hidden(line):
    hidden = redact(f"{line}\nip route 192.0.2.0/24 Null0")
    assert "hush" not in hidden and hidden.endswith("\nip route 192.0.2.0/24 Null0")


@pytest.mark.parametrize("os", ["ios", "nxos", "eos"])
def test_nothing_saves_other_peoples_changes(tmp_path, cleanup, os):
    switch = cleanup.enter_context(closing(VENDORS[os]()))
    device = cleanup.enter_context(closing(device_for(os, switch, tmp_path)))
    block, none = device.containment_actions(lambda _: None)["firewall"], {"routes": []}
    block.apply("203.0.113.1", none)
    assert "203.0.113.1" in (saved := switch.text(switch.startup))

    switch.running["ntp server 192.0.2.77"] = []
    block.apply("203.0.113.2", none)
    assert "203.0.113.2" in switch.text()
    block.undo("203.0.113.2", none)
    assert "other unsaved changes" in device.merge("ntp server 192.0.2.78", None)["not_saved"]
    with pytest.raises(SentinelError, match="still in the startup configuration"):
        block.undo("203.0.113.1", none)
    assert "203.0.113.1" not in switch.text() and switch.text(switch.startup) == saved

    del switch.running["ntp server 192.0.2.77"], switch.running["ntp server 192.0.2.78"]
    block.undo("203.0.113.1", none)
    assert switch.startup == switch.initial


def test_a_login_with_no_answer_is_not_a_refusal(tmp_path, cleanup, monkeypatch):
    switch = cleanup.enter_context(closing(VENDORS["ios"]()))
    device = cleanup.enter_context(closing(device_for("ios", switch, tmp_path)))
    switch.during_login = switch.hang_up
    with pytest.raises(session.Unreachable):
        device.grains()

    cleanup.callback((ended := threading.Event()).set)
    switch.during_login = ended.wait
    with monkeypatch.context() as patch:
        stepping_clock = SimpleNamespace(time=itertools.count(step=90).__next__)
        patch.setattr("paramiko.auth_handler.time", stepping_clock)
        with pytest.raises(session.Unreachable, match="did not answer the login"):
            device.grains()

    switch.during_login, switch.connections_to_drop = lambda: None, 1
    assert device.grains()["hostname"] == "edge"
