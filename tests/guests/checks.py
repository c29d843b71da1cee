"""Steps and checks that the guest tests share."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from sentinel.model.units import parse_instant

from guests.guest import ADMIN, PATIENCE
from support.waiting import until

UNITS = ("master.service", "minion.service", "leases.service", "reap.service", "reap.timer")


def eventually(condition):
    return until(condition, timeout=PATIENCE, step=2)


def on_each(guests, work):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, guests))


def reboot(*guests):
    for guest in guests:
        guest.begin_reboot()
    on_each(guests, lambda guest: guest.await_reboot())


def await_block(guest, attacker, port=22):
    eventually(lambda: not guest.is_open_to(attacker, port))
    eventually(lambda: guest.is_open_to(ADMIN, port))
    assert not guest.is_open_to(attacker, port)


def is_locked(guest, user):
    return guest.sh(f"getent shadow {user}").split(":")[1].startswith("!")


def seconds_left(lease):
    return max(0, parse_instant(lease["expires"]) - time.time())


def await_end_of(lease):
    time.sleep(seconds_left(lease))


def events(master, pattern):
    return master.json_lines("event", "listen", pattern, "--since", "1d", "--no-follow")


def alarms(master):
    """What rules fired on or observed, health problems, and reports of a change to containment."""
    tags = [event["tag"] for event in events(master, "sentinel/*")]
    # `setup --enforce` records its choice of a mode under the rule's name.
    tags = [tag for tag in tags if not re.fullmatch("sentinel/rule/[^/]+/mode", tag)]
    kinds = r"rule/.*|ticket/.*|master/problem/raised|.*/lost|minion/.*/(restored|failed|damaged)"
    return [tag for tag in tags if re.fullmatch(f"sentinel/({kinds})", tag)]


def assert_units_are_in_order(guest):
    assert not (complaints := guest.complaints()), complaints
    assert "sentinel" not in guest.sh("systemctl --failed")
    units = " ".join(f"sentinel-{name}" for name in UNITS)
    assert "yes" not in guest.sh(f"systemctl show --value --property=NeedDaemonReload {units}")


def assert_master_is_unprivileged(guest):
    status = guest.sh(f"cat /proc/{guest.unit('master', 'MainPID')}/status")
    assert f"Uid:\t{guest.sh('id -u sentinel')}\t" in status
    as_master = "setpriv --reuid=sentinel --regid=sentinel --clear-groups"
    assert guest.succeeds(f"{as_master} cat /etc/sentinel/reactor.d/ssh.yaml")
    for forbidden in (
        "cat /etc/sentinel/pki/minion/minion.key",
        "ls /var/lib/sentinel/minion",
        "touch /etc/sentinel/policy",
        "touch /etc/sentinel/reactor.d/ssh.yaml",
    ):
        assert "Permission denied" in guest.run(f"{as_master} {forbidden}", check=False).stderr
