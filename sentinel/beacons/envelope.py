"""Splits a log line into its envelope (time, host and program) and its message.

The envelope is a syslog prefix in any of its forms, or a JSON or logfmt record. It is always at the
start of the line, so text that another program quotes cannot pose as one.
"""

import re
from typing import Any

import msgspec

from sentinel.beacons.timestamps import STAMP
from sentinel.model.values import Data
from sentinel.plugin.beacons import SyslogEntry

_LEVEL = r"(?:[a-z0-9]{2,10}\.[a-z]{3,8}|<[a-z0-9]{2,10}\.[a-z]{3,8}>)"
_KERNEL_CLOCK = r"\[ {0,8}\d{1,9}\.\d{1,9}\]"
_CLASSIC = re.compile(
    rf"(?:<\d{{1,3}}>)?(?:(?:({STAMP})|\[({STAMP})\]|{_KERNEL_CLOCK}):? +)?"
    rf"(?:(?:{_LEVEL} )?(?:(\S*[^\s:]) +)?(?:{_LEVEL} )?([^\s:\[]+)(?:\[(\d+)\])?: "
    r"(?:\[ID \d+ \w+\.\w+\] )?)?"
)
#: metalog's form. The timestamp is needed, since a message may also start with a bracket.
_METALOG = re.compile(rf"({STAMP}) \[([a-z][\w./-]{{1,63}})\] ")
#: Some daemons leave the priority and the version out when they write this form to a file.
_RFC_5424 = re.compile(
    r"(?:<\d{1,3}>1 |(?:1 )?(?=\d{4}-\d\d-\d\dT))(\S+) (\S+) (\S+) (\S+) \S+ "
    r'(?:-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+) \ufeff?',
    re.ASCII,
)
_BARE_RFC_5424 = re.compile(r"(?:1 )?\d{4}-\d\d-\d\dT\S+ [\w.:-]+ [\w./-]+ (?:\d+|-) [\w-]+ [-\[]")
_LOGFMT_START = re.compile(r"(?:time|ts|t|timestamp|level|lvl|msg|host|app|program)=")
_LOGFMT_PAIR = re.compile(r'([\w.@-]++)=("(?:[^"\\]|\\.)*+"|[^\s"]*+)(?: ++|\Z)')

#: The keys that journalctl, syslog daemons, log shippers and logging libraries use.
_MESSAGE_KEYS = ("MESSAGE", "message", "msg", "log", "short_message")
_PROGRAM_KEYS = (
    *("SYSLOG_IDENTIFIER", "_COMM", "PROGRAM", "program", "programname", "app-name", "app_name"),
    *("appname", "app", "ident", "identifier", "syslogtag", "process", "service", "logger", "tag"),
)
_HOST_KEYS = ("_HOSTNAME", "HOST", "host", "hostname")
_PID_KEYS = ("_PID", "PID", "pid", "procid")
_TIME_KEYS = ("@timestamp", "timestamp", "timereported", "time", "ts", "t", "date", "ISODATE")
_TAG = re.compile(r"([^\s:\[]{1,255})(?:\[(\d{1,10})\])?:?")

#: How syslog daemons abbreviate a repeated message, and the most repeats that are counted.
REPEATED = re.compile(r"message repeated ([0-9]{1,9}) times: \[ ?(.*?) ?\]", re.DOTALL)
LAST_REPEATED = re.compile(r"(?:\S+ )?(?:--- )?last message repeated ([0-9]{1,9}) times?(?: ---)?")
MAX_REPEATS = 1000

_decode_object = msgspec.json.Decoder(Data).decode


def json_fields(text: str) -> Data | None:
    """None unless the text is one JSON object."""
    try:
        return _decode_object(text) if text.startswith("{") else None
    except (msgspec.DecodeError, RecursionError):
        return None


def logfmt_fields(text: str) -> Data | None:
    """None unless the text is nothing but `key=value` pairs. The first of a key counts."""
    fields, position = Data(), 0
    while pair := _LOGFMT_PAIR.match(text, position):
        value, position = pair[2], pair.end()
        if value.startswith('"'):
            value = (json_fields(f'{{"":{value}}}') or {"": value[1:-1]})[""]
        fields.setdefault(pair[1], value)
    return fields if fields and position == len(text) else None


def split(line: str) -> SyslogEntry:
    """The program is None where the line names none, as from `sshd -E`."""
    if line[:1] < "a":  # A record starts with `{` or a key in lower case.
        return _split_prefix(line)
    fields = json_fields(line) or (logfmt_fields(line) if _LOGFMT_START.match(line) else None)
    return (fields and _from_record(fields)) or _split_prefix(line)


def _first(fields: Data, keys: tuple[str, ...]) -> str | None:
    for key in keys:
        value: Any = fields.get(key)
        value = value.get("name") if isinstance(value, dict) else value
        if isinstance(value, str | int | float) and value != "":
            return str(value)
    return None


def _from_record(fields: Data) -> SyslogEntry | None:
    if (message := _first(fields, _MESSAGE_KEYS)) is None:
        return None
    message, stamp = message.strip("\r\n").removeprefix(" "), _first(fields, _TIME_KEYS)
    if microseconds := _first(fields, ("__REALTIME_TIMESTAMP",)):
        stamp = f"{microseconds[:-6]}.{microseconds[-6:]}"
    if not (name := _first(fields, _PROGRAM_KEYS)):
        # A log shipper has wrapped a whole line.
        inner = _split_prefix(message)
        return msgspec.structs.replace(inner, stamp=inner.stamp or stamp)
    program, pid = tag.groups() if (tag := _TAG.fullmatch(name)) else (name, None)
    host, pid = _first(fields, _HOST_KEYS), pid or _first(fields, _PID_KEYS)
    return SyslogEntry(message, without_folder(program), host, pid, stamp)


def without_folder(program: str) -> str:
    """`/usr/sbin/sshd` is sshd, but `postfix/smtpd` stays as it is."""
    return program.rpartition("/")[2] if program.startswith("/") else program


def _split_prefix(line: str) -> SyslogEntry:
    may_be_5424 = line[:1] == "<" or (" -" in line and _BARE_RFC_5424.match(line))
    if may_be_5424 and (found := _RFC_5424.match(line)):
        stamp, host, program, pid = found.groups()
    else:
        found = _CLASSIC.match(line)
        assert found, "every part of the classic prefix is optional"
        stamp, bracketed_stamp, host, program, pid = found.groups()
        if stamp and not program and (metalog := _METALOG.match(line)):
            found, program = metalog, metalog[2]
        stamp = stamp or bracketed_stamp
    if program and program[0] == "/":
        program = without_folder(program)
    return SyslogEntry(line[found.end() :], program, host, None if pid == "-" else pid, stamp)


def without_repeats(message: str) -> str:
    """The message as its program wrote it."""
    return repeated[2] if (repeated := REPEATED.fullmatch(message)) else message
