"""Any log can be parsed, and what is found in it can be stored."""

import io
from functools import partial

import msgspec

from sentinel.beacons import login_records
from sentinel.beacons.library import jail, log, ssh_auth, sshd_log, sudo
from sentinel.beacons.replay import Replay
from sentinel.core.config.schema import build
from sentinel.model.events import parse_data, parse_tag
from sentinel.model.leases import Instant

STAMPS = ("Jan  2 03:04:05", "2026-01-02T03:04:05.678901+01:00")
SSHD = (
    "Failed password for invalid user a from 203.0.113.9 port 22 ssh2",
    "Accepted publickey for root from 2001:db8::1 port 22 ssh2: ED25519 SHA256:" + "a" * 43,
    "message repeated 2 times: [ Failed password for root from ::ffff:192.0.2.1 port 1 ssh2]",
    "Invalid user a from 203.0.113.9 port 22",
    "Connection closed by authenticating user root fe80::1%eth0 port 22 [preauth]",
)
SUDO = (
    "sudo[1]:  ann : TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/id",
    "sudo:  ann : 3 incorrect password attempts ; TTY=pts/0 ; PWD=/ ; USER=root ; COMMAND=/bin/id",
    "su[2]: (to root) ann on pts/0",
)
DATED = ("2026-01-02 03:04:05,678", "[02/Jan/2026:03:04:05 +0100]", "1767323045", *STAMPS)
BEACONS = {
    ssh_auth: {},
    sshd_log: {},
    sudo: {},
    log: {"file": "/log", "tags": {"it": {"regex": r".* from (?P<address>\S+)"}}},
    jail: {"logpath": "/log", "failregex": r"denied (?:<F-USER>\S+</F-USER> )?from <HOST>"},
}


def _replay(beacon, data):
    run = Replay(beacon, "web1", "it")
    # A log with carriage returns and no line feed is refused.
    for event in run.events(run.lines(io.BytesIO(data + b"\n"), "log")):
        parse_tag(event.tag)
        msgspec.convert(event.time, Instant)
        msgspec.json.encode(parse_data(event.data))


def _login(data):
    size = login_records._RECORD.size
    msgspec.json.encode(login_records._parse(data[:size].ljust(size, b"\0")).data)


def prepare(scratch):
    readers = {
        module: partial(_replay, module.configure(build(module.configure.settings, settings)))
        for module, settings in BEACONS.items()
    }
    sshd = [f"{stamp} host sshd[7]: {message}" for stamp in STAMPS for message in SSHD]
    lines = [
        *((module, line) for module in (ssh_auth, sshd_log, log) for line in sshd),
        (ssh_auth, "\n".join(sshd)),
        *((sudo, f"{stamp} host {message}") for stamp in STAMPS for message in SUDO),
        *((jail, f"{stamp} denied ann from 203.0.113.9") for stamp in DATED),
        ("login", "\7" + "a" * 383),
    ]
    return readers | {"login": _login}, [(reader, line.encode()) for reader, line in lines]
