"""Every event goes to a collector that is often busy, and to a file."""

import json
from collections import Counter
from contextlib import closing, suppress

from faults.history import LOST, TWICE, Broken
from support.collectors import Bulk
from support.stand_in import LOSE_REPLY
from support.waiting import until


class Forwarding:
    def __init__(self, world):
        self._world, self._file = world, world.root / "forwarded.jsonl"
        with world.site.machine.inside():
            self._bulk = world.stack.enter_context(closing(Bulk()))
        file = {"type": "file", "path": str(self._file), "max_size": "10GiB"}
        world.site.master.configure(forwarders={"bulk": self._bulk.settings, "file": file})

    def begin(self):
        pass

    def step(self, rng):
        if rng.random() < 0.02 and not self._bulk.script:
            self._bulk.script.append(rng.choice([LOSE_REPLY, (503, b"")]))
            self._bulk.item_script += [None, (429, "es_rejected_execution_exception")]

    def _written(self):
        return Counter(json.loads(line)["id"] for line in self._file.read_text().split("\n")[:-1])

    def check(self, history):
        due = {each["id"] for each in history.events}
        # Some work never ends, so the newest events are always still on their way.
        with suppress(AssertionError):
            until(
                lambda: due <= self._bulk.documents.keys() and due <= self._written().keys(), 3, 0.3
            )
        written = self._written()
        for name, arrived in (("bulk", self._bulk.documents), ("file", written)):
            if missing := due - arrived.keys():
                yield Broken(LOST, f"{len(missing)} event(s) did not reach the {name} forwarder")
        # A store that is put back takes its cursors back too.
        was_restored = any(
            each.host == self._world.store_host.name for each in self._world.restores
        )
        # Each master knows only what it has written itself.
        if not (was_restored or self._world.masters[1:]) and (
            repeats := written.total() - len(written)
        ):
            yield Broken(TWICE, f"{repeats} event(s) are in the file twice")
