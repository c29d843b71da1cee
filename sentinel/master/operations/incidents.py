"""An incident: an event that a rule decided on, what counted toward it, and all that followed."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from sentinel.control import lease_records
from sentinel.control.eventlog import index, log, search
from sentinel.control.guards import approvals
from sentinel.core.store.connection import Reader
from sentinel.master.operations.api_queries import Span
from sentinel.master.operations.approvals import with_actions
from sentinel.master.operations.arguments import ById
from sentinel.master.services import Services
from sentinel.model.errors import NoAnswer, brief
from sentinel.model.events import Event
from sentinel.model.names import MASTER, Principal
from sentinel.model.units import format_time
from sentinel.model.values import Data

MAX_EVENTS = 500
_MAX_EVIDENCE = 50
#: In a list, an incident's state is worked out from this many of its events.
_SUMMARY_EVENTS = 60


def _is_decision(event: Event) -> bool:
    """Whether a rule decided here: not an event fired by hand, nor a notice of a held action."""
    is_own = event.origin == MASTER and event.cause and event.tag.startswith("sentinel/rule/")
    return bool(
        is_own and event.tag.endswith(("/fired", "/observed", "/held")) and "actions" in event.data
    )


class _InForce(NamedTuple):
    leases: list[Data]
    approvals: list[approvals.Approval]

    @classmethod
    def of(cls, services: Services, id: str) -> "_InForce":
        """The leases in force and the pending approvals that an event has led to."""
        db = services.store
        leases = lease_records.find_in_force(db, services.connected, _ids_from(db, id, "lease"))
        return cls(
            [lease.view(minion) for minion, lease in leases if lease.cause.event == id],
            [
                each
                for each in approvals.by_id(db, _ids_from(db, id, "approval"))
                if each.state == "pending" and each.expires > time.time()
            ],
        )


def _ids_from(db: Reader, cause: str, family: str) -> list[str]:
    """The ids in the tags `sentinel/FAMILY/ID/...` of the events with this cause."""
    sql = "SELECT tag FROM events WHERE cause = ? AND tag LIKE ? ORDER BY position"
    tags = db.query(sql, cause, f"sentinel/{family}/%")
    return list(dict.fromkeys(tag.split("/")[2] for (tag,) in tags))


def _state(effects: list[Event], in_force: _InForce) -> str:
    if in_force.approvals:
        return "waiting"
    if in_force.leases:
        return "contained"
    awaited, states = set(), set()
    for event in effects:
        match event.tag.split("/"):
            case ["sentinel", "job", jid, "new"]:
                awaited |= {(jid, minion) for minion in event.data.get("minions", ())}
            case ["sentinel", "job", jid, "ret" | "expired", minion]:
                awaited.discard((jid, minion))
                states.add("ended" if event.data.get("success") else "failed")
            case ["sentinel", "approval", _, "denied"]:
                states.add("denied")
            case ["sentinel", "rule", _, "refused" | "observed" as outcome]:
                states.add("failed" if outcome == "refused" else outcome)
    # If `effects` was cut off at a limit, the missing returns may just not have been read.
    if awaited and len(effects) not in (_SUMMARY_EVENTS, MAX_EVENTS):
        return "running"
    by_precedence = ("denied", "failed", "ended", "observed")
    return next((state for state in by_precedence if state in states), "ended")


def _summary(db: Reader, id: str, effects: list[Event], in_force: _InForce) -> Data:
    decisions = list(filter(_is_decision, effects))
    if not decisions:
        raise NoAnswer(
            f"no rule decided on an event {brief(id)}", hint="retention removes old ones"
        )
    first, trigger = decisions[0], log.by_id(db, [id])
    data = trigger[0].data if trigger else {}
    subjects = [
        *(index.addresses_of(trigger[0]) if trigger else ()),
        *map(data.get, ("path", "exe", "user")),
    ]
    return {
        "id": id,
        "time": format_time(first.time),
        "rules": list(dict.fromkeys(each.data["rule"] for each in decisions)),
        "origin": first.data["origin"],
        "tag": first.data["tag"],
        "subject": next((each[:300] for each in subjects if isinstance(each, str)), None),
        "state": _state(effects, in_force),
    }


def list_incidents(services: Services, principal: Principal, args: Span) -> Iterator[Data]:
    db, items = services.store, []
    query = search.Query("sentinel/rule/*")
    decisions, before = search.find(db, query, args.limit, also=_is_decision, **args.bounds(db))
    for decision in decisions:
        effects = log.caused_by(db, id := str(decision.cause), _SUMMARY_EVENTS)
        # Several rules may decide on one event. It is listed at the first of them.
        if next(filter(_is_decision, effects), decision).id == decision.id:
            items.append(
                _summary(
                    db,
                    id,
                    effects if decision in effects else [decision],
                    _InForce.of(services, id),
                )
            )
    yield {"items": items, "next": before}


def get_incident(services: Services, principal: Principal, args: ById) -> Iterator[Data]:
    db, id = services.store, args.id
    effects, in_force = log.caused_by(db, id, MAX_EVENTS), _InForce.of(services, id)
    summary = _summary(db, id, effects, in_force)
    counted = (each.data["events"][-_MAX_EVIDENCE:] for each in filter(_is_decision, effects))
    evidence = log.by_id(db, list(dict.fromkeys([*(each for ids in counted for each in ids), id])))
    evidence.sort(key=lambda event: event.time)
    yield {
        **summary,
        "events": [each.view() for each in (*evidence, *effects)],
        "complete": len(effects) < MAX_EVENTS,
        "leases": in_force.leases,
        "approvals": with_actions(db, in_force.approvals),
    }
