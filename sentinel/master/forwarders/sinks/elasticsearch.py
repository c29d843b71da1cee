"""The bulk API of Elasticsearch and OpenSearch. A document has its event's id."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, ClassVar

import msgspec

from sentinel.master.delivery.http import Client, Web, verdict_for
from sentinel.master.delivery.outcomes import DONE, Attempt, Undelivered
from sentinel.master.forwarders.formats import Document, Format
from sentinel.model.events import Event
from sentinel.model.units import format_time
from sentinel.plugin.forwarders import Item, in_halves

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


class Settings(Web, kw_only=True):
    #: An index or a data stream, with strftime's codes for the event's date.
    index: str | None = None
    gzip: bool = False


class Sink:
    usual_format: ClassVar[Format] = "ecs"

    def __init__(self, settings: Settings) -> None:
        self._url, self._index = settings.url.rstrip("/"), settings.index or _STREAM
        self._client = Client(settings, scheme="ApiKey", compress=settings.gzip)
        self.close = self._client.close
        self._needs_template = not settings.index

    def encode(self, event: Event, document: Document) -> bytes:
        # By the event's time, so that a retry goes to the index that knows its id.
        index = time.strftime(self._index, time.gmtime(event.time))
        fields = document if isinstance(document, dict) else {"message": document}
        lines = (
            {"create": {"_index": index, "_id": event.id}},
            {"@timestamp": format_time(event.time), **fields},
        )
        return msgspec.json.Encoder().encode_lines(lines)

    def _offer_template(self) -> None:
        """Only for Sentinel's own data stream, and never in place of one that is there."""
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
            self._offer_template()
        body, kind = (
            b"".join([item.payload for item in items]),
            {"Content-Type": "application/x-ndjson"},
        )
        reply = self._client.request("POST", f"{self._url}/_bulk", body, kind)
        if reply.status == 413:
            return in_halves(self.send, items, reply.attempt())
        if (whole := reply.attempt()).verdict != "done":
            return [whole._replace(verdict="hold") if whole.verdict == "dead" else whole] * len(
                items
            )
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            if len(outcomes := [_outcome(each["create"]) for each in reply.json()["items"]]) == len(
                items
            ):
                return outcomes
        return [Attempt("hold", "the answer is not the bulk API's; check the url")] * len(items)


def _outcome(item: Any) -> Attempt:
    if (status := item["status"]) < 300 or status == 409:
        return DONE
    error = item.get("error") or {}
    kind = str(error.get("type"))
    # A closed or misnamed index, or a full cluster, is a 400 too, but no fault of the event.
    is_setting = "index_" in kind or kind in ("validation_exception", "cluster_block_exception")
    verdict = "hold" if status == 400 and is_setting else verdict_for(status)
    return Attempt(verdict, f"{status} {kind}: {error.get('reason')}"[:300])
