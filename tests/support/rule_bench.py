"""Loads rules from files and evaluates events with them, in the test's own process."""

from sentinel.core.config.loader import load_master
from sentinel.model.events import Event
from sentinel.model.names import new_id
from sentinel.reactor.evaluator import RuleEnvironment, RuleEvaluator
from sentinel.reactor.loader import RuleLoader
from sentinel.reactor.windows import Window

from support.site import write


class RuleBench:
    """The reactor's rule evaluator with no daemon. It keeps the rules' windows in memory."""

    def __init__(self, folder, files):
        for name, text in files.items():
            write(folder / name, text)
        self.rules, self.errors = RuleLoader(load_master(folder)).load()
        self._windows, self._dues, self._events = {}, {}, {}

    def window(self, slot):
        return self._windows.get(slot, Window())

    def save(self, slot, window, lifetime, due=None):
        self._windows[slot], self._dues[slot] = window, due

    def due(self, now):
        return [(slot, due) for slot, due in self._dues.items() if due is not None and due <= now]

    def events(self, ids):
        return [self._events[id] for id in ids]

    def judge(self, tag="t", data=None, time=1000.0, origin="web1", depth=0, received=None):
        """Evaluates one event, and returns the decision of each rule that matches it."""
        assert not self.errors, self.errors[0]
        event = Event(new_id(), tag, time, origin, data or {}, received or time, depth=depth)
        self._events[event.id] = event
        return list(RuleEvaluator(self.rules, self, RuleEnvironment(), max_depth=8).evaluate(event))

    def outcome(self, *args, **fields):
        """Evaluates an event that exactly one rule matches, and returns that rule's outcome."""
        (decision,) = self.judge(*args, **fields)
        return decision.outcome

    def requests(self, *args, **fields):
        """Evaluates an event, and returns the jobs that the rules ask for."""
        decisions = self.judge(*args, **fields)
        assert not [str(fault) for decision in decisions for fault in decision.faults]
        return [action.request for decision in decisions for action in decision.actions]


def sls_bench(folder, text, pattern="t", **more):
    """Returns a `RuleBench` with one Salt reactor file, for tags that match `pattern`."""
    files = {
        "reactor.d/map.conf": f"reactor: [{{'{pattern}': [it.sls]}}]",
        "reactor.d/it.sls": text,
    }
    return RuleBench(folder, files | more)


def rule_bench(folder, text):
    """Returns a `RuleBench` with one file of Sentinel's own rules."""
    return RuleBench(folder, {"reactor.d/rules.yaml": text})
