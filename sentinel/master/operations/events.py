"""Firing events, and listening to them."""

import re
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import msgspec

from sentinel.control.audit import entries
from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader
from sentinel.core.targeting import tag_matcher
from sentinel.master.services import Services
from sentinel.model.errors import Invalid, NoAnswer, brief
from sentinel.model.events import master_event, parse_data, parse_tag
from sentinel.model.names import EVENT_ID_PATTERN, Principal
from sentinel.model.units import parse_time_or_age
from sentinel.model.values import Data

_NAMED_IN_AUDIT = 10


class Fire(msgspec.Struct):
    events: list[tuple[str, Any]]


def fire(services: Services, principal: Principal, args: Fire) -> Iterator[list[str]]:
    events = [master_event(parse_tag(tag), parse_data(data)) for tag, data in args.events]
    with services.store.transaction() as tx:
        for event in events:
            log.append_external(tx, event)
        named = {event.id: event.tag for event in events[:_NAMED_IN_AUDIT]}
        entries.record(
            tx, "event.fired", {"count": len(events), "tags": named}, user=principal.name
        )
    yield [event.id for event in events]


class Listen(msgspec.Struct):
    pattern: str = "*"
    since: str | None = None
    follow: bool = True


def listen(services: Services, principal: Principal, args: Listen) -> Iterator[Data | None]:
    """Yields pages of `events`; `gap` says that retention overtook the listener."""
    store, matches = services.store, tag_matcher(args.pattern)
    end = log.head(store)
    start = position_since(store, args.since) if args.since else end if args.follow else 0
    with closing(log.Follower(store, max(start, log.tail(store)))) as follower:
        while args.follow or follower.position < end:
            gap = follower.position < log.tail(store)
            page = follower.take(1 if args.follow else 0)
            events = [event.view() for event in page if matches(event.tag)]
            yield {"events": events, "gap": gap} if events or gap else None
            if not page and not args.follow:
                return


def position_since(db: Reader, since: str) -> int:
    if since.lower() == "start":
        return 0
    if re.match(EVENT_ID_PATTERN, since):
        if (position := log.position_of(db, since)) is None:
            raise NoAnswer(f"the log has no event {since}", hint="retention may have removed it")
        return position
    try:
        return log.position_at(db, parse_time_or_age(since))
    except Invalid:
        raise Invalid(
            f"--since takes start, an event's id, a time or a duration, not {brief(since)}"
        ) from None
