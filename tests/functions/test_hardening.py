"""The shipped baseline with no master: on a throwaway host, and on an image in a folder."""

import pytest
import yaml

from support.hardening import cover_kernel, ship_baseline
from support.site import write
from support.waiting import until

SSHD, IMAGE = "/etc/ssh/sshd_config", "/run/image"


@pytest.fixture
def host(host):
    cover_kernel(host.machine)
    ship_baseline(host.node.folder)
    return host


def adjust(host, **controls):
    write(host.pillar / "top.sls", "base: {'*': [own]}")
    named = {name.replace("_", "-"): value for name, value in controls.items()}
    write(host.pillar / "own.sls", yaml.safe_dump({"hardening": named}))


def having(status, results):
    return {control for control, each in results.items() if each["status"] == status}


def test_a_state_that_would_leave_sshd_or_sudo_invalid_is_not_applied(host):
    sh = host.machine.sh
    sh(f"printf 'LogLevel QUIET\\nX11Forwarding yes\\nPasswordAuthentication yes\\n' > {SSHD}")
    adjust(host, sshd_logging="CHATTY", sudoers_timeout="soon")
    sudoers = sh("cat /etc/sudoers")
    results = host.call("compliance.enforce", "hardening.sshd,hardening.sudoers", status=1)
    assert having("corrected", results) >= {"sshd-x11"}
    assert having("fail", results) >= {"sshd-logging", "sshd-passwords", "sudoers-timeout"}
    assert "sshd failed" in results["sshd-logging"]["detail"]
    assert "visudo failed" in results["sudoers-timeout"]["detail"]
    assert sh(f"cat {SSHD}") == "LogLevel QUIET\nX11Forwarding no\nPasswordAuthentication yes\n"
    assert sh("cat /etc/sudoers") == sudoers

    adjust(host, sshd_paswords={"fix": True})
    refused = host.node.cli("call", "--local", "compliance.enforce", status=2)
    assert "did you mean sshd-passwords" in refused.stdout + refused.stderr


def test_settings_are_read_as_their_programs_read_them(host):
    sh = host.machine.sh
    sh(f"""
        printf 'Include sshd_config.d/*.conf\\nX11Forwarding no\\nPermitRootLogin no\\n' > {SSHD}
        printf 'Match User a\\n PermitEmptyPasswords yes\\n' >> {SSHD}
        printf 'x11forwarding = "yes"\\r\\nMaxAuthTries 3\\n' > /etc/ssh/sshd_config.d/a.conf
        printf 'Defaults env_reset,\\\\\\n !use_pty\\nbin ALL=NOPASSWD: ALL\\n' > /etc/sudoers.d/a
        echo 'sys ALL=NOPASSWD: ALL' > /etc/sudoers.d/a.old
        echo 'net/ipv4/tcp_syncookies=0' > /etc/sysctl.d/zz.conf
        sysctl -w net.ipv4.tcp_syncookies=0
        echo 'toor::0:0::/:/bin/sh' >> /etc/passwd; chmod 666 /etc/shadow; chmod 400 /etc/gshadow
        install -m 666 /dev/null /etc/cron.d/planted
        ssh-keygen -q -t ed25519 -N '' -f /run/key; mkdir /run/sshd
        /usr/sbin/sshd -h /run/key -E /run/sshd.log
    """)
    adjust(host, sshd_passwords={"fix": True}, accounts_homes=False)
    before, accounts = host.machine.written(), sh("cat /etc/passwd /etc/shadow")
    found = host.call("compliance.check", status=1)
    assert host.machine.written() == before
    fixable = {"sshd-x11", "sshd-passwords", "sudoers-pty", "sysctl-syn-cookies", "files-hashes"}
    left = {"sshd-empty-passwords", "sudoers-passwords", "accounts-one-root", "accounts-own-uids"}
    left |= {"accounts-empty-passwords", "files-cron"}
    assert having("fail", found) >= fixable | left
    assert having("pass", found) >= {"sshd-root-login", "sshd-attempts"}
    assert found["accounts-homes"]["status"] == "skipped"
    assert "of bin in" in found["sudoers-passwords"]["detail"]
    assert "of sys in" not in found["sudoers-passwords"]["detail"]

    done = host.call("compliance.enforce", status=1)
    assert having("corrected", done) >= fixable and having("fail", done) >= left
    until(lambda: "Received SIGHUP" in sh("cat /run/sshd.log"))
    effective = set(sh("sshd -T -h /run/key").splitlines())
    assert {"x11forwarding no", "passwordauthentication no", "maxauthtries 3"} <= effective
    assert sh("cat /etc/sysctl.d/zz.conf") == "net.ipv4.tcp_syncookies = 1\n"
    assert sh("sysctl -n net.ipv4.tcp_syncookies") == "1\n"
    assert sh("stat -c %a /etc/shadow /etc/gshadow").split() == ["640", "400"]
    assert sh("cat /etc/passwd /etc/shadow") == accounts
    before = host.machine.written()
    assert not having("corrected", host.call("compliance.enforce", status=1))
    assert host.machine.written() == before


def test_an_image_is_checked_and_hardened_and_its_host_is_left_alone(host):
    """Laid out as Red Hat's, with no host key. auditd is only a name and a unit here."""
    sh = host.machine.sh
    sh(f"""
        mkdir {IMAGE}; cd {IMAGE}; mkdir -p usr dev run opt sbin etc/ssh etc/systemd/system
        mount --bind -o ro /usr usr; touch dev/null; mount --bind /dev/null dev/null
        ln -s usr/lib lib; ln -s usr/lib64 lib64; ln -s usr/bin bin; touch sbin/auditd
        printf '[Install]\\nWantedBy=multi-user.target\\n' > etc/systemd/system/auditd.service
        grep -E '^(root|sshd):' /etc/passwd > etc/passwd
        printf 'root:x:0:\\nssh_keys:x:99:\\n' > etc/group
        install -m 0 /dev/null etc/shadow; echo 'X11Forwarding yes' > etc/ssh/sshd_config
        echo 'ENCRYPT_METHOD MD5' > opt/defs; ln -s /../../opt/defs etc/login.defs
        echo 'root ALL=(ALL) ALL' > etc/sudoers; sysctl -w net.ipv4.tcp_syncookies=0
    """)
    before = host.machine.written()
    found = host.call("compliance.check", root=IMAGE, status=1)
    assert found["accounts-hashing"]["detail"] == "set ENCRYPT_METHOD to SHA512 (found: MD5)"
    done = host.call("compliance.enforce", root=IMAGE, status=1)
    assert having("fail", done) == {"sshd-passwords"}, done
    assert having("corrected", done) == having("fail", found) - {"sshd-passwords"}
    assert {"sshd-x11", "sudoers-pty", "auditd-service"} <= having("corrected", done)
    assert sh(f"cat {IMAGE}/opt/defs") == "ENCRYPT_METHOD SHA512\nHOME_MODE 0700\n"
    assert "-w /etc/shadow -p wa -k identity" in sh(f"cat {IMAGE}/etc/audit/rules.d/*")
    assert sh(f"ls -A {IMAGE}/run {IMAGE}/etc/ssh | grep -v : | xargs") == "sshd_config\n"
    assert (host.machine.written(), sh("sysctl -n net.ipv4.tcp_syncookies")) == (before, "0\n")

    write(host.states / "own.sls", "motd: {file.absent: [name: /etc/motd, control: {title: Gone}]}")
    assert "only hardening states" in host.call("compliance.enforce", "own", root=IMAGE, status=2)
