"""Events fired at the master. Each opens a ticket, and runs a command on the master itself."""

import itertools
import time
from collections import defaultdict

from sentinel.model.errors import SentinelError

from faults.history import LOST, TWICE, Broken
from faults.work.run_log import RunLog


class Tickets:
    def __init__(self, world):
        self._world, self._run_log = world, RunLog(world.root / "tickets")
        self._numbers = itertools.count()
        #: By number: the id, when it was fired, and when it was confirmed.
        self._confirmed = {}
        command = self._run_log.command("{{ data.n }}")
        # The medium ones soon make a storm. A critical one always has a ticket of its own.
        severity = """{severity: "{{ 'critical' if data.n % 2 else 'medium' }}"}"""
        world.site.rule(
            f"""
            name: ticket
            match: alarm
            do:
              open:
                runner.ticket.open: [{{title: alarm}}, {{key: "{{{{ data.n }}}}"}}, {severity}]
              note: {{caller.cmd.run: [{{arg: ["{command}"]}}]}}
            """,
            "tickets.yaml",
        )

    def begin(self):
        pass

    def step(self, rng):
        # They must not pile up while the master is away, or the last ticket gets them all.
        if rng.random() < 0.02 and len(self._world.receiver.script) < 2:
            self._world.receiver.script.append(rng.choice([None, 503]))
        if rng.random() < 0.3:
            n, fired = next(self._numbers), time.time()
            try:
                self._confirmed[n] = (self._world.site.fire("alarm", {"n": n}), fired, time.time())
            except SentinelError:
                return  # Not confirmed, so it may or may not be there.

    def check(self, history):
        world, runs, sent = self._world, self._run_log.runs(), defaultdict(set)
        events = history.tagged("alarm")
        for headers, ticket in list(world.receiver.requests):
            sent[ticket["key"]].add(headers["Idempotency-Key"])
        received = {ticket["key"] for ticket in list(world.receiver.tickets)}
        folded = defaultdict(set)
        for event in history.tagged("sentinel/ticket/*/folded"):
            folded[event["data"]["ticket"]].add(event["data"]["key"])
        for ticket in list(world.receiver.tickets):
            keys = folded[ticket["ticket"]]
            if keys and ticket["details"]["alerts"] >= len(keys):
                received |= keys
        stored = {event["id"] for event in events}
        for n, (id, *instants) in self._confirmed.items():
            if id not in stored and not any(map(world.master_forgot, instants)):
                yield Broken(LOST, f"the confirmed event {n} is not in the log")
        if len({event["data"]["n"] for event in events}) < len(events):
            yield Broken(TWICE, "a fired event is in the log twice")
        for event in events:
            key = str(event["data"]["n"])
            yield from history.outcome(event, "ticket", "ticket.open", ["ok"])
            yield from history.outcome(event, "ticket", "cmd.run", ["ok", "interrupted"])
            if key not in received:
                yield Broken(LOST, f"ticket {key} was not received")
            if len(sent[key]) > 1:
                yield Broken(TWICE, f"ticket {key} was sent under {len(sent[key])} keys")
            for first, second in itertools.pairwise(runs[key]):
                # The master is the only witness of its own jobs.
                if not world.restored_between(world.store_host.name, first - 1, second):
                    yield Broken(TWICE, f"the master ran command {key} at {first} and {second}")
