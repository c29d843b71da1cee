"""One signed POST for each event, as Standard Webhooks has it."""

import time
from collections.abc import Sequence
from typing import ClassVar

import msgspec

from sentinel.master.delivery.http import Client
from sentinel.master.delivery.outcomes import Attempt, Undelivered
from sentinel.master.delivery.webhook_signature import Signed
from sentinel.master.forwarders.formats import Document, Format
from sentinel.model.events import Event
from sentinel.model.units import format_time
from sentinel.plugin.forwarders import Item

_SECONDS_PER_TURN = 2


class Settings(Signed, kw_only=True):
    gzip: bool = False


class Sink:
    usual_format: ClassVar[Format] = "native"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = Client(settings, compress=settings.gzip)
        self.close = self._client.close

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
                outcomes.append(
                    self._client.request("POST", self._settings.url, payload, headers).attempt()
                )
            except Undelivered as error:
                outcomes.append(error.attempt)
            if outcomes[-1].verdict in ("retry", "hold") or time.monotonic() > end:
                break
        return outcomes
