"""Opens a store and brings it up to date from the numbered files in `migrations/`."""

from functools import partial
from pathlib import Path

from sentinel import __version__
from sentinel.core.config.settings import Paths, Role
from sentinel.core.store.connection import Reader, StoreError, scalar
from sentinel.core.store.database import Store, Transaction
from sentinel.core.store.sqlite import SqliteConnection
from sentinel.model.errors import SentinelError

MIGRATIONS = Path(__file__).with_name("migrations")


class Outdated(SentinelError):
    """The store has an earlier format, and there is no copy to go back to."""

    def __init__(self, name: str, format: int, needed: int) -> None:
        super().__init__(
            f"{name} has format {format}, and Sentinel {__version__} needs {needed}",
            hint="start or restart its daemon, which migrates it; nothing was changed",
        )
        self.format = format


def store_file(paths: Paths) -> Path:
    return paths.state / "store.db"


def steps_of(role: Role) -> list[Path]:
    return sorted((MIGRATIONS / role).glob("*.sql"))


def sqlite_as_it_is(path: Path) -> Store:
    return Store(partial(SqliteConnection, path), str(path))


def open_sqlite(path: Path, role: Role, copied: int = 0) -> Store:
    return migrated(sqlite_as_it_is(path), role, copied)


def migrated(store: Store, role: Role, copied: int = 0) -> Store:
    try:
        migrate(store, steps_of(role), copied)
    except BaseException:
        store.close()
        raise
    return store


def migrate(store: Store, steps: list[Path], copied: int = 0) -> None:
    """Apply the missing steps in one transaction. A current store is only read.

    One that is not new is migrated only from the format `copied`, of which the caller has a copy.
    """
    try:
        version = format_of(store)
    except StoreError:
        version = 0  # A new store; any other trouble shows again below.
    if _lacking(store.name, version, steps, copied):
        with store.transaction() as tx:
            tx.define(
                "CREATE TABLE IF NOT EXISTS counters "
                "(name TEXT PRIMARY KEY, value INTEGER NOT NULL)"
            )
            if lacking := _lacking(store.name, format_of(tx), steps, copied):
                for step in lacking:
                    for statement in step.read_text().split(";\n")[:-1]:
                        tx.define(statement)
                set_counter(tx, "format", len(steps))
                if copied:
                    store.expel_masters(tx)
    store.keep_to_format(len(steps))


def _lacking(name: str, version: int, steps: list[Path], copied: int) -> list[Path]:
    require_readable(name, version, steps)
    if version not in (0, copied, len(steps)):
        raise Outdated(name, version, len(steps))
    return steps[version:]


def require_readable(name: str, version: int, steps: list[Path]) -> None:
    if version > len(steps):
        raise SentinelError(
            f"a later release has migrated {name} to format {version}, "
            f"and Sentinel {__version__} reads up to {len(steps)}",
            hint="upgrade Sentinel, or go back as docs/upgrading.md says; nothing was changed",
        )


def format_of(db: Reader) -> int:
    return counter(db, "format")


def counter(db: Reader, name: str) -> int:
    return int(scalar(db, "SELECT value FROM counters WHERE name = ?", name, default=0))


def set_counter(tx: Transaction, name: str, value: int) -> None:
    tx.execute(
        "INSERT INTO counters VALUES (?, ?) "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value",
        name,
        value,
    )
