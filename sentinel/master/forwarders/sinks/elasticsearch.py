"""The bulk API of Elasticsearch and OpenSearch. Documents take their event's id, so
none repeats."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any

import msgspec

from sentinel.master.delivery.http import Client, HttpSettings, verdict_for
from sentinel.model.events import Event
from sentinel.model.units import format_time
from sentinel.plugin.delivery import DONE, Attempt, Undelivered
from sentinel.plugin.forwarders import Document, EventSink, Item, in_halves

_STREAM = "logs-sentinel-default"
_UNINDEXED = {"type": "object", "enabled": False}
_MAPPINGS = {
    "date_detection": False,
    "dynamic_templates": [
        {
            "text": {
                "match_mapping_type": "string",
                "mapping": {"type": "keyword", "ignore_above": 1024},
            }
        }
    ],
    "properties": {
        "@timestamp": {"type": "date"},
        "message": {"type": "text"},
        "source": {"properties": {"ip": {"type": "ip"}}},
        "event": {"properties": {"created": {"type": "date"}}},
        # One field has different types in different events.
        "data": _UNINDEXED,
        "unmapped": _UNINDEXED,
    },
}


class Settings(HttpSettings, kw_only=True):
    #: An index or a data stream, with strftime's codes for the event's date.
    index: str | None = None
    gzip: bool = False


class Sink(EventSink):
    usual_format = "ecs"

    def __init__(self, settings: Settings) -> None:
        self._url, self._index = settings.url.rstrip("/"), settings.index or _STREAM
        self._client = Client(settings, scheme="ApiKey", compress=settings.gzip)
        self._needs_template = not settings.index

    def close(self) -> None:
        self._client.close()

    def encode(self, event: Event, document: Document) -> bytes:
        # By the event's time, so that a retry goes to the index that knows its id.
        index = time.strftime(self._index, time.gmtime(event.time))
        fields = document if isinstance(document, dict) else {"message": document}
        lines = (
            {"create": {"_index": index, "_id": event.id}},
            {"@timestamp": format_time(event.time), **fields},
        )
        return msgspec.json.Encoder().encode_lines(lines)

    def _create_template(self) -> None:
        """Create the index template for Sentinel's own data stream, unless it exists."""
        template = {
            "index_patterns": [_STREAM],
            "data_stream": {},
            "priority": 150,
            "template": {"mappings": _MAPPINGS},
        }
        reply = self._client.request(
            "PUT", f"{self._url}/_index_template/sentinel?create=true", template
        )
        if reply.status in (401, 429, 502, 503, 504):
            raise Undelivered(reply.attempt())
        self._needs_template = False

    def send(self, items: Sequence[Item]) -> list[Attempt]:
        if self._needs_template:
            self._create_template()
        body = b"".join([item.payload for item in items])
        kind = {"Content-Type": "application/x-ndjson"}
        reply = self._client.request("POST", f"{self._url}/_bulk", body, kind)
        if reply.status == 413:
            return in_halves(self.send, items, reply.attempt())
        if (overall := reply.attempt()).verdict != "done":
            # A refusal of the whole request is a fault of the settings, and not of any event.
            overall = overall._replace(verdict="hold") if overall.verdict == "dead" else overall
            return [overall] * len(items)
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            outcomes = [_outcome(each["create"]) for each in reply.json()["items"]]
            if len(outcomes) == len(items):
                return outcomes
        return [Attempt("hold", "the answer is not the bulk API's; check the url")] * len(items)


def _outcome(item: Any) -> Attempt:
    if (status := item["status"]) < 300 or status == 409:
        return DONE
    error = item.get("error") or {}
    kind = str(error.get("type"))
    # A closed or misnamed index, or a full cluster, gives a 400 too, but the event is not at fault.
    is_setup_fault = "index_" in kind or kind in ("validation_exception", "cluster_block_exception")
    verdict = "hold" if status == 400 and is_setup_fault else verdict_for(status)
    return Attempt(verdict, f"{status} {kind}: {error.get('reason')}"[:300])
