"""Turns a server's log line into fields: the envelope, then a format, then a kind of message."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sentinel.beacons import envelope
from sentinel.beacons.bounded import drop_oldest
from sentinel.beacons.parse_rate import ParseRate
from sentinel.beacons.services.line_formats import (
    LineFormat,
    Message,
    compile_format,
    compile_pattern,
    from_string,
)
from sentinel.beacons.services.parser_files import ParserFile
from sentinel.core.config.schema import build
from sentinel.core.targeting import any_glob_matcher
from sentinel.model.errors import Invalid, within
from sentinel.model.values import Data
from sentinel.plugin.beacons import Line, SyslogEntry

#: In `log_formats`, the key of the formats that any log may have.
ANY_LOG = "*"
_HOST_NAME = re.compile(r"[\w.-]+")
_MAX_REMEMBERED = 1000
#: So many lines, read together, can come from one message with line breaks in it.
_LINES_OF_A_MESSAGE = 5
_INJECTED = "a client may have written this line, by putting a line break into the one before"
_CUT_SHORT = "a client may have written this line, by putting a line break into its own name"

#: The program that a line's envelope names.
_Writer = Literal["server", "other", "unnamed"]


def _refuse_useless(messages: list[Message], formats: list[LineFormat], *, is_web: bool) -> None:
    """Such a parser would understand its lines, and never make an event of them."""
    given = {name for each in formats for name in each.fields}
    if messages and formats and not is_web and "message" not in given:
        raise Invalid("no format has a message", hint="put <message> into a format's pattern")
    given |= {name for each in messages if each.remember_by for name in each.pattern.groupindex}
    for each in messages:
        if each.needs_client and not {"address", "forwarded_for"} & {
            *given,
            *each.pattern.groupindex,
        }:
            hint = "put <address> where the line has it"
            raise Invalid(f"{each.event} needs the client's address", hint=hint)


class Grammar:
    """A parser's formats and messages, compiled once."""

    def __init__(
        self, parser: ParserFile, log_formats: dict[str, list[str]], guesses: Sequence[str] = ()
    ) -> None:
        """`log_formats` has the server's own format strings for each log. `guesses` come last."""
        with within("formats"):
            built_in = [compile_format(node, parser.dialect) for node in parser.formats]
        with within("messages"):
            self.messages = [build(Message, node) for node in parser.messages]
            _refuse_useless(self.messages, built_in, is_web=parser.web)
        with within("broken_line"):
            self.broken_line = compile_pattern(parser.broken_line) if parser.broken_line else None
        if log_formats and not parser.dialect:
            raise Invalid("this beacon takes no log_format", hint="add to its parser's `formats`")
        with within("log_format"):
            own = {
                path: [from_string(parser.dialect or "nginx", text) for text in texts]
                for path, texts in log_formats.items()
            }
        self._default = [*own.pop(ANY_LOG, ()), *built_in]
        self._default += [from_string(parser.dialect or "nginx", text) for text in guesses]
        # A log whose format is known must not be misread as a format that looks like it.
        others = [each for each in built_in if not each.string and each.unescaped]
        self._by_log = {path: [*formats, *others] for path, formats in own.items()}
        self.is_own_program = any_glob_matcher(parser.programs)
        self.is_web = parser.web

    def formats_of(self, path: str | None) -> Sequence[LineFormat]:
        return self._by_log.get(path or "", self._default)


class Understood(NamedTuple):
    fields: Data
    message: Message | None = None
    #: Why a client may have chosen the line's address.
    doubt: str | None = None
    #: How many times a syslog daemon says that it was logged.
    repeats: int = 1


def _is_other_program(entry: SyslogEntry) -> bool:
    """A server's own prefix can look like syslog's: `UTC LOG: `, or `192.0.2.1:1194 TLS: `."""
    if not entry.program or entry.pid:
        return bool(entry.program)
    return bool(entry.host and _HOST_NAME.fullmatch(entry.host) and not entry.program.isupper())


