"""Waivers. Each lists its minions when granted, so a minion cannot join one by changing a grain."""

import time

import msgspec

from sentinel.control.eventlog import log
from sentinel.core.store.connection import Reader, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Refused
from sentinel.model.units import format_time
from sentinel.model.values import Data, to_json

_MAX_WAIVERS = 5000


class Waiver(msgspec.Struct, kw_only=True):
    id: str
    control: str
    target: str
    minions: list[str]
    user: str
    reason: str
    granted: float
    expires: float

    def view(self) -> Data:
        times = {"granted": format_time(self.granted), "expires": format_time(self.expires)}
        return msgspec.structs.asdict(self) | times


_decode = msgspec.json.Decoder(Waiver).decode


def _announce(tx: Transaction, what: str, data: Data) -> None:
    log.emit(tx, f"sentinel/master/waiver/{what}", data)


def in_force(db: Reader) -> list[Waiver]:
    rows = db.query("SELECT body FROM waivers WHERE expires > ? ORDER BY expires", time.time())
    return [_decode(body) for (body,) in rows]


def of_minion(db: Reader, minion: str) -> dict[str, str]:
    """Map each of a minion's waived controls to the id of its longest waiver."""
    sql = "SELECT control, id FROM waived_minions JOIN waivers ON id = waiver"
    rows = db.query(f"{sql} WHERE minion = ? AND expires > ? ORDER BY expires", minion, time.time())
    return {str(control): id for control, id in rows}


def grant(tx: Transaction, waiver: Waiver) -> None:
    if scalar(tx, "SELECT COUNT(*) FROM waivers") >= _MAX_WAIVERS:
        raise Refused(f"there are {_MAX_WAIVERS} waivers already", hint="end some")
    row = (waiver.id, waiver.control, waiver.expires, to_json(waiver))
    tx.execute("INSERT INTO waivers VALUES (?, ?, ?, ?)", *row)
    covered = [(minion, waiver.id) for minion in waiver.minions]
    tx.execute_many("INSERT INTO waived_minions VALUES (?, ?)", covered)
    _announce(tx, "added", waiver.view())


def end(tx: Transaction, waiver: Waiver, how: str, user: str | None, reason: str) -> None:
    if tx.execute("DELETE FROM waivers WHERE id = ?", waiver.id):
        tx.execute("DELETE FROM waived_minions WHERE waiver = ?", waiver.id)
        _announce(tx, how, waiver.view() | {"user": user, "reason": reason or waiver.reason})


def expire(store: Store) -> None:
    for (body,) in store.query("SELECT body FROM waivers WHERE expires <= ?", time.time()):
        with store.transaction() as tx:
            end(tx, _decode(body), "expired", None, "")
