"""Reads XML a record at a time, and keeps only the elements that a dialect asks for."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, NoReturn
from xml.etree.ElementTree import Element
from xml.parsers import expat

from sentinel.control.findings.formats.fields import CUT_SHORT, FORMATS, MAX_VALUE, too_long
from sentinel.control.findings.report import Report
from sentinel.model.errors import Invalid, Place, brief

_CHUNK = 1 << 18
_MAX_DEPTH = 64
_ELEMENT_OVERHEAD = 100


class Dialect(NamedTuple):
    """What to read from one scanner's XML."""

    scanner: str
    #: Maps a record's tag to its handler, which also gets the open elements, the nearest last.
    records: Mapping[str, Callable[[Report, Element, list[Element]], None]]
    #: The tags within a record that are read.
    wanted_tags: Collection[str]


def _refuse_entity(name: str, *_: object) -> NoReturn:
    hint = "no scanner writes one; export the report again"
    raise Invalid(f"has the XML entity {brief(name)}, and entities are refused", hint=hint)


class _ExpatHandlers:
    def __init__(self, report: Report, dialects: Mapping[str, Dialect]) -> None:
        self._report, self._dialects = report, dialects
        self._dialect = Dialect("", {}, ())
        self._open: list[Element] = []
        #: The text of each open element; None if it is not wanted.
        self._texts: list[list[str] | None] = []
        #: How much is held in memory, and how much was when each open record began.
        self._bytes_held = 0
        self._record_starts: list[int] = []

    def _count_bytes(self, size: int) -> None:
        self._bytes_held += size
        if self._bytes_held > MAX_VALUE:
            raise too_long()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._open:
            if tag not in self._dialects:
                raise Invalid(f"XML that starts with {brief(tag)} is not {FORMATS}")
            self._dialect = self._dialects[tag]
            self._report.scanner = self._dialect.scanner
        elif len(self._open) > _MAX_DEPTH:
            raise Invalid(f"is nested more than {_MAX_DEPTH} deep")
        if is_record := tag in self._dialect.records:
            self._record_starts.append(self._bytes_held)
        is_wanted = is_record or (self._record_starts and tag in self._dialect.wanted_tags)
        if is_wanted:
            self._count_bytes(_ELEMENT_OVERHEAD + sum(map(len, attributes.values())))
        self._open.append(Element(tag, attributes if is_wanted else {}))
        self._texts.append([] if is_wanted else None)

    def text(self, text: str) -> None:
        if (parts := self._texts[-1]) is not None and (parts or not text.isspace()):
            parts.append(text)
            self._count_bytes(len(text))

    def end(self, tag: str) -> None:
        element, parts = self._open.pop(), self._texts.pop()
        if parts is None:
            return
        element.text = "".join(parts).strip()
        if handler := self._dialect.records.get(tag):
            self._bytes_held = self._record_starts.pop()
            handler(self._report, element, self._open)
        else:
            self._open[-1].append(element)


def read(file: Any, report: Report, dialects: Mapping[str, Dialect]) -> None:
    """Parse the file into the report. A DTD that it names is never fetched."""
    handlers, parser = _ExpatHandlers(report, dialects), expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = handlers.start, handlers.end
    parser.CharacterDataHandler = handlers.text
    parser.EntityDeclHandler = parser.SkippedEntityHandler = _refuse_entity
    reached = stalled = 0
    try:
        while chunk := file.read(_CHUNK):
            parser.Parse(chunk)
            stalled = stalled + len(chunk) if parser.CurrentByteIndex == reached else 0
            reached = parser.CurrentByteIndex
            if stalled > MAX_VALUE:
                raise too_long()
        parser.Parse(b"", True)
    except Invalid as error:
        raise error.within(at=Place("", parser.CurrentLineNumber)) from None
    except expat.ExpatError as error:
        message = f"is not whole XML: {expat.ErrorString(error.code)}"
        raise Invalid(message, hint=CUT_SHORT, at=Place("", error.lineno)) from None
    except (ValueError, LookupError) as error:
        raise Invalid(f"cannot be decoded: {error}", hint="save it as UTF-8") from None


def nearest(ancestors: list[Element], tag: str) -> Element:
    for element in reversed(ancestors):
        if element.tag == tag:
            return element
    raise Invalid(f"a finding is outside any <{tag}>")
