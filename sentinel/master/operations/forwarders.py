"""Lists forwarders, replays events to them, and handles their dead letters."""

from collections.abc import Iterator
from typing import Annotated, Literal

import msgspec

from sentinel.control.eventlog import log
from sentinel.master.forwarders import records
from sentinel.master.operations.arguments import NoArguments
from sentinel.master.operations.events import position_since
from sentinel.master.operations.progress import progress_replies
from sentinel.master.services import Services
from sentinel.master.tickets import message_queue
from sentinel.model.names import Principal
from sentinel.model.values import Data


def forwarder_states(services: Services) -> Iterator[Data]:
    for name, forwarder in services.destinations().forwarders.items():
        yield {"name": name, "type": forwarder.type, **records.health(services.store, name)}


def receiver_states(services: Services) -> Iterator[Data]:
    for name, receiver in services.destinations().receivers.items():
        yield {"name": name, "type": receiver.type, **message_queue.backlog(services.store, name)}


def list_forwarders(services: Services, principal: Principal, args: NoArguments) -> Iterator[Data]:
    return forwarder_states(services)


class Replay(msgspec.Struct):
    since: str
    name: str | None = None


def replay(services: Services, principal: Principal, args: Replay) -> Iterator[Data]:
    store, chosen = services.store, services.destinations().chosen(args.name)
    position = max(position_since(store, args.since), log.tail(store))
    with store.transaction() as tx:
        for each in chosen:
            records.rewind(tx, each.name, position)
            records.announce(tx, each.name, "replay", since=args.since, user=principal.name)
    yield from ({"name": each.name, **records.health(store, each.name)} for each in chosen)


class DeadLetters(msgspec.Struct):
    name: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=records.MAX_DEAD_LETTERS)] = 100


def _set_up(services: Services, name: str | None) -> list[str]:
    return [each.name for each in services.destinations().chosen(name)]


def _set_up_or_removed(services: Services, name: str | None) -> list[str]:
    """A forwarder that is no longer in the settings must be named."""
    is_stored = name in records.with_dead_letters(services.store)
    return [name] if name and is_stored else _set_up(services, name)


def dead_letters(services: Services, principal: Principal, args: DeadLetters) -> Iterator[Data]:
    for name in _set_up_or_removed(services, args.name):
        yield from records.dead_letters(services.store, name, args.limit)


class Settle(msgspec.Struct):
    how: Literal["retry", "clear"]
    name: str | None = None


def settle(services: Services, principal: Principal, args: Settle) -> Iterator[Data | None]:
    retry = args.how == "retry"
    for name in (_set_up if retry else _set_up_or_removed)(services, args.name):
        count = records.count_dead_letters(services.store, name)
        work = records.settle_dead_letters(services.store, name, retry=retry)
        yield from progress_replies(work, count)
        yield {"name": name, args.how: count}
