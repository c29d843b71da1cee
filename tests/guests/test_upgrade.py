"""A guest with the earlier release's master and minion, and leases in force, takes today's."""

import pytest

from sentinel import __version__

from guests import checks
from guests.builds import earlier_package
from guests.checks import eventually
from guests.guest import ATTACKERS

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

BLOCKED, GUESSER = ATTACKERS[:2]
DROP_IN = "/etc/systemd/system/sentinel-master.service.d/run-as-root.conf"


def set_up_earlier_release(guest, settings=""):
    guest.copy_in("/tmp/earlier", earlier_package(guest.suite))
    guest.sh(
        "apt-get install -y /tmp/earlier/*.deb; useradd --password x guest; sentinel init;"
        "sed -i 's/^mode: observe/mode: enforce/' /etc/sentinel/reactor.d/ssh.yaml;"
        f"echo '{settings}' >> /etc/sentinel/master;"
        "systemctl enable --now sentinel-master sentinel-minion"
    )
    eventually(lambda: guest.succeeds("sentinel key -y -a host"))
    eventually(lambda: guest.succeeds("sentinel exec host test.ping"))
    guest.sh(f"sentinel exec host firewall.block {BLOCKED} 2h")
    guest.sh("sentinel exec host contain.lock_user guest duration=2h")
    # Only what is logged from here on is today's.
    guest.sh("journalctl --rotate; journalctl --quiet --vacuum-time=1s")


def await_daemons(guest):
    """It asks systemd, since each `sentinel` command takes seconds from the guest's one core."""
    eventually(
        lambda: {guest.unit(name, "ActiveState") for name in ("master", "minion")} == {"active"}
    )
    eventually(lambda: guest.succeeds("sentinel exec host test.ping"))


def upgrade(guest, dist):
    guest.copy_in("/var/tmp/today", *dist.glob("*.deb"))
    output = guest.sh("apt-get install -y /var/tmp/today/*.deb")
    await_daemons(guest)
    return output


def fingerprint(guest):
    return guest.sh("sentinel key -F | grep master.pub")


def assert_leases_hold(guest):
    assert {lease["subject"] for lease in guest.json("lease", "list")} >= {BLOCKED, "guest"}
    assert not guest.is_open_to(BLOCKED) and checks.is_locked(guest, "guest")


def test_an_upgrade_that_is_a_job_of_the_earlier_minion(network, dist):
    (guest := network.start_guest("host", "bookworm")).await_boot()
    set_up_earlier_release(guest)
    guest.copy_in("/var/tmp/today", *dist.glob("*.deb"))
    guest.sh("sentinel exec --async host cmd.run 'apt-get install -y /var/tmp/today/*.deb'")
    eventually(lambda: guest.unit("minion", "StatusText") == "Running")
    eventually(
        lambda: __version__ in guest.run("sentinel exec host test.version", check=False).stdout
    )
    replies = (event["data"] for event in checks.events(guest, "sentinel/job/*/ret/host"))
    assert [each["status"] for each in replies if each["fun"] == "cmd.run"] == ["ok"]
    assert guest.sh("dpkg --audit") == ""
    assert_leases_hold(guest)


@pytest.mark.parametrize("suite", ["bookworm", "trixie"])
def test_an_upgrade(network, dist, suite):
    (guest := network.start_guest("host", suite)).await_boot()
    # On one of the two, the master reads a folder that is closed to other users.
    needs_root = suite == "trixie"
    guest.sh("mkdir -p -m 700 /srv/pillar")
    set_up_earlier_release(guest, "pillar_roots: {base: [/srv/pillar]}" if needs_root else "")
    known, finger = checks.alarms(guest), fingerprint(guest)

    output = upgrade(guest, dist)
    assert_leases_hold(guest)
    if needs_root:
        assert "other users cannot read /srv/pillar" in output
        assert guest.unit("master", "User") == "root"
        guest.sh(f"chmod 755 /srv/pillar; rm {DROP_IN}; systemctl daemon-reload")
        guest.sh("systemctl restart sentinel-master")
    checks.assert_master_is_unprivileged(guest)
    assert fingerprint(guest) == finger

    checks.reboot(guest)
    assert_leases_hold(guest)
    assert checks.alarms(guest) == known
    checks.assert_units_are_in_order(guest)
    guest.guess_passwords(GUESSER, 5)
    checks.await_block(guest, GUESSER)

    # The next upgrade is the minion's own job.
    pid = guest.unit("minion", "MainPID")
    job = guest.json(
        "exec", "--async", "host", "cmd.run", "dpkg -i /var/tmp/today/*.deb; echo done"
    )
    eventually(lambda: guest.unit("minion", "MainPID") not in ("0", pid))
    await_daemons(guest)
    (reply,) = eventually(lambda: checks.events(guest, f"sentinel/job/{job['jid']}/ret/*"))
    assert reply["data"]["status"] == "ok" and reply["data"]["return"].endswith("done")

    # A shutdown stops the timer's service like this, if it is running then.
    guest.sh(
        "systemctl stop sentinel-minion; systemctl --no-block start sentinel-reap;"
        "until [ $(systemctl is-active sentinel-reap) = activating ]; do :; done;"
        "systemctl stop sentinel-reap"
    )
    checks.assert_units_are_in_order(guest)

    guest.sh("apt-get -y remove sentinel-reactor")
    assert guest.is_open_to(BLOCKED) and not checks.is_locked(guest, "guest")
    assert not guest.succeeds("ls /usr/lib/sentinel")