class LineReader:
    """Reads one beacon's lines in order, since a line's meaning can depend on those before it."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self.rate = ParseRate()
        #: By the value of a `remember_by` field, the address of that connection.
        self._addresses: dict[tuple[str, str], str] = {}
        self._remembered_fields = set(filter(None, (m.remember_by for m in grammar.messages)))
        #: By log and stream: the time of reading, and whether all or only the next line of that
        #: read may continue a line in which a client could put a line break.
        self._broken: dict[tuple[str | None, str | None], tuple[float, bool]] = {}
        self._previous: Line | None = None
        #: The latest events' data, each with the time of reading. None stands for other lines.
        self._recent: deque[tuple[float, Data] | None] = deque(maxlen=_LINES_OF_A_MESSAGE)

    def read(self, line: Line, now: float) -> Understood | None:
        """None for another program's line, and for one that is not understood."""
        path = line.read.path if line.read else None
        formats, doubt = self._grammar.formats_of(path), None
        if self._broken:
            doubt = self._doubt_after_break((path, line.stream), now)
        # The usual line of a web server takes the shortest way.
        fields = formats[0].read(line.text) if self._grammar.is_web and not line.entry else None
        if fields and "message" not in fields:
            self.rate.note_success(line)
            return Understood(fields, None, doubt or formats[0].unconfirmed)
        return self._read_in_envelope(line, now, formats, doubt)

    def _doubt_after_break(self, key: tuple[str | None, str | None], now: float) -> str | None:
        read_at, lasts = self._broken.get(key, (None, False))
        if not (lasts and read_at == now):
            self._broken.pop(key, None)
        return _INJECTED if read_at == now else None

    def _read_in_envelope(
        self, line: Line, now: float, formats: Sequence[LineFormat], doubt: str | None
    ) -> Understood | None:
        entry = line.entry or envelope.split(line.text)
        if not entry.program and (repeat := envelope.LAST_REPEATED.fullmatch(entry.message)):
            again = self._previous and self._read_in_envelope(self._previous, now, formats, doubt)
            return again._replace(repeats=int(repeat[1])) if again else None
        writer = self._writer_of(line, entry)
        self._previous = None if writer == "other" else line
        # A server's own JSON may have keys that look like an envelope's.
        if writer == "other" and not line.text.startswith("{"):
            return None
        repeated = envelope.REPEATED.fullmatch(entry.message) if writer == "server" else None
        message = repeated[2] if repeated else entry.message
        texts = [message if writer == "server" else line.text]
        if not entry.program and message not in texts:
            texts.append(message)
        found = self._understand(texts, formats, writer)
        self._check_for_break(line, now, message, found and found[1])
        if not found:
            if writer != "other":
                self._note_failure(line, now, doubt)
            return None
        line_format, understood = found
        self.rate.note_success(line)
        if line_format and line_format.unescaped:
            self._broken[line.read and line.read.path, line.stream] = now, True
        understood.fields["time"] = understood.fields.get("time") or entry.stamp
        count = int(repeated[1]) if repeated else 1
        return understood._replace(doubt=doubt or understood.doubt, repeats=count)

    def _writer_of(self, line: Line, entry: SyslogEntry) -> _Writer:
        if line.entry or self._grammar.is_own_program(entry.program or ""):
            return "server"
        return "other" if _is_other_program(entry) else "unnamed"

    def _note_failure(self, line: Line, now: float, doubt: str | None) -> None:
        key = line.read and line.read.path, line.stream
        continues_a_line = doubt and key in self._broken
        if line.text.strip() and not continues_a_line:
            self.rate.note_failure(line)
            self._broken[key] = now, False
            drop_oldest(self._broken, _MAX_REMEMBERED)

    def _understand(
        self, texts: list[str], formats: Sequence[LineFormat], writer: _Writer
    ) -> tuple[LineFormat | None, Understood] | None:
        for text in texts:
            for each in formats:
                if (fields := each.read(text)) is not None:
                    return each, self._with_message(fields, each.unconfirmed)
        # With no format of its own, a message could be the rest of any other line.
        if writer == "other" or (writer == "unnamed" and self._grammar.broken_line):
            return None
        understood = self._with_message({"message": texts[-1]}, None)
        is_any_text = writer == "server" and not self._grammar.is_web
        return (None, understood) if understood.message or is_any_text else None

    def _with_message(self, fields: Data, doubt: str | None) -> Understood:
        text, matched = fields.get("message"), None
        for message in self._grammar.messages if text else ():
            if found := message.pattern.fullmatch(text):
                fields |= {k: each for k, each in found.groupdict().items() if each is not None}
                matched, doubt = message, doubt or message.unconfirmed
                break
        # With spaces in its name, a client can pose as other parts of the prefix.
        if fields.get("prefix_user") and fields.get("user") not in (None, fields["prefix_user"]):
            fields["address"] = None
        for name in filter(fields.get, self._remembered_fields):
            key = name, fields[name]
            if matched and matched.remember_by == name and fields.get("address"):
                self._addresses[key] = fields["address"]
                drop_oldest(self._addresses, _MAX_REMEMBERED)
            elif not fields.get("address"):
                fields["address"] = self._addresses.get(key)
        return Understood(fields, matched, doubt)

    def note_event(self, data: Data, now: float) -> None:
        """The last line has become an event with this data, which a later line may put in doubt."""
        if self._grammar.broken_line:
            self._recent[-1] = now, data

    def _check_for_break(self, line: Line, now: float, text: str, found: Understood | None) -> None:
        """A name with a line break ends its own line early, and the real end of it follows."""
        if not (broken_line := self._grammar.broken_line):
            return
        if broken_line.fullmatch(text if line.entry else line.text):
            address = found and found.fields.get("address")
            for read_at, data in filter(None, self._recent):
                if read_at == now and data["address"] != address:
                    data["unconfirmed"] = _CUT_SHORT
        self._recent.append(None)
