"""Transactions that share commits, and notices of what they changed."""

import contextlib
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from sentinel.core.store.connection import Connection, Notices, Row, StoreError
from sentinel.core.workers import STOP_GRACE, Workers

if TYPE_CHECKING:
    from sentinel.core.store.heartbeat import MasterHeartbeat

#: At most this many transactions share a commit, which bounds how long the first one waits.
MAX_GROUP = 64
_TIMED_COMMITS = 32

Item = TypeVar("Item")
#: A listener gets the keys that changed, or None if any may have.
Listener = Callable[[set[str] | None], object]
Refresher = Callable[["Transaction", set[str] | None], None]


@cache
def _upsert_sql(table: str, key: tuple[str, ...], others: tuple[str, ...]) -> str:
    columns, updates = key + others, ", ".join(f"{name} = excluded.{name}" for name in others)
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({','.join('?' * len(columns))}) "
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
    )


class Transaction:
    """What a `with store.transaction()` block reads and writes through."""

    def __init__(self, connection: Connection, sealing_key: bytes) -> None:
        self.sealing_key = sealing_key
        self.query = connection.query
        self.execute = connection.execute
        self.execute_many = connection.execute_many
        self.insert_many = connection.insert_many
        self.define = connection.define
        self.notices: defaultdict[str, set[str]] = defaultdict(set)
        self.committed: list[Callable[[], object]] = []
        self._deferred: dict[Callable[[Transaction, list[Any]], None], list[Any]]
        self._deferred = defaultdict(list)

    def upsert(self, table: str, primary_key: dict[str, object], /, **others: object) -> None:
        """Insert a row, or update the `others` of the row with that primary key."""
        sql = _upsert_sql(table, tuple(primary_key), tuple(others))
        self.execute(sql, *primary_key.values(), *others.values())

    def defer(self, write: Callable[["Transaction", list[Item]], None], item: Item) -> None:
        """Gather items for one call of `write` at the end; many rows at once cost far less."""
        self._deferred[write].append(item)

    def flush(self) -> None:
        """Write what was deferred, for a query that must see it."""
        while self._deferred:
            write = next(iter(self._deferred))
            write(self, self._deferred.pop(write))

    def notify(self, topic: str, key: str = "") -> None:
        """Tell the topic's listeners, once this is committed."""
        self.notices[topic].add(key)

    def on_commit(self, action: Callable[[], object]) -> None:
        """Keep memory in step with the store: actions run in commit order and must not fail."""
        self.committed.append(action)


class _CommitGroup:
    """Transactions that one commit will make durable."""

    def __init__(self) -> None:
        self.members: list[Transaction] = []
        self.done = threading.Event()
        self.error: StoreError | None = None


