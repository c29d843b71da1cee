"""The Mine: values that each minion publishes for all the others to read."""

import msgspec

from sentinel.control.jobs.fleet import Fleet
from sentinel.core.store.connection import query_among, scalar
from sentinel.core.store.database import Transaction
from sentinel.core.targeting.matching import is_safe_from_minion
from sentinel.model.errors import Invalid, Refused, brief
from sentinel.model.values import Data, check_size, normalise, to_json

MAX_BYTES = 1 << 20
MAX_NAMES = 1000


def store_values(tx: Transaction, minion: str, values: Data, removed: list[str] | None) -> None:
    values = normalise(values)
    if len(values) > MAX_NAMES:
        raise Invalid(f"a minion may publish {MAX_NAMES:,} values in the Mine")
    for name in (*values, *(removed or ())):
        _check_name(name)
    if removed is None:
        tx.execute("DELETE FROM mine WHERE minion = ?", minion)
    gone = [(minion, name) for name in (*values, *(removed or ()))]
    tx.execute_many("DELETE FROM mine WHERE minion = ? AND name = ?", gone)
    rows = [(minion, name, to_json(value)) for name, value in values.items()]
    tx.execute_many("INSERT INTO mine VALUES (?, ?, ?)", rows)
    used = "SELECT SUM(LENGTH(name) + LENGTH(value) + 100) FROM mine WHERE minion = ?"
    check_size(f"{minion}'s part of the Mine", scalar(tx, used, minion, default=0), MAX_BYTES)


def _check_name(name: str) -> None:
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise Invalid(f"{brief(name)} cannot name a value in the Mine")


def get_for_minion(fleet: Fleet, target: str | list[str], target_type: str, name: str) -> Data:
    """Like `get`, but a minion must not learn pillar by guessing, or send a slow pattern."""
    if not is_safe_from_minion(target, target_type, fleet.nodegroups):
        raise Refused(
            "a minion cannot choose from the Mine by pillar or by a regular expression",
            hint="use a glob, grains, labels or a nodegroup",
        )
    return get(fleet, target, target_type, name)


def get(fleet: Fleet, target: str | list[str], target_type: str, name: str) -> Data:
    _check_name(name)
    sql = "SELECT minion, value FROM mine WHERE name = ? AND minion IN"
    rows = query_among(fleet.db, sql, fleet.resolve(target, target_type), name)
    return {minion: msgspec.json.decode(value) for minion, value in sorted(rows)}
