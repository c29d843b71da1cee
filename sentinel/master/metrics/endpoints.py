"""Answers /metrics and /healthz."""

import hmac
import threading
from collections.abc import Callable

from sentinel.control.eventlog import log
from sentinel.core.store.database import Store
from sentinel.master.metrics.counters import EventCounters
from sentinel.master.metrics.prometheus import exposition
from sentinel.model.errors import SentinelError
from sentinel.model.values import Data

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class MetricsEndpoints:
    def __init__(self, store: Store, snapshot: Callable[[], Data], token: str | None) -> None:
        self._store, self._snapshot, self._token = store, snapshot, token
        self._counts, self._lock = EventCounters(log.head(store)), threading.Lock()

    def catch_up(self) -> None:
        """Count new events. It also runs on a timer, so that a scrape has little to read."""
        with self._lock:
            self._counts.catch_up(self._store)

    def answer(self, path: str, authorization: str) -> tuple[int, bytes]:
        try:
            if path == "/healthz":
                log.head(self._store)
                return 200, b"ok\n"
            wanted = f"Bearer {self._token}".encode()
            if self._token and not hmac.compare_digest(authorization.encode(), wanted):
                return 401, b"send metrics_token as a bearer token\n"
            self.catch_up()
            with self._lock:
                return 200, exposition(self._snapshot(), self._counts)
        except SentinelError:
            return 503, b"the store is unavailable\n"