class Store:
    """A database with one writer and a pool of readers. Its threads share it."""

    #: How many unused readers stay open. Each has a cache of its own.
    _idle_readers = 3

    def __init__(self, connect: Callable[[], Connection], name: str) -> None:
        self.name = name
        #: Encrypts values that a copy of the store must not reveal. A master sets a stored key.
        self.sealing_key = os.urandom(32)
        self._commit_times: deque[float] = deque([0], _TIMED_COMMITS)
        self._connect = connect
        self._writer = connect()
        self._readers: list[Connection] = []
        self._write_lock = threading.Lock()
        #: A counter that needs no lock, since `append` and `pop` are atomic.
        self._waiting_writers: list[None] = []
        self._group: _CommitGroup | None = None
        self._transactions = 0
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        self._listeners_lock = threading.Lock()
        self._refreshers: list[tuple[str, Refresher]] = []

    def query(self, sql: str, *params: object) -> list[Row]:
        """Read what is committed, without waiting for a writer."""
        try:
            reader = self._readers.pop()
        except IndexError:
            reader = self._connect()
        try:
            rows = reader.query(sql, *params)
        except BaseException:
            reader.close()
            raise
        if len(self._readers) < self._idle_readers:
            self._readers.append(reader)
        else:
            reader.close()
        return rows

    @contextlib.contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """All or nothing, and durable when the block ends.

        A lone transaction commits at once. One that others are waiting behind leaves the commit
        to the last of them, so a burst pays for one disk flush.
        """
        self._waiting_writers.append(None)
        with self._write_lock:
            self._waiting_writers.pop()
            self._transactions += 1
            group = self._group or self._begin()
            try:
                with self._rollback_on_error(group):
                    tx = Transaction(self._writer, self.sealing_key)
                    yield tx
                    tx.flush()
                group.members.append(tx)
            finally:
                if self._group and (not self._waiting_writers or len(group.members) >= MAX_GROUP):
                    self._commit(group)
        group.done.wait()
        if group.error:
            raise type(group.error)(group.error.message, hint=group.error.hint)

    def has_progress(self, seconds: float) -> bool:
        """False if one transaction holds the write lock for this long."""
        before = self._transactions
        if is_free := self._write_lock.acquire(timeout=seconds):
            self._write_lock.release()
        return is_free or self._transactions != before

    @property
    def commit_seconds(self) -> float:
        """What a commit takes however little it holds: the lower quartile of the latest ones."""
        times = sorted(self._commit_times)
        return times[len(times) // 4]

    def delete_where(self, table: str, condition: str, *params: object) -> None:
        """Delete rows. It takes the write lock only if there are any."""
        if self.query(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", *params):
            with self.transaction() as tx:
                tx.execute(f"DELETE FROM {table} WHERE {condition}", *params)

    def _begin(self) -> _CommitGroup:
        self._writer.begin()
        self._group = _CommitGroup()
        return self._group

    @contextlib.contextmanager
    def _rollback_on_error(self, group: _CommitGroup) -> Iterator[None]:
        """Take back one member's work if it fails, and leave the others' alone."""
        try:
            if group.members:
                self._writer.execute("SAVEPOINT member")
            yield
        except BaseException as error:
            # After its own error the database may have rolled everything back already.
            if isinstance(error, StoreError):
                self._abandon(group, error)
            elif not group.members:
                self._abandon(group, None)
            else:
                try:
                    self._writer.execute("ROLLBACK TO member")
                except StoreError as failure:
                    self._abandon(group, failure)
            raise

    def _abandon(self, group: _CommitGroup, error: StoreError | None) -> None:
        self._writer.rollback()
        self._group, group.error = None, error
        group.done.set()

    def _commit(self, group: _CommitGroup) -> None:
        notices: defaultdict[str, set[str]] = defaultdict(set)
        for member in group.members:
            for topic, keys in member.notices.items():
                notices[topic] |= keys
        began = time.monotonic()
        try:
            self._writer.commit(notices)
        except StoreError as error:
            self._abandon(group, error)
            return
        self._commit_times.append(time.monotonic() - began)
        self._group = None
        try:
            for member in group.members:
                for action in member.committed:
                    action()
            self._call_listeners(notices)
        finally:
            group.done.set()

    def _call_listeners(self, notices: Notices) -> None:
        for topic, keys in notices.items():
            for listener in self._listeners.get(topic, ()):
                listener(keys)

    def listen(self, topic: str, listener: Listener) -> Callable[[], None]:
        """Call `listener` after each commit that notifies `topic`; returns the way to stop.

        It runs inside the write lock, so it must be quick and must not write.
        """

        def stop() -> None:
            with self._listeners_lock:
                remaining = (other for other in self._listeners[topic] if other is not listener)
                self._listeners[topic] = tuple(remaining)

        with self._listeners_lock:
            self._listeners[topic] = (*self._listeners.get(topic, ()), listener)
        return stop

    def on_external_change(self, topic: str, refresh: Refresher) -> None:
        """Call `refresh` after another process commits on `topic`, or may have done so unseen."""
        self._refreshers.append((topic, refresh))

    def open_heartbeat(self) -> "MasterHeartbeat | None":
        """The heartbeat of a store that several masters can share, or None."""
        return None

    def expel_masters(self, tx: Transaction) -> None:
        """Make every master on this store start again, once `tx` is committed."""

    def require_format(self, format: int) -> None:
        """Refuse all writes once another host has migrated the store from this format."""

    def require_membership(self) -> None:
        """Raise if this master was expelled. Call it before acting outside of a transaction."""

    def watch(self, workers: Workers) -> None:
        """Start to follow other processes' commits, if the store can have any."""

    def reset_sequences(self, tx: Transaction) -> None:
        """Call it after inserting rows that bring their own sequence numbers."""

    def close(self) -> None:
        # A writer may be waiting for a database that does not answer.
        if self._write_lock.acquire(timeout=STOP_GRACE):
            while self._readers:
                self._readers.pop().close()
            self._writer.close()
            self._write_lock.release()
