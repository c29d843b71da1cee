"""Reports of two pages each. One shows whole or not at all, and logs each finding once."""

import itertools
import time
from collections import Counter

from sentinel.model.errors import SentinelError
from sentinel.model.names import new_id

from faults.history import LOST, TWICE, Broken

PAGES = 2


class Findings:
    def __init__(self, world):
        self._world, self._numbers, self._confirmed = world, itertools.count(), {}

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() > 0.03:
            return
        ask, key, source = self._world.site.ask, new_id(), f"scan{next(self._numbers)}"
        began = time.time()
        try:
            for number in range(PAGES):
                hosts = [[[f"192.0.2.{number}"], [["1", "A hole", "low"]]]]
                ask("vuln.stage", id=key, number=number, page={"hosts": hosts})
            ask("vuln.import", id=key, pages=PAGES, source=source)
        except SentinelError:
            return
        self._confirmed[source] = (began, time.time())

    def check(self, history):
        logged = Counter(event["data"]["source"] for event in history.tagged("sentinel/vuln/new"))
        for source, instants in self._confirmed.items():
            if source not in logged and not any(map(self._world.master_forgot, instants)):
                yield Broken(LOST, f"the confirmed import {source} is not there")
        for source, count in logged.items():
            if count != PAGES:
                yield Broken(LOST if count < PAGES else TWICE, f"{source} logged {count} findings")
