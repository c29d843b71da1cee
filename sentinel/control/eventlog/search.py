"""Searches the log, the newest event first. The work for one page is bounded, whatever its size."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from sentinel.control.eventlog import index, log
from sentinel.control.eventlog.index import STRETCH
from sentinel.core.store.connection import Reader
from sentinel.core.targeting import is_glob, tag_matcher
from sentinel.model.events import Event, canonical_tag
from sentinel.model.values import to_json

#: A page ends when it has looked at this many events, or this much of the log.
MAX_LOOKED_AT = 5000
_MAX_BYTES = 16 << 20
_STRETCHES_AT_ONCE = 100


class Query(NamedTuple):
    tag: str | None = None
    origin: str | None = None
    address: str | None = None
    text: str | None = None

    def matcher(self) -> Callable[[Event], bool]:
        has_tag, text = tag_matcher(self.tag or "*"), to_json(self.text or "")[1:-1].lower()
        return lambda event: bool(
            has_tag(event.tag)
            and self.origin in (None, event.origin)
            and (not self.address or self.address in index.addresses_of(event))
            and (not text or text in (event.tag + to_json(event.data)).lower())
        )

    def term_groups(self) -> Iterator[list[str]]:
        """Yield lists of index terms. A matching event has at least one term from each list."""
        # A set in brackets may hold a slash.
        parts = [] if "[" in (tag := canonical_tag(self.tag or "")) else tag.split("/")
        for each in index.tag_terms(part for part in parts if not is_glob(part)):
            yield [each, index.term("tag", "/")]
        for kind, value in (("origin", self.origin), ("address", self.address)):
            if value:
                yield [index.term(kind, value)]


class SearchPage(NamedTuple):
    events: list[Event]
    #: The position at which the next page starts; None on the last page.
    before: int | None


def _stretches(db: Reader, terms: list[str], below: int) -> list[int]:
    sql = "SELECT stretch FROM event_terms WHERE term = ? AND stretch < ? ORDER BY stretch DESC"
    rows = (db.query(f"{sql} LIMIT {_STRETCHES_AT_ONCE}", each, below) for each in terms)
    return sorted({row[0] for each in rows for row in each}, reverse=True)[:_STRETCHES_AT_ONCE]


def _candidate_ranges(db: Reader, query: Query, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges of the log that may hold a match, going by the rarest term."""
    term_groups = list(query.term_groups())[-8:]
    index_end = index.indexed(db) * STRETCH if term_groups else 0
    while end > (low := max(start, index_end)):
        yield max(low, end - 4 * STRETCH), end
        end = max(low, end - 4 * STRETCH)
    while end > start:
        stretches_by_group = [_stretches(db, terms, -(-end // STRETCH)) for terms in term_groups]
        rarest = min(stretches_by_group, key=lambda each: (len(each), each[-1:]))
        for stretch in rarest:
            if (stretch + 1) * STRETCH > start:
                yield max(start, stretch * STRETCH), min(end, (stretch + 1) * STRETCH)
        end = rarest[-1] * STRETCH if len(rarest) == _STRETCHES_AT_ONCE else start


def find(
    db: Reader,
    query: Query,
    limit: int,
    *,
    start: int = 0,
    before: int | None = None,
    also: Callable[[Event], bool] = bool,
) -> SearchPage:
    matches, events, examined, size = query.matcher(), list[Event](), 0, 0
    end = min(log.head(db) + 1, 1 << 62 if before is None else before)
    for low, high in _candidate_ranges(db, query, max(start, log.tail(db)), end):
        for position, event in log.read_back(db, low, high):
            examined += 1
            if matches(event) and also(event):
                events.append(event)
                if len(events) == limit:
                    return SearchPage(events, position)
        if examined >= MAX_LOOKED_AT or (size := size + high - low) >= _MAX_BYTES:
            return SearchPage(events, low)
    return SearchPage(events, None)
