"""Two clean guests, from the two set-up commands to the package's removal."""

import pytest

from guests import checks
from guests.checks import eventually
from guests.guest import ADMIN, ATTACKERS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

GUESSER, BRIEFLY_BLOCKED, SLOW_GUESSER = ATTACKERS[:3]


@pytest.mark.parametrize("suites", [("bookworm", "trixie"), ("trixie", "bookworm")], ids="+".join)
def test_a_fleet(network, dist, suites):
    master, web = map(network.start_guest, ("master", "web1"), suites)
    checks.on_each([master, web], lambda guest: guest.await_boot())
    for step in STEPS:
        print(step.__name__, flush=True)
        step(master, web, dist)


def two_commands_set_up_the_fleet(master, web, dist):
    web.sh("useradd --password x guest")
    master.copy_in("/root/dist", *dist.glob("*.deb"), dist / "bootstrap.sh")
    web.sh(master.sh("sh dist/bootstrap.sh master --enforce"))
    assert master.json("exec", "--static", "*", "test.ping") == {"master": True, "web1": True}
    assert web.sh("ls /etc/sentinel").split() == ["beacons.d", "minion", "minion.d", "pki"]
    assert not web.succeeds("grep -r 'enrol_[0-9a-f]' /etc/sentinel || id sentinel")
    checks.assert_master_is_unprivileged(master)
    assert "Sentinel" in master.sh(f"curl -fsS '{master.json('console')['url']}'")
    assert checks.alarms(master) == []


def the_timer_starts_no_python_without_leases(master, web, dist):
    web.sh("systemctl stop sentinel-minion; systemctl start sentinel-reap.service")
    web.sh("systemctl start sentinel-reap.service")
    assert web.unit("reap.service", "ConditionResult") == "no"
    web.sh("systemctl start sentinel-minion")


def an_attacker_is_blocked(master, web, dist):
    web.guess_passwords(GUESSER, 5)
    checks.await_block(web, GUESSER)
    eventually(lambda: master.succeeds(f"sentinel lease extend {GUESSER} 2h"))


def an_attacker_that_sshd_penalises_is_blocked(master, web, dist):
    if web.suite != "trixie":
        return
    # Emulation is so slow that sshd's default penalty would run out between two connections.
    web.sh("echo 'SSHD_OPTS=\"-o PerSourcePenalties=authfail:300\"' >> /etc/default/ssh")
    web.sh("systemctl restart ssh")
    for _ in range(6):
        web.guess_passwords(SLOW_GUESSER, 1)
    eventually(lambda: not web.is_open_to(SLOW_GUESSER))
    failures = (event["data"] for event in checks.events(master, "*/ssh_auth/failed"))
    methods = [each["method"] for each in failures if each["address"] == SLOW_GUESSER]
    assert methods.count("password") < 5 <= methods.count("password") + methods.count("penalty")


def sudo_rs_is_seen_as_far_as_it_logs(master, web, dist):
    if web.suite != "trixie":
        return
    web.sh("useradd -p x ann; echo 'ann ALL=(ALL) /bin/true' > /etc/sudoers.d/ann")
    web.sh("ln -s /usr/bin/sudo-rs /usr/local/bin/sudo")
    web.sh("echo wrong | runuser -u ann -- /usr/local/bin/sudo -S /bin/true || true")
    (refusal,) = eventually(lambda: checks.events(master, "*/sudo/refused"))
    assert refusal["data"]["user"] == "ann"
    (failure,) = eventually(lambda: checks.events(master, "sentinel/minion/*/beacon/sudo/failed"))
    assert "sudo-rs" in failure["data"]["reason"]


def the_block_holds_beside_other_firewalls(master, web, dist):
    def assert_holds_through(*commands, port=22):
        for command in commands:
            web.sh(command)
            assert not web.is_open_to(GUESSER, port), command
            eventually(lambda: web.is_open_to(ADMIN, port))

    def detected():
        return [event["data"] for event in checks.events(master, "*/web1/sensor/detected/*")]

    known, earlier = checks.alarms(master), len(detected())
    assert_holds_through("ufw allow 22/tcp; ufw --force enable", "ufw reload", "ufw disable")
    firewalld = ("systemctl start firewalld", "firewall-cmd --reload", "systemctl stop firewalld")
    assert_holds_through(*firewalld)
    web.sh("systemctl start docker; tar -C /usr -c bin/busybox | docker import - web")
    # The guests lack AppArmor's parser, which Debian 12's Docker would call.
    options = "--security-opt apparmor=unconfined --restart=always -p 8080:80"
    publish = f"docker run -d {options} web /bin/busybox httpd -f"
    assert_holds_through(publish, "systemctl restart docker", port=8080)
    assert web.is_open_to(BRIEFLY_BLOCKED, 8080)
    web.sh("systemctl stop docker docker.socket containerd")
    # Switching a firewall off is a detection. Starting or reloading one is none.
    assert [(each["detection"], each["cmdline"].split()[-1]) for each in detected()[earlier:]] == [
        ("firewall-opened", "disable"),
        ("firewall-opened", "firewalld"),
    ]
    assert checks.alarms(master) == [*known, *["sentinel/rule/host-intrusion/observed"] * 2]


