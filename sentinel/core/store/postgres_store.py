"""The store on PostgreSQL, which other processes write to and which can be unreachable."""

import select
from functools import partial

import msgspec
import psycopg

from sentinel.core.store.connection import Notices, Row, StoreUnavailable
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.heartbeat import MasterHeartbeat
from sentinel.core.store.postgres import CHANNEL, PostgresConnection, Server
from sentinel.core.wakeup import Wakeup
from sentinel.core.workers import Workers

_decode_notices = msgspec.json.Decoder(dict[str, set[str] | None]).decode
#: How often the writer's connection is checked. That costs no query.
_CHECK_INTERVAL_MS = 500


class PostgresStore(Store):
    """Passes other processes' notices on to listeners, and catches up after an outage."""

    _writer: PostgresConnection
    #: A new connection costs the server a process, and has no prepared statements.
    _idle_readers = 10

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        super().__init__(partial(PostgresConnection, self._server), self._server.name)

    def open_heartbeat(self) -> MasterHeartbeat:
        return MasterHeartbeat(self._server)

    def expel_masters(self, tx: Transaction) -> None:
        tx.execute("DELETE FROM masters")

    def require_format(self, format: int) -> None:
        self._server.format = format

    def require_membership(self) -> None:
        server = self._server
        if server.is_member and not self.query("SELECT 1 FROM masters WHERE id = ?", server.id):
            raise server.expelled()

    def watch(self, workers: Workers) -> None:
        wakeup = Wakeup()
        workers.repeat("store", partial(self._follow_notices, workers, wakeup), wakeup.signal)

    def _follow_notices(self, workers: Workers, wakeup: Wakeup) -> None:
        """Pass on other processes' notices, until the connection breaks."""
        with self._server.connect() as db, self._server.translating(db):
            db.execute(f"LISTEN {CHANNEL}".encode())
            poller, reconnects = select.poll(), -1
            poller.register(db, select.POLLIN)
            poller.register(wakeup, select.POLLIN)
            while not workers.stopping.is_set():
                if self._writer.is_broken() or self._writer.reconnects != reconnects:
                    reconnects = self._catch_up()
                poller.poll(_CHECK_INTERVAL_MS)
                self._receive_notices(db)

    def _receive_notices(self, db: psycopg.Connection[Row]) -> None:
        for notice in db.notifies(timeout=0):
            if notice.pid != self._writer.backend_pid:
                try:
                    self._apply_notices(_decode_notices(notice.payload))
                except msgspec.DecodeError:
                    self._catch_up()
        if db.closed:
            raise StoreUnavailable(f"{self.name}: the connection was closed")

    def _apply_notices(self, notices: Notices) -> None:
        if stale := [(topic, refresh) for topic, refresh in self._refreshers if topic in notices]:
            with self.transaction() as tx:
                for topic, refresh in stale:
                    refresh(tx, notices[topic])
        self._call_listeners(notices)

    def _catch_up(self) -> int:
        """Catch up after a broken connection, during which notices may have been missed.

        A commit whose answer was lost may still take effect. Taking the writers' lock waits for
        that; then every listener reads again.
        """
        with self.transaction() as tx:
            reconnects = self._writer.reconnects
            for _, refresh in self._refreshers:
                refresh(tx, None)
        self._call_listeners(dict.fromkeys(self._listeners))
        return reconnects

    def reset_sequences(self, tx: Transaction) -> None:
        identity_columns = (
            "SELECT table_name, column_name FROM information_schema.columns "
            "WHERE is_identity = 'YES' AND table_schema = current_schema()"
        )
        for table, column in tx.query(identity_columns):
            sequence = f"pg_get_serial_sequence('{table}', '{column}')"
            tx.query(f"SELECT setval({sequence}, MAX({column})) FROM {table}")
