"""The journal entries of a jail, as the lines that its filter expects."""

import re
from collections.abc import Sequence
from functools import partial

from sentinel.beacons.journal import Selection, why_forgeable
from sentinel.model.errors import Invalid, brief
from sentinel.model.values import Data
from sentinel.plugin.beacons import Line

#: The uids of people. Anyone can run a program called sshd, so their entries are ignored.
_PEOPLE = range(1000, 60001)


def selection(matches: Sequence[str]) -> Selection:
    """Select entries by journalctl's matches: FIELD=VALUE, with + between alternatives."""
    for match in matches:
        if not re.fullmatch(r"\+|_?[A-Z][A-Z0-9_]*=.*", match):
            raise Invalid(f"journalmatch: {brief(match)} is neither FIELD=VALUE nor +")
    return Selection(list(matches), partial(_line, matches))


def _line(matches: Sequence[str], fields: Data) -> Line | None:
    message, uid = fields.get("MESSAGE"), str(fields.get("_UID"))
    if not isinstance(message, str) or (uid.isdecimal() and int(uid) in _PEOPLE):
        return None
    program = fields.get("SYSLOG_IDENTIFIER") or fields.get("_COMM")
    pid = fields.get("SYSLOG_PID") or fields.get("_PID")
    writer = program and (f"{program}[{pid}]:" if pid else f"{program}:")
    parts = (fields.get("_HOSTNAME"), writer, message.replace("\n", r"\n"))
    text = " ".join(str(part) for part in parts if part)
    return Line(text, "", unconfirmed=why_forgeable(fields, matches))
