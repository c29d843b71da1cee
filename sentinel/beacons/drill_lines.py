"""Makes the log lines of a drill, in the format of a log that a server's beacon follows."""

import glob
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sentinel.beacons.container_lines import wrap_like
from sentinel.beacons.definitions import Definition
from sentinel.beacons.logfile import decode_line
from sentinel.beacons.services.line_reader import Grammar
from sentinel.beacons.services.parser_files import ParserFile
from sentinel.beacons.services.service_beacon import log_formats_of, parser_of
from sentinel.beacons.services.settings import ServiceSettings, has_access_log
from sentinel.model.drills import DRILL_NAME
from sentinel.model.values import Data
from sentinel.plugin.beacons import MAX_LINE_BYTES, FileRead, FollowLog, Line

_REQUEST = {"method": "GET", "status": 404, "user_agent": "Mozilla/5.0"}
#: An event may stand for many lines, as for requests for missing pages.
_MOST_LINES_PER_EVENT = 20


class DrillLines(NamedTuple):
    beacon: str
    #: None for the journal.
    path: str | None
    #: The name under which they go to the journal.
    program: str
    lines: list[str]


def _fill(template: str, values: Data) -> str:
    return re.sub(r"\{(\w+)\}", lambda found: str(values.get(found[1], found[0])), template)


def _line(parser: ParserFile, grammar: Grammar, path: str | None, event: str, values: Data) -> str:
    template = parser.drill[event]
    if isinstance(template, dict):
        values |= {key: _fill(str(each), values) for key, each in (_REQUEST | template).items()}
        own_path, _, query = values["target"].partition("?")
        request = f"{values['method']} {values['target']} HTTP/1.1"
        values |= {"request": request, "path": own_path, "query": query or None}
        if template := parser.drill.get("request", ""):
            return _fill(time.strftime(template), values)
    values |= {"message": _fill(time.strftime(template), values), "prefix_user": values["mark"]}
    strings = (each.string for each in grammar.formats_of(path) if each.string)
    return next((string.write(values) for string in strings), values["message"])


def _first_line(path: str) -> str:
    with open(path, "rb") as file:
        return decode_line(file.readline(MAX_LINE_BYTES).rstrip(b"\n"))


def drill_lines(
    beacons: Mapping[str, Definition], event: str, rule: str, address: str, count: int
) -> Iterator[DrillLines]:
    """Yield, for each log that can show it, lines that make `count` of this event."""
    for name, definition in sorted(beacons.items()):
        settings, beacon = definition.settings, definition.input
        if not (isinstance(settings, ServiceSettings) and isinstance(beacon, FollowLog)):
            continue
        kind = str(definition.options.get("beacon_module", name)).lower()
        if event not in (parser := parser_of(kind, settings)).drill or not beacon.logs:
            continue
        grammar, logs = Grammar(parser, *log_formats_of(parser, settings)), beacon.logs()
        files = [path for log in logs if isinstance(log, str) for path in sorted(glob.glob(log))]
        files = [p for p in files if os.path.isfile(p) and (not parser.web or has_access_log([p]))]
        for path in [*files, *([None] if not all(isinstance(log, str) for log in logs) else [])]:
            reader, read = beacon.open_parser(None), FileRead(path or "", True, True)
            lines, found = list[str](), 0
            while found < count and len(lines) < count * _MOST_LINES_PER_EVENT:
                values = {"address": address, "mark": f"{DRILL_NAME}.{rule}.{len(lines)}"}
                lines.append(text := _line(parser, grammar, path, event, values))
                findings = reader.parse(Line(text, "", read=read), time.time())
                found += sum(each.tag == event and "drill" in each.data for each in findings)
            if found >= count:
                wrapped = [wrap_like(_first_line(path), line) for line in lines] if path else lines
                yield DrillLines(name, path, next(iter(parser.programs), kind), wrapped)
