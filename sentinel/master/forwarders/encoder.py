"""Turns an event into what one forwarder sends: filtered, redacted, formatted and encoded."""

import re
from fnmatch import translate

from sentinel.core.render.sandbox import MissingField
from sentinel.master.delivery.destinations import Forwarder
from sentinel.master.delivery.redaction import Redactor
from sentinel.master.forwarders.formats import formatter
from sentinel.model.events import Event
from sentinel.plugin.forwarders import EventSink, Item

#: A tag with this prefix and a forwarder's name is for that forwarder alone, whatever its filters
#: say.
DIRECT_PREFIX = "sentinel/forward/"


def _any_of(patterns: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, patterns)) or "(?!)")


class EventEncoder:
    """Filters and encodes events by one forwarder's settings."""

    def __init__(self, forwarder: Forwarder, sink: EventSink, redactor: Redactor) -> None:
        selection = forwarder.selection
        self._included, self._excluded = _any_of(selection.match), _any_of(selection.exclude)
        self._where, self._direct_prefix = forwarder.where, f"{DIRECT_PREFIX}{forwarder.name}/"
        self._sink, self._redactor = sink, redactor
        self._format = formatter(selection.format or sink.usual_format)

    def wants(self, event: Event) -> bool:
        if event.tag.startswith(DIRECT_PREFIX):
            return event.tag.startswith(self._direct_prefix)
        if not self._included.match(event.tag) or self._excluded.match(event.tag):
            return False
        if not self._where:
            return True
        view = {"tag": event.tag, "data": event.data, "origin": event.origin, "event": event.view()}
        try:
            return bool(self._where.evaluate(view))
        except MissingField:
            return False

    def pack(self, event: Event) -> Item:
        view = event.view()
        view["data"] = self._redactor.data(event.data)
        return Item(event, self._sink.encode(event, self._format(view)))
