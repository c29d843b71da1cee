"""Marks the findings that any local user could have forged, unless the host confirms them.

Three things confirm a line in a syslog daemon's file: the journal's record of who wrote it, and for
a failed login or another attack, sshd's record in btmp or the client's connection. Each record
confirms one line only, so that a single real failure cannot be repeated into many.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from sentinel.beacons import envelope, journal, log_writers
from sentinel.beacons.bounded import drop_oldest
from sentinel.beacons.clock_skew import Parsed
from sentinel.beacons.login_records import new_logins, recent_position
from sentinel.beacons.sshd import PROGRAMS
from sentinel.core import sockets
from sentinel.model.limits import DEFAULT_MAX_AGE, UNCONFIRMED
from sentinel.model.network import parse_address
from sentinel.model.values import Data
from sentinel.plugin.beacons import Finding, SyslogEntry

_BTMP = "/var/log/btmp"
#: btmp cuts a user name at this length.
_NAME_LENGTH = 32
_MAX_RECORDS = 10_000
#: sshd and journald write their own record just after they have passed the line on.
_PAUSES = (0.01, 0.05, 0.2)


class _Suspect(NamedTuple):
    """A finding from a line that could be forged. It is `findings[position]`."""

    findings: list[Finding]
    position: int
    entry: SyslogEntry
    why: str

    @property
    def data(self) -> Data:
        return self.findings[self.position].data

    @property
    def is_ssh_failure(self) -> bool:
        is_failure = self.findings[self.position].tag != "accepted"
        return is_failure and self.entry.program in PROGRAMS and bool(self.data.get("address"))

    @property
    def is_attack_on_server(self) -> bool:
        is_login = self.findings[self.position].tag.endswith("accepted")
        return "service" in self.data and bool(self.data.get("address")) and not is_login


def _mark_unconfirmed(findings: list[Finding], position: int, why: str) -> None:
    finding = findings[position]
    findings[position] = finding._replace(data={**finding.data, UNCONFIRMED: why})


def _connections() -> dict[str, list[tuple[int, int]]]:
    """By client, the two ports of each connection to a port that only root can listen on."""
    found: dict[str, list[tuple[int, int]]] = {}
    for row in (row for table in ("tcp", "tcp6") for row in sockets.rows(table)):
        if (port := sockets.port_of(row.local)) < 1024 and row.state != sockets.TCP_LISTEN:
            client = str(parse_address(str(sockets.address_of(row.remote))))
            found.setdefault(client, []).append((port, sockets.port_of(row.remote)))
    return found


class ForgeryCheck:
    """Adds the field `unconfirmed` to each finding that could be forged and has no proof."""

    def __init__(self, stored: dict[str, str] | None) -> None:
        self.daemons = log_writers.SyslogDaemons(stored)
        self._btmp_position: Data = {}
        #: By address and pid, the users in btmp's records that have confirmed nothing yet.
        self._btmp: dict[tuple[str, str], Counter[str]] = {}
        #: Journal entries and connections that have confirmed a line.
        self._used: dict[Hashable, None] = {}

    def mark(self, parsed: Parsed) -> None:
        paths = {line.read.path for line, _ in parsed if line.read}
        exposed = {path: log_writers.open_to_all(path) for path in paths}
        writers = {path: self.daemons.writer_of(path) for path in paths}
        suspects = []
        for line, findings in parsed:
            path = line.read.path if line.read else ""
            why = line.unconfirmed or exposed.get(path)
            if not why and writers.get(path) and self.daemons.could_have_written(path, line.text):
                why = f"any user can write such a line to {path} through {writers[path]}"
            if why and not line.read:
                for position in range(len(findings)):
                    _mark_unconfirmed(findings, position, why)
            elif why:
                entry = envelope.split(line.text)
                suspects += [_Suspect(findings, n, entry, why) for n in range(len(findings))]
        # Only the newest lines can be ahead of their records, so a flood is read with no pause.
        may_wait = any(line.read and line.read.reached_end for line, _ in parsed)
        for each in self._unconfirmed(suspects, may_wait=may_wait):
            _mark_unconfirmed(each.findings, each.position, each.why)

    def _unconfirmed(self, suspects: list[_Suspect], *, may_wait: bool) -> list[_Suspect]:
        if not suspects:
            return []
        has_journal, has_btmp = journal.is_readable(), os.access(_BTMP, os.R_OK)
        for pause in (0, *_PAUSES) if may_wait else (0,):
            time.sleep(pause)
            if has_journal:
                suspects = self._not_in_journal(suspects)
            else:
                suspects = self._not_in_btmp(suspects) if has_btmp else suspects
                suspects = suspects if pause else self._not_connected(suspects, has_btmp=has_btmp)
            if not any(has_journal or (has_btmp and each.is_ssh_failure) for each in suspects):
                break
        return suspects

    def _use_as_proof(self, record: Hashable) -> bool:
        """Use up a record as proof. Returns False if it has confirmed a line before."""
        if record in self._used:
            return False
        self._used[record] = None
        drop_oldest(self._used, _MAX_RECORDS)
        return True

    def _not_in_journal(self, suspects: list[_Suspect]) -> list[_Suspect]:
        messages = [envelope.without_repeats(each.entry.message) for each in suspects]
        cursors = journal.trusted_entries(set(messages), time.time() - DEFAULT_MAX_AGE)
        return [
            each
            for each, message in zip(suspects, messages, strict=True)
            if not any(map(self._use_as_proof, cursors.get((each.entry.program, message), ())))
        ]

    def _not_in_btmp(self, suspects: list[_Suspect]) -> list[_Suspect]:
        with contextlib.suppress(FileNotFoundError):  # It is being rotated.
            self._btmp_position = self._btmp_position or recent_position(_BTMP)
            while logins := new_logins(_BTMP, self._btmp_position):
                for seconds, data in logins:
                    if data["address"] and time.time() - seconds < DEFAULT_MAX_AGE:
                        key = str(parse_address(data["address"])), str(data["PID"])
                        self._btmp.setdefault(key, Counter())[data["user"]] += 1
        drop_oldest(self._btmp, _MAX_RECORDS)
        return [each for each in suspects if not (each.is_ssh_failure and self._use_btmp(each))]

    def _use_btmp(self, suspect: _Suspect) -> bool:
        users = self._btmp.get((str(suspect.data["address"]), str(suspect.entry.pid)), Counter())
        named = suspect.data.get("user")
        user = named[:_NAME_LENGTH] if isinstance(named, str) else next(iter(+users), "")
        if users[user] <= 0:
            return False
        users[user] -= 1
        return True

    def _not_connected(self, suspects: list[_Suspect], *, has_btmp: bool) -> list[_Suspect]:
        """Confirm by connection. This is for servers and refused keys, which btmp lacks."""

        def may_use(each: _Suspect) -> bool:
            is_unrecorded = not has_btmp or each.data.get("method") == "preauth"
            return each.is_attack_on_server or (each.is_ssh_failure and is_unrecorded)

        def is_connected(each: _Suspect) -> bool:
            address, port = each.data["address"], each.data.get("port")
            return any(
                self._use_as_proof((address, *ports))
                for ports in connections.get(address, ())
                if each.is_attack_on_server or ports == (22, port)
            )

        connections = _connections() if any(map(may_use, suspects)) else {}
        return [each for each in suspects if not (may_use(each) and is_connected(each))]
