"""Cursors: named, stored positions in the log. Each has one owner at a time."""

from typing import NamedTuple

from sentinel.core.store.connection import Reader
from sentinel.core.store.database import Store, Transaction
from sentinel.model.errors import Halt


class CursorTaken(Halt):
    """Another master has claimed the cursor."""

    restart = True


def topic(name: str) -> str:
    """The store topic that is notified when that cursor moves."""
    return f"cursor {name}"


class Cursor(NamedTuple):
    """A claimed cursor. `token` changes with each claim, so an earlier owner cannot move it."""

    name: str
    position: int
    token: int

    def advance(self, tx: Transaction, start: int, end: int) -> bool:
        """Move the cursor. Return False if it is not at `start`, as after an unconfirmed commit."""
        sql = "UPDATE cursors SET position = ? WHERE name = ? AND token = ? AND position = ?"
        tx.notify(topic(self.name))
        return bool(tx.execute(sql, end, self.name, self.token, start))

    def stored(self, db: Reader) -> int:
        sql = "SELECT position FROM cursors WHERE name = ? AND token = ?"
        if not (rows := db.query(sql, self.name, self.token)):
            raise CursorTaken(f"another master has taken over the store's {self.name} cursor")
        return int(rows[0][0])


def claim(store: Store, name: str) -> Cursor:
    """Take over a cursor; a new one starts at the oldest event."""
    with store.transaction() as tx:
        tx.execute(
            "INSERT INTO cursors VALUES (?, 0, 1) "
            "ON CONFLICT (name) DO UPDATE SET token = cursors.token + 1",
            name,
        )
        ((position, token),) = tx.query("SELECT position, token FROM cursors WHERE name = ?", name)
    return Cursor(name, position, token)
