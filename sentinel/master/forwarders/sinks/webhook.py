"""One POST for each event, signed as the Standard Webhooks specification says."""

import time
from collections.abc import Sequence

import msgspec

from sentinel.master.delivery.http import Client
from sentinel.master.delivery.webhook_signature import SignedWebhookSettings
from sentinel.model.events import Event
from sentinel.model.units import format_time
from sentinel.plugin.delivery import Attempt, Undelivered
from sentinel.plugin.forwarders import Document, EventSink, Item

_SECONDS_PER_TURN = 2


class Settings(SignedWebhookSettings, kw_only=True):
    gzip: bool = False


class Sink(EventSink):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = Client(settings, compress=settings.gzip)

    def close(self) -> None:
        self._client.close()

    def encode(self, event: Event, document: Document) -> bytes:
        # The native form has its own `data`.
        rest = document if isinstance(document, dict) and "data" in document else {"data": document}
        return msgspec.json.encode(
            {"type": event.tag, "timestamp": format_time(event.time), **rest}
        )

    def send(self, items: Sequence[Item]) -> list[Attempt]:
        outcomes: list[Attempt] = []
        end = time.monotonic() + _SECONDS_PER_TURN
        for event, payload in items:
            try:
                headers = self._settings.headers(event.id, payload)
                reply = self._client.request("POST", self._settings.url, payload, headers)
                outcomes.append(reply.attempt())
            except Undelivered as error:
                outcomes.append(error.attempt)
            if outcomes[-1].verdict in ("retry", "hold") or time.monotonic() > end:
                break
        return outcomes
