"""Salt's host beacons: the same settings go to a real minion and to Salt's own code."""

import json
import subprocess
from pathlib import Path

import pytest

from support.programs import require
from support.salt_programs import salt_program
from support.services import start_journald
from support.waiting import until

pytestmark = pytest.mark.backend("sqlite")

#: For each line that it reads, it prints what Salt's beacons would send at that moment.
ORACLE = """
import json, subprocess, sys, salt.beacons, salt.config, salt.loader
sys.path.append("/usr/lib/python3/dist-packages")  # For Debian's python3-systemd.
opts = {**salt.config.minion_config(None), "id": "web1", "cachedir": "/run/salt"}
opts["grains"] = {"kernel": "Linux", "os": "Debian", "os_family": "Debian"}
def status(name): return subprocess.call([f"/etc/init.d/{name}", "status"]) == 0
beacons = salt.beacons.Beacon(opts, {"service.status": status})
for line in sys.stdin:
    print(json.dumps(beacons.process(json.loads(line), opts["grains"])), flush=True)
"""


@pytest.fixture
def salt(machine):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = machine.start(salt_program("python"), "-I", "-c", ORACLE, **pipes)

    def look(beacons):
        print(json.dumps(beacons), file=process.stdin, flush=True)
        events = json.loads(process.stdout.readline())
        return [(event["tag"].split("/", 3)[3], event["data"]) for event in events]

    return look


def ours(site, count, pattern="*"):
    events = site.await_events(f"sentinel/beacon/web1/{pattern}", count)
    return [(event["tag"].split("/", 3)[3], event["data"]) for event in events]


def every(seconds, beacons):
    return {name: [*options, {"interval": seconds}] for name, options in beacons.items()}


def ordered(events):
    return sorted(events, key=lambda event: json.dumps(event, sort_keys=True))


def test_the_polled_beacons_send_what_salts_do(site, machine, salt):
    machine.sh(
        "mkdir /run/Data /run/empty; mount -t tmpfs -o size=1m none /run/Data;"
        "mount -t tmpfs none /run/empty; head -c 700000 /dev/zero > /run/Data/file;"
        "cp /bin/sleep /run/a-name-longer-than-the-kernels; ip link add idle type veth peer other"
    )
    machine.start("/run/a-name-longer-than-the-kernels", "600")
    states = {"a-name-longer-than-the-kernels": "running", "gone": "stopped", "x": "running"}
    counters = {
        "idle": {"bytes_recv": 0},
        "other": {"type": "greater", "errin": 0},
        "no": {"errin": 0},
    }
    wide = {"1m": [0, 9000], "5m": [0, 9000], "15m": [0, 9000]}
    beacons = {
        "diskusage": [{"/run/Data": "60%"}, {r"^/run/(?!Data)\D+y$": 0}, {"/run/empty": "1%"}],
        "ps": [{"processes": states | {"odd": "other"}}],
        "network_info": [{"interfaces": counters}],
        "memusage": [{"percent": "0%"}],
        "load": [{"averages": wide | {"5m": [8000, 9000]}}],
        "calm": [{"beacon_module": "load"}, {"averages": wide}],
        "steady": [
            {"beacon_module": "load"},
            {"averages": wide | {"5m": [8000, 9000]}},
            {"onchangeonly": True},
        ],
        "roomy": [{"beacon_module": "memusage"}, {"percent": 100}],
    }
    site.start_master().minion(beacons=every("1h", beacons))
    theirs = ordered(salt(beacons))
    assert len(theirs) == 8
    moving = ("load/", "memusage/")
    for (tag, data), expected in zip(ordered(ours(site, 8)), theirs, strict=True):
        if tag in moving:
            shape = {key: type(value) for key, value in data.items()}
            assert (tag, shape) == (expected[0], {k: type(v) for k, v in expected[1].items()})
        else:
            assert (tag, data) == expected


