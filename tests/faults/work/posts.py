"""Events posted to the API, each sent again under one idempotency key until it is answered."""

import itertools
import time
from collections import Counter

import requests

from faults.history import LOST, TWICE, Broken
from support.api import API, Caller, new_token


class Posts:
    def __init__(self, world):
        self._world, self._numbers, self._confirmed = world, itertools.count(), {}
        self._pending = None
        world.site.master.configure(api=API)

    def begin(self):
        self._caller = Caller(new_token(self._world.site, "responder"))

    def _send(self, *request, **options):
        with self._world.site.machine.inside():
            return self._caller.send(*request, **options)

    def step(self, rng):
        if rng.random() > 0.1:
            return
        n, began = self._pending = self._pending or (next(self._numbers), time.time())
        asked = {
            "headers": {"Idempotency-Key": str(n)},
            "json": {"tag": "posted", "data": {"n": n}},
        }
        try:
            reply = self._send("POST", "events", **asked)
        except requests.RequestException:
            return
        if reply.status_code == 201:
            self._confirmed[n] = (reply.json()["id"], began, time.time())
        self._pending = None if reply.status_code in (201, 409) else self._pending

    def check(self, history):
        events = history.tagged("posted")
        stored = {event["id"] for event in events}
        for n, (id, *instants) in self._confirmed.items():
            was_restored = self._world.restored_between(self._world.store_host.name, *instants)
            if id not in stored and not (
                was_restored or any(map(self._world.master_forgot, instants))
            ):
                yield Broken(LOST, f"the confirmed request {n} is not in the log")
        for n, count in Counter(event["data"]["n"] for event in events).items():
            yield from [Broken(TWICE, f"request {n} made {count} events")] * (count > 1)
        found, query = set(), {"tag": "posted", "limit": 500, "cursor": 1 << 53}
        while query["cursor"]:
            if not (reply := self._send("GET", "events", params=query)).ok:
                break
            found |= {event["id"] for event in reply.json()}
            query["cursor"] = reply.headers.get("Next-Cursor")
        if missing := stored - found:
            yield Broken(LOST, f"a search misses {len(missing)} event(s)")
