"""authorized_keys files."""

import base64

import pytest

from support.site import write
from support.state_runs import cat, converge, expect, put, refuse, step, succeed, twin, values

ONE, TWO, THREE = (
    base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + bytes([n]) * 32).decode()
    for n in (1, 2, 3)
)
FILE = "/home/alice/.ssh/authorized_keys"


@pytest.fixture(autouse=True)
def alice(host):
    host.machine.sh("useradd -m alice")


def test_keys_are_added_changed_and_removed(host):
    write(host.states / "team.pub", f"ssh-ed25519 {TWO} two\n# note\nssh-ed25519 {THREE}\n")
    converge(
        host,
        step("ssh_auth.present", ONE, user="alice", enc="ed25519", comment="laptop"),
        step("ssh_auth.present", "team", user="alice", source="salt://team.pub"),
    )
    assert host.machine.sh(f"stat -c '%U %a' /home/alice/.ssh {FILE}") == "alice 700\nalice 600\n"
    assert host.machine.sh(f"ssh-keygen -lf {FILE}").count("ED25519") == 3
    options = ["no-pty", 'command="echo a, b"']
    changes = converge(
        host,
        step("ssh_auth.present", f"ssh-ed25519 {ONE} desk", user="alice", options=options),
        step("ssh_auth.absent", "team", user="alice", source="salt://team.pub"),
    )
    assert changes == [{ONE: "Updated"}, {"team": "Removed"}]
    assert cat(host, FILE) == f'no-pty,command="echo a, b" ssh-ed25519 {ONE} desk\n'


def test_a_file_outside_the_home(host):
    host.converges("ssh_auth.present", f"ssh-ed25519 {ONE}", user="alice", config="/etc/keys/%u")
    assert host.machine.sh("stat -c '%U %a' /etc/keys /etc/keys/alice") == "root 755\nalice 600\n"


def test_a_users_link_gets_none_of_roots_rights(host):
    put(host, "/etc/private", "root's own\n", "600")
    host.machine.sh(f"install -d -o alice /home/alice/.ssh; ln -s /etc/private {FILE}")
    refuse(
        host,
        (step("ssh_auth.present", ONE, user="alice"), "with the rights of alice"),
        (step("ssh_auth.present", f"{ONE}\nssh-rsa {TWO}", user="root"), "not an SSH public key"),
        (step("ssh_auth.present", ONE, user="none"), "there is no user none"),
        (step("ssh_auth.present", ONE, user="alice", config="%x"), "unknown token"),
    )
    assert cat(host, "/etc/private") == "root's own\n"


def test_keys_come_out_as_under_salt(host, new_machine):
    (other := twin(host, new_machine)).machine.sh("useradd -m alice")
    steps = (
        step("ssh_auth.present", ONE, user="alice", enc="ssh-ed25519", options=["no-pty"]),
        step("ssh_auth.present", f"ssh-ed25519 {TWO} two", user="alice"),
        step("ssh_auth.present", THREE, user="alice", enc="ssh-ed25519", comment="three"),
        step("ssh_auth.absent", TWO, user="alice", enc="ssh-ed25519"),
    )
    assert succeed(host, *steps) == succeed(other, *steps, salt=True)
    assert cat(host, FILE).split() == cat(other, FILE).split()
    calls = (
        f"ssh.set_auth_key('alice', '{TWO}', 'ed25519', 'a')",
        f"ssh.set_auth_key('alice', '{TWO}', 'ed25519', 'a')",
        f"ssh.set_auth_key('alice', '{TWO}', 'ed25519', 'b')",
        f"ssh.rm_auth_key('alice', '{THREE}')",
        f"ssh.rm_auth_key('alice', '{THREE}')",
        "ssh.auth_keys('alice')",
    )
    expect(host, *zip(calls, values(other, *calls, salt=True), strict=True))


def test_only_public_host_keys_are_read(host):
    put(host, "/etc/keys/ssh_host_ed25519_key", "private\n")
    put(host, "/etc/keys/ssh_host_ed25519_key.pub", f"ssh-ed25519 {ONE}\n")
    assert host.call("ssh.host_keys", "/etc/keys") == {"ed25519.pub": f"ssh-ed25519 {ONE}"}


@pytest.mark.backend("sqlite")
def test_an_event_cannot_supply_a_key(host, site):
    site.rule("""
        name: keys
        match: demo/key
        do:
          add:
            local.state.apply:
              - tgt: web1
              - args: {mods: keys, pillar: {key: "{{ data.key }}"}}
    """)
    sls = "key: {ssh_auth.present: [name: {{ pillar.key }}, user: alice]}"
    write(site.master.folder / "states/keys.sls", sls)
    site.start_master().minion()
    site.fire("demo/key", {"key": f"ssh-ed25519 {ONE}"})
    (returned,) = site.await_returns("state.apply")
    assert "name: an event may not choose" in returned["return"][0]
    assert not host.machine.path(FILE).exists()
