"""Stores the master's health problems and those that minions report, and logs each change."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.problems import (
    MAX_PER_MINION,
    OpenProblem,
    Problems,
    keyed,
    masked,
    replace_stored,
    stored,
)
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Invalid
from sentinel.model.events import Event
from sentinel.model.names import MASTER
from sentinel.model.problems import Name, Problem
from sentinel.model.values import printable


class _Report(msgspec.Struct):
    problems: Annotated[list[tuple[Name, Problem]], msgspec.Meta(max_length=MAX_PER_MINION)]


def report(store: Store, source: str, problems: Iterable[Problem]) -> None:
    """Replace all of one source's problems on the master. With no change, nothing is written."""
    after = keyed(source, problems)
    if after != stored(store, MASTER, source):
        with store.transaction() as tx:
            _replace_on_master(tx, MASTER, stored(tx, MASTER, source), after)


def report_tag(minion: str) -> str:
    return f"sentinel/minion/{minion}/problems"


def store_report(tx: Transaction, event: Event) -> None:
    try:
        reported = msgspec.convert(event.data, _Report).problems
    except msgspec.ValidationError as error:
        raise Invalid(f"a report of health problems: {error}") from None
    cleaned = [(printable(source), masked(each)) for source, each in reported]
    after = {(source, each.key): each for source, each in cleaned}
    _replace_on_master(tx, event.origin, stored(tx, event.origin), after)


def forget_minion(tx: Transaction, minion: str) -> None:
    _replace_on_master(tx, minion, stored(tx, minion), {})


def _replace_on_master(tx: Transaction, origin: str, before: Problems, after: Problems) -> None:
    replace_stored(tx, origin, before, after)
    for change, these, others in (("cleared", before, after), ("raised", after, before)):
        for source, key in sorted(these.keys() - others.keys()):
            data = OpenProblem(origin, source, 0, these[source, key]).view()
            del data["since"]
            log.emit(tx, f"sentinel/master/problem/{change}", data)