def test_service_changes_are_sent_as_salt_sends_them(site, machine, salt):
    machine.sh(
        "mount -t tmpfs none /etc/init.d; cd /etc/init.d; touch /run/up /run/left.pid;"
        "for name in loud quiet late; do printf '#!/bin/sh\\ntest -e /run/up' > $name; done;"
        "chmod +x *"
    )
    watches = {
        "loud": {"onchangeonly": True, "uncleanshutdown": "/run/left.pid"},
        "quiet": {"onchangeonly": True, "emitatstartup": False},
        "late": {"onchangeonly": True, "delay": 3600},
    }
    beacons = {"service": [{"services": watches}]}
    site.start_master().minion(beacons=every(0.05, beacons))
    theirs = []
    for change, count in ((":", 1), ("rm /run/up", 3), ("touch /run/up", 5)):
        machine.sh(change)
        theirs += salt(beacons) + salt(beacons)
        assert ordered(ours(site, count)) == ordered(theirs)


def test_journald_entries_are_matched_as_salt_matches_them(site, machine, salt):
    if not Path("/usr/lib/python3/dist-packages/systemd").exists():
        pytest.skip("python3-systemd is not installed")
    start_journald(machine)
    services = {
        "app": {"SYSLOG_IDENTIFIER": "app", "PRIORITY": 3},
        "db": {"SYSLOG_IDENTIFIER": "db"},
    }
    beacons = {"journald": [{"services": services}]}
    minion = site.start_master().minion(beacons=beacons)
    assert salt(beacons) == []
    machine.sh("logger -t app -p user.info no; logger -t app -p user.err one; logger -t x no")
    ours(site, 1)
    minion.kill()
    machine.sh("logger -t db two")
    minion.start()
    found, theirs = ours(site, 2), []
    until(lambda: theirs.extend(salt(beacons)) or len(theirs) >= 2)
    assert [(tag, data["MESSAGE"]) for tag, data in found] == [
        ("journald/app", "one"),
        ("journald/db", "two"),
    ]
    for (tag, data), (their_tag, their_data) in zip(found, theirs, strict=True):
        # Salt prints times and ids as Python objects.
        objects = ("TIMESTAMP", "_BOOT_ID", "_MACHINE_ID")
        plain = {key: value for key, value in their_data.items() if not key.endswith(objects)}
        assert (tag, {key: data[key] for key in plain}) == (their_tag, plain)


def test_logins_through_rotation_and_restart(site, machine):
    """Salt 3008 has dropped these two. The expected fields are what 3007 gives."""
    require("utmpdump")

    def record(file, kind, user, line="pts/1"):
        text = (
            f"[{kind}] [04242] [ts/1] [{user:8}] [{line:12}] [client.example      ] "
            "[192.0.2.9      ] [2026-01-02T03:04:05,000000+00:00]\n"
        )
        machine.run("sh", "-c", f"utmpdump --reverse >> /var/log/{file}", input=text)

    machine.replace_file("/etc/group", Path("/etc/group").read_text() + "ops:x:4321:bo\n")
    record("wtmp", 7, "al", "old")
    machine.sh("touch /var/log/btmp")
    beacons = {"wtmp": [{"users": {"al": None}}, {"groups": {"ops": None}}], "btmp": []}
    minion = site.start_master().minion(beacons=every(0.05, beacons))
    record("btmp", 6, "root", "ssh:notty")
    record("wtmp", 7, "unlisted", "pts/9")
    record("wtmp", 7, "al")
    ours(site, 2)
    minion.kill()
    record("wtmp", 8, "")
    machine.sh("mv /var/log/wtmp /var/log/wtmp.1")
    record("wtmp", 7, "bo")
    minion.start()
    logins = [(data["action"], data["user"]) for _, data in ours(site, 3, "wtmp/")]
    assert logins == [("login", "al"), ("logout", "al"), ("login", "bo")]
    assert ours(site, 1, "btmp/")[0][1] == {
        "id": "web1",
        "type": 6,
        "PID": 4242,
        "line": "ssh:notty",
        "inittab": "ts/1",
        "user": "root",
        "hostname": "client.example",
        "exit_status": 0,
        "session": 0,
        "time": 0,
        "addr": 1767323045,
        "address": "192.0.2.9",
        "log_time": "2026-01-02T03:04:05.000000Z",
    }