def a_command_outlasts_a_restart_of_its_minion(master, web, dist):
    command = "echo before; systemctl restart sentinel-minion; echo after"
    job = master.json("exec", "--async", "web1", "cmd.run", command)
    (reply,) = eventually(lambda: checks.events(master, f"sentinel/job/{job['jid']}/ret/*"))
    assert (reply["data"]["status"], reply["data"]["return"]) == ("ok", "before\nafter")


def leases_last_through_a_reboot_and_expire(master, web, dist):
    (block,) = master.json("exec", "web1", "firewall.block", BRIEFLY_BLOCKED, "3m").values()
    # It runs out while the guest is booting.
    master.sh("sentinel exec web1 contain.lock_user guest duration=20s")
    known = checks.alarms(master)
    checks.reboot(master, web)
    assert not web.is_open_to(GUESSER)
    # An emulated boot can outlast the short block.
    assert not web.is_open_to(BRIEFLY_BLOCKED) or not checks.seconds_left(block)
    eventually(lambda: not checks.is_locked(web, "guest"))
    checks.await_end_of(block)
    eventually(lambda: web.is_open_to(BRIEFLY_BLOCKED))
    assert master.json("exec", "--static", "*", "test.ping") == {"master": True, "web1": True}
    assert checks.alarms(master) == known
    assert master.succeeds("sentinel status")


def the_master_waits_for_its_address(master, web, dist):
    settings = "/etc/sentinel/master.d/zz.conf"
    master.sh(f"umask 077; echo 'interface: 198.18.0.99' > {settings}")
    master.sh("systemctl --no-block restart sentinel-master")
    eventually(lambda: master.unit("master", "StatusText").startswith("Waiting: 198.18.0.99"))
    assert master.unit("master", "ActiveState") == "activating"
    master.sh("ip address add 198.18.0.99/24 dev eth0")
    eventually(lambda: master.unit("master", "ActiveState") == "active")
    assert master.unit("master", "NRestarts") == "0"
    master.sh(f"rm {settings}; systemctl restart sentinel-master")


def root_can_rotate_the_keys_of_the_master(master, web, dist):
    finger = master.json("key", "rotate-master")["master_finger"]
    eventually(lambda: f"fingerprint is {finger}" in master.sh("journalctl -u sentinel-master"))
    eventually(lambda: master.succeeds("sentinel exec web1 test.ping"))


def the_journal_has_no_complaint(master, web, dist):
    checks.on_each([master, web], checks.assert_units_are_in_order)


def the_watchdog_restarts_a_minion_that_hangs(master, web, dist):
    web.sh(
        "mkdir /run/systemd/system/sentinel-minion.service.d; cd $_;"
        "printf '[Service]\\nWatchdogSec=20\\nTimeoutAbortSec=1\\n' > short.conf;"
        "systemctl daemon-reload; systemctl restart sentinel-minion"
    )
    pid = web.unit("minion", "MainPID")
    web.sh("sleep 30")
    assert web.unit("minion", "MainPID") == pid
    web.sh(f"kill -STOP {pid}")
    eventually(lambda: web.unit("minion", "NRestarts") == "1")
    eventually(lambda: web.unit("minion", "ActiveState") == "active")


def removal_ends_the_leases_and_leaves_no_program(master, web, dist):
    checks.on_each([master, web], lambda guest: guest.sh("apt-get -y purge sentinel-reactor"))
    assert web.is_open_to(GUESSER)
    for guest in (master, web):
        assert not guest.succeeds("ls /usr/lib/sentinel || pgrep -f '/usr/lib/sentine[l]/bin'")
        assert "sentinel" not in guest.sh("systemctl list-units --all")


STEPS = (
    two_commands_set_up_the_fleet,
    the_timer_starts_no_python_without_leases,
    an_attacker_is_blocked,
    the_block_holds_beside_other_firewalls,
    an_attacker_that_sshd_penalises_is_blocked,
    leases_last_through_a_reboot_and_expire,
    the_master_waits_for_its_address,
    a_command_outlasts_a_restart_of_its_minion,
    the_journal_has_no_complaint,
    root_can_rotate_the_keys_of_the_master,
    sudo_rs_is_seen_as_far_as_it_logs,
    the_watchdog_restarts_a_minion_that_hangs,
    removal_ends_the_leases_and_leaves_no_program,
)
