"""Keeps why each rule that matched an event's tag did not fire on it, for `explain`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec

from sentinel.core.store.connection import Reader, query_among, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.records import RuleReport
from sentinel.model.values import Data, normalise, to_json
from sentinel.reactor.evaluator import Decision

#: A thousand rules may match one tag. Of those whose condition was false, this many are kept.
MAX_UNTRUE = 20
_PRUNED_AT_ONCE = 5000


def record(tx: Transaction, decisions: Sequence[Decision], now: float) -> None:
    """Store why rules did not fire. A firing or a refusal has an event of its own."""
    by_event: dict[str, str] = {}
    untrue: dict[str, int] = {}

    def add(id: str, verdict: str) -> None:
        """Append to an event's verdicts. Both are encoded JSON lists, joined as text."""
        by_event[id] = f"{by_event[id][:-1]},{verdict[1:]}" if id in by_event else verdict

    for decision in decisions:
        rule, id = decision.rule, decision.event.id
        if decision.outcome == "passed":
            if is_untrue := decision.reason.startswith("not true"):
                untrue[id] = untrue.get(id, 0) + 1
            if not is_untrue or untrue[id] <= MAX_UNTRUE:
                add(id, _passed_verdict(rule.name, rule.version, decision.reason[:500]))
        for earlier in decision.evidence:
            if earlier != id:
                fields = {"rule": rule.name, "version": rule.version, "outcome": "counted"}
                reason = f"it helped to fire the rule on {id}"
                add(earlier, to_json([{**fields, "reason": reason, "toward": id}]))
    for id, count in untrue.items():
        if count > MAX_UNTRUE:
            reason = f"the conditions of {count - MAX_UNTRUE} more rules were not true"
            add(id, _passed_verdict(None, None, reason))
    rows = [(id, now, verdicts) for id, verdicts in by_event.items()]
    tx.insert_many("verdicts", "event, received, body", rows)


def record_absent(tx: Transaction, by_event: Mapping[str, list[RuleReport]], now: float) -> None:
    """Store the verdicts of rules that ran on a minion and are not loaded here.

    A central master may have those rules, and must know that they have judged the event.
    """
    rows = []
    for id, reports in by_event.items():
        verdicts = (_passed_verdict(each.rule, None, each.reason[:500])[1:-1] for each in reports)
        rows.append((id, now, f"[{','.join(verdicts)}]"))
    tx.insert_many("verdicts", "event, received, body", rows)


# A rule mostly gives the same reason again and again.
@lru_cache(maxsize=1024)
def _passed_verdict(rule: str | None, version: str | None, reason: str) -> str:
    fields = {"rule": rule, "version": version}
    return to_json([{**fields, "outcome": "passed", "reason": normalise(reason)}])


def of_event(db: Reader, event: str) -> list[Data]:
    rows = db.query("SELECT body FROM verdicts WHERE event = ? ORDER BY seq", event)
    return [verdict for (body,) in rows for verdict in msgspec.json.decode(body)]


def rules_that_judged(db: Reader, events: Sequence[str]) -> defaultdict[str, set[str]]:
    """The names of the rules that have judged each event, whatever the outcome."""
    names: defaultdict[str, set[str]] = defaultdict(set)
    for event, body in query_among(db, "SELECT event, body FROM verdicts WHERE event IN", events):
        names[event].update(filter(None, (each["rule"] for each in msgspec.json.decode(body))))
    sql = "SELECT cause, tag FROM events WHERE tag LIKE ? AND cause IN"
    for event, tag in query_among(db, sql, events, "sentinel/rule/%"):
        names[event].add(tag.split("/")[2])
    return names


def prune(store: Store, oldest: float) -> None:
    """Delete old verdicts. They are in order of time, so only the first rows are read."""
    if (
        scalar(store, "SELECT received FROM verdicts ORDER BY seq LIMIT 1", default=oldest)
        >= oldest
    ):
        return
    first = f"SELECT seq, received FROM verdicts ORDER BY seq LIMIT {_PRUNED_AT_ONCE}"
    while old := [seq for seq, received in store.query(first) if received < oldest]:
        with store.transaction() as tx:
            tx.execute("DELETE FROM verdicts WHERE seq <= ?", old[-1])
