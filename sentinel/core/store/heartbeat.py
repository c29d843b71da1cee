"""Finds out which masters on a PostgreSQL store are alive. The database decides, not a vote.

Each master increments a counter in its row of `masters`, and deletes the row of a master whose
counter has stopped. Every transaction first checks for its own master's row, so an expelled master
cannot write. Silence is measured in the observer's own heartbeats and not by a clock, so a stalled
database expels no one.
"""

import time
from typing import NamedTuple

from sentinel.core.store.connection import Reader, StoreError, StoreRewound
from sentinel.core.store.postgres import LOCK_ID, PostgresConnection, Server

#: A master is expelled when it has been silent for this many of another's beats.
MISSED_BEATS = 4

_CONNECTIONS = (
    f"pg_locks WHERE locktype = 'advisory' AND classid = {LOCK_ID} AND objsubid = 2 "
    "AND objid::bigint"
)
_BEAT = (
    "UPDATE masters SET beats = beats + 1, about = ? WHERE id = ? "
    "RETURNING beats, EXTRACT(EPOCH FROM statement_timestamp())::float8"
)
_LIST_MASTERS = f"SELECT id, beats, about, EXISTS (SELECT 1 FROM {_CONNECTIONS} = id) FROM masters"
#: A paused master may hold the writers' lock, so its connections go with its row.
_EXPEL = (
    "WITH gone AS (DELETE FROM masters WHERE id = ? AND beats = ? RETURNING id) "
    f"SELECT (SELECT COUNT(pg_terminate_backend(pid)) FROM {_CONNECTIONS} = id) FROM gone"
)


def has_connected_master(db: Reader) -> bool:
    """Whether a master on any host is connected."""
    return any(is_connected for *_, is_connected in db.query(_LIST_MASTERS))


class LiveMasters(NamedTuple):
    """The other masters that are alive, and those that were just expelled."""

    #: By id, what each of the other masters says about itself.
    others: dict[int, str]
    expelled: list[str]


class MasterHeartbeat:
    """One master's heartbeat, on its own connection. It never waits for the writers' lock."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.id = server.id
        self._db = PostgresConnection(server)
        self.close = self._db.close
        self._beats = 0
        #: When the last beat that reached the database was sent, by the monotonic clock.
        self.beaten = time.monotonic()
        #: Seconds by which this host's clock is ahead of the database's.
        self.clock_lead = 0.0
        #: Beats since the connection last broke. Until there are some, others may be reconnecting.
        self._beat_streak, self._reconnects = MISSED_BEATS, 0
        #: For each other master: its counter, and for how many beats that has not changed.
        self._seen: dict[int, tuple[int, int]] = {}

    def join(self, description: str) -> None:
        self._db.execute("INSERT INTO masters VALUES (?, 0, ?)", self.id, description)
        self._server.is_member = True

    def beat(self, description: str) -> None:
        sent, wall = time.monotonic(), time.time()
        try:
            rows = self._db.query(_BEAT, description, self.id)
        except StoreError:
            self._beat_streak, self._seen = 0, {}
            raise
        if not rows:
            raise self._server.expelled()
        if rows[0][0] <= self._beats:
            raise StoreRewound(f"{self._server.name} has gone back to an earlier state")
        if self._reconnects != self._db.reconnects:
            self._beat_streak, self._seen, self._reconnects = 0, {}, self._db.reconnects
        self._beats, self.beaten = rows[0][0], sent
        self._beat_streak += 1
        if time.monotonic() - sent < 1:
            self.clock_lead = round(wall - rows[0][1], 1)

    def list_live_masters(self) -> LiveMasters:
        """Call it once after each beat. It expels silent masters, and disconnected ones at once."""
        masters, seen = LiveMasters({}, []), {}
        for id, beats, description, is_connected in self._db.query(_LIST_MASTERS):
            if id == self.id:
                continue
            before, silence = self._seen.get(id, (None, 0))
            silence = silence + 1 if beats == before else 0
            seen[id] = beats, silence
            has_hung_up = not is_connected and self._beat_streak >= MISSED_BEATS
            if (silence >= MISSED_BEATS or has_hung_up) and self._db.query(_EXPEL, id, beats):
                masters.expelled.append(description)
            else:
                masters.others[id] = description
        self._seen = seen
        return masters
