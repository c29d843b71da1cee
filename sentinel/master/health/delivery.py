"""Reports forwarders and receivers that refuse, fail or fall behind as health problems."""

import time
from collections.abc import Iterator

from sentinel.control import problems
from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store
from sentinel.master.delivery.destinations import Destinations
from sentinel.master.forwarders import records
from sentinel.master.tickets import message_queue
from sentinel.model.problems import Problem, problem

INTERVAL = 2.0
#: An outage that is shorter than this opens no ticket.
_OUTAGE_GRACE = 120
_REFUSAL_GRACE = 10
#: Seconds. It is longer than the deliberate delay of a storm ticket's updates.
_MAX_DELAY = 900


def report(store: Store, destinations: Destinations) -> None:
    found = [each for name in destinations.forwarders for each in _of_forwarder(store, name)]
    for name in set(records.with_dead_letters(store)) - destinations.forwarders.keys():
        reason = f"dead letters wait for forwarder {name}, which is no longer in the settings"
        hint = f"add it again, or see `sentinel forwarder dead-letters {name}` and add --clear"
        found.append(problem(f"forwarder {name} dead letters", reason, hint=hint))
    for name in message_queue.receivers_with_backlog(store):
        found += _of_receiver(store, name, is_set_up=name in destinations.receivers)
    problems.report(store, "delivery", found)


def _of_forwarder(db: Reader, name: str) -> Iterator[Problem]:
    health, subject = records.health(db, name), f"forwarder {name}"
    hint = "`sentinel forwarder list` shows what waits"
    if health["state"] in ("retrying", "held"):
        reason = f"{subject} cannot deliver: {health['last_error']}"
        yield problem(subject, reason, hint=hint, grace=_OUTAGE_GRACE)
    elif health["lag_seconds"] > _MAX_DELAY:
        reason = f"{subject} is more than {_MAX_DELAY // 60} minutes behind"
        yield problem(subject, reason, hint=hint, grace=_OUTAGE_GRACE)
    if health["dead_letters"]:
        yield problem(
            f"{subject} dead letters",
            f"{subject} has events that its destination refused",
            hint=f"see `sentinel forwarder dead-letters {name}`, then add --retry or --clear",
            grace=_REFUSAL_GRACE,
        )


def _of_receiver(db: Reader, name: str, *, is_set_up: bool) -> Iterator[Problem]:
    queue, subject = message_queue.queue_health(db, name), f"receiver {name}"
    hint = "the messages are kept and tried again; after a change of settings, restart the master"
    if not is_set_up:
        reason = f"messages wait for {subject}, which is no longer in the settings"
        yield problem(subject, reason, hint=f"add any receiver under `{name.partition('.')[0]}`")
        return
    if queue.refusal:
        reason = f"{subject} refuses messages: {queue.refusal}"
        yield problem(f"{subject} refusals", reason, hint=hint, grace=_REFUSAL_GRACE)
    if queue.failure:
        reason = f"{subject} cannot deliver: {queue.failure}"
        yield problem(subject, reason, hint=hint, grace=_OUTAGE_GRACE)
    elif queue.untried_since and time.time() - queue.untried_since > _MAX_DELAY:
        reason = f"{subject} is more than {_MAX_DELAY // 60} minutes behind"
        yield problem(subject, reason, hint="`sentinel status` shows it", grace=_OUTAGE_GRACE)
