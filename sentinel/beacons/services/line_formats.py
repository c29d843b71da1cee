"""The `formats` and `messages` of a parser file, compiled. Each turns text into fields."""

import re
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import msgspec

from sentinel.beacons.envelope import json_fields, logfmt_fields
from sentinel.beacons.services.format_strings import FormatString
from sentinel.beacons.services.parser_files import Dialect
from sentinel.beacons.timestamps import STAMP
from sentinel.core.config.schema import build
from sentinel.core.config.yamlfile import place_of
from sentinel.core.regexes.regex import Regex
from sentinel.model.errors import Invalid, brief, suggest, within
from sentinel.model.events import parse_tag
from sentinel.model.kinds import Kind, coerce
from sentinel.model.values import Data

#: Sentinel sets these fields, and a log must not.
_RESERVED = {"id", "source", "service", "line", "log_time", "read_time", "event", "proxy"}
_RESERVED |= {"unconfirmed", "familiar", "drill", "drill_for", "signature"}
_PLACEHOLDERS = {
    "address": r"(?P<address>[0-9A-Za-z.:%_-]+)",
    "time": f"(?P<time>{STAMP})".replace(r"(?!\S)", ""),
    "message": r"(?P<message>.*)",
}
_MAX_TAG = 200

Reader = Callable[[str], Data | None]


def compile_pattern(value: object, flags: int = 0) -> Regex:
    """`<address>`, `<time>` and `<message>` stand for groups of those names."""
    written = coerce(value, str)
    if (typed := re.search(r"(?<!\?P)<(HOST|ADDR|IP|ip|addr|host|ADDRESS)>", written)) is not None:
        raise Invalid(f"{typed[0]} has no meaning here", hint="write <address>")
    source = re.sub(r"(?<!\?P)<(address|time|message)>", lambda f: _PLACEHOLDERS[f[1]], written)
    pattern = Regex(source, flags, name=written)
    _refuse_reserved(set(pattern.groupindex))
    return pattern


def _refuse_reserved(names: set[str]) -> None:
    for name in sorted(names & _RESERVED):
        raise Invalid(f"a field cannot be called {name}", hint="the beacon sets that one itself")


def parse_event_name(value: object) -> str:
    if not re.fullmatch(rf"[\w./-]{{1,{_MAX_TAG}}}", tag := parse_tag(value)):
        raise Invalid(f"{brief(value)} is not the end of a tag", hint="write one like login/failed")
    return tag


Pattern = Annotated[Any, Kind("regular expression", compile_pattern)]
EventName = Annotated[str, Kind("event", parse_event_name)]


class _FormatFields(msgspec.Struct, kw_only=True):
    format: str | None = None
    optional: str | None = None
    pattern: Pattern = None
    json: dict[str, list[str]] | None = None
    logfmt: dict[str, list[str]] | None = None
    needs: list[str] | None = None
    unconfirmed: str | None = None
    unescaped: bool = False


class LineFormat(NamedTuple):
    read: Reader
    #: The fields that it can give.
    fields: set[str]
    #: Why a client could have chosen the address in such a line.
    unconfirmed: str | None = None
    #: Whether a client can put a line break into such a line, and so write the lines after it.
    unescaped: bool = False
    string: FormatString | None = None


def from_string(dialect: Dialect, text: str, optional: str | None = None) -> LineFormat:
    string = FormatString(dialect, text, optional)
    return LineFormat(string.read, string.fields, string=string)


def _value_at(record: Any, path: str) -> Any:
    """A key may itself have dots. A list, as of a header's values, becomes one text."""
    while isinstance(record, dict) and path not in record and "." in path:
        key, _, path = path.partition(".")
        record = record.get(key)
    value = record.get(path) if isinstance(record, dict) else None
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return None if value is None or isinstance(value, dict) else str(value)


def _record_reader(decode: Reader, keys: dict[str, list[str]], needs: list[str] | None) -> Reader:
    _refuse_reserved(set(keys))
    needed = list(keys) if needs is None else needs
    for name in sorted(set(needed) - set(keys)):
        raise Invalid(f"needs: there is no field {brief(name)}", hint=suggest(name, keys))

    def read(text: str) -> Data | None:
        if (record := decode(text)) is None:
            return None
        fields = {}
        for name, paths in keys.items():
            values = (_value_at(record, path) for path in paths)
            fields[name] = next((each for each in values if each is not None), None)
        return None if any(fields[name] is None for name in needed) else fields

    return read


def _pattern_reader(pattern: Regex, read_record: Reader | None) -> Reader:
    def read(text: str) -> Data | None:
        if not (found := pattern.fullmatch(text)):
            return None
        fields = found.groupdict()
        if not read_record:
            return fields
        inner = read_record(fields.pop("record") or "")
        return inner and fields | {key: each for key, each in inner.items() if each is not None}

    return read


def compile_format(node: object, dialect: Dialect | None) -> LineFormat:
    fields = build(_FormatFields, node)
    with within(at=place_of(node)):
        found = _compile_format(fields, dialect)
    return found._replace(unconfirmed=fields.unconfirmed, unescaped=fields.unescaped)


def _compile_format(fields: _FormatFields, dialect: Dialect | None) -> LineFormat:
    keys = fields.json or fields.logfmt
    if bool(fields.format) == bool(fields.pattern or keys) or (fields.json and fields.logfmt):
        raise Invalid("give one of format, pattern, json and logfmt")
    if fields.format:
        if not dialect:
            raise Invalid("`format` needs a `dialect`", hint="add `dialect: nginx` to the parser")
        return from_string(dialect, fields.format, fields.optional)
    decode = json_fields if fields.json else logfmt_fields
    read_record = _record_reader(decode, keys, fields.needs) if keys else None
    if not fields.pattern:
        assert read_record
        return LineFormat(read_record, set(keys or ()))
    if read_record and "record" not in fields.pattern.groupindex:
        hint = "put (?P<record>.*) where the JSON or logfmt is"
        raise Invalid("the pattern has no group called record", hint=hint)
    names = {*fields.pattern.groupindex, *(keys or ())}
    return LineFormat(_pattern_reader(fields.pattern, read_record), names)


class Message(msgspec.Struct, kw_only=True):
    """A kind of message. Without `event`, it only gives the line its fields."""

    pattern: Pattern
    event: EventName | None = None
    #: Why a client could have forged such a line.
    unconfirmed: str | None = None
    #: A field, such as pid, by which later lines that name no client get this line's address.
    remember_by: str | None = None
    #: It is an event only while the log has no better line for the same attempt: a request in an
    #: access log, or any other of the parser's messages.
    fallback: bool = False

    @property
    def needs_client(self) -> bool:
        return (self.event or "").startswith(("login/", "relay/"))
