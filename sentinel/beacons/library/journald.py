"""Salt's `journald` beacon: an event for each entry that has all of a service's fields."""

import re
from functools import partial
from typing import Annotated, Any

import msgspec

from sentinel.beacons.journal import JournalSource, Selection, why_forgeable
from sentinel.beacons.library._options import by_name, parse_each
from sentinel.model.errors import Invalid, brief
from sentinel.model.events import parse_tag
from sentinel.model.kinds import coerce
from sentinel.model.values import Data, to_json, to_text
from sentinel.plugin.beacons import EventType, Finding, FollowLog, Line, Parser, beacon

#: Salt gives these as numbers.
_NUMBERS = frozenset(
    {"PRIORITY", "LEADER", "SESSION_ID", "SYSLOG_FACILITY", "SYSLOG_PID", "ERRNO", "CODE_LINE"}
    | {"EXIT_STATUS", "_PID", "_UID", "_GID", "_AUDIT_SESSION", "_AUDIT_LOGINUID"}
    | {"_SYSTEMD_SESSION", "_SYSTEMD_OWNER_UID", "COREDUMP_PID", "COREDUMP_UID", "COREDUMP_GID"}
    | {"COREDUMP_SESSION", "COREDUMP_SIGNAL"}
)


def _parse_field(name: str, value: object) -> str:
    if not re.fullmatch(r"_?[A-Z][A-Z0-9_]{0,62}", name):
        hint = "`journalctl -o verbose` shows them, in capitals"
        raise Invalid("is not a field that entries can be matched by", hint=hint)
    return str(coerce(value, str))


def _parse_service(name: str, node: object) -> dict[str, str]:
    parse_tag(name)
    return parse_each(node, _parse_field)


class Settings(msgspec.Struct):
    services: Annotated[dict[str, Any], by_name(_parse_service)]

    def __post_init__(self) -> None:
        if not self.services:
            raise Invalid("services is empty", hint="add one: `sshd: {SYSLOG_IDENTIFIER: sshd}`")


def _value(name: str, value: Any) -> Any:
    if isinstance(value, list) and all(isinstance(byte, int) for byte in value):
        return to_text(bytes(value))
    is_number = name in _NUMBERS and isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value)
    return int(value) if is_number else value


class _Parser(Parser):
    def __init__(self, settings: Settings, stored: Any) -> None:
        self._services = settings.services

    def parse(self, line: Line, now: float) -> list[Finding]:
        try:
            fields = msgspec.json.decode(line.text, type=Data)
        except msgspec.DecodeError:
            hint = "replay what `journalctl --output=json` prints"
            raise Invalid(f"{brief(line.text)} is not a journal entry", hint=hint) from None
        data = {name: _value(name, value) for name, value in fields.items()}
        return [
            Finding(name, data, line.logged)
            for name, wanted in self._services.items()
            if all(fields.get(field) == value for field, value in wanted.items())
        ]


@beacon(
    Settings,
    EventType(
        "*",
        "An entry of the service of this name, with the entry's fields.",
        "unconfirmed",
        complete=False,
    ),
)
def configure(settings: Settings) -> FollowLog:
    matches: list[str] = []
    if all(settings.services.values()):
        for wanted in settings.services.values():
            matches += ["+", *(f"{field}={value}" for field, value in wanted.items())]

    def line(fields: Data) -> Line:
        return Line(to_json(fields), "", unconfirmed=why_forgeable(fields, matches))

    selection = Selection(matches[1:], line)
    return FollowLog(partial(JournalSource, selection), partial(_Parser, settings))
