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
#: SQL files in order, by the format that each leads to. The first is the oldest released format.
Migrations = dict[int, Path]


class Outdated(SentinelError):
    """The store has an earlier format, and must be copied before it is migrated."""

    def __init__(self, name: str, format: int, needed: int) -> None:
        super().__init__(
            f"{name} has format {format}, and Sentinel {__version__} needs {needed}",
            hint="start or restart its daemon, which migrates it; nothing was changed",
        )
        self.format = format


def store_file(paths: Paths) -> Path:
    return paths.state / "store.db"


def migrations_of(role: Role) -> Migrations:
    paths = sorted((MIGRATIONS / role).glob("*.sql"))
    migrations = {int(path.name[:3]): path for path in paths}
    assert len(migrations) == len(paths), f"two of the {role}'s migrations have the same number"
    return migrations


def up_to(migrations: Migrations, format: int, store_name: str) -> Migrations:
    """The migrations that a store of this format has had. An unknown format is refused."""
    if format > max(migrations):
        raise SentinelError(
            f"a later release has migrated {store_name} to format {format}, "
            f"and Sentinel {__version__} reads up to {max(migrations)}",
            hint="upgrade Sentinel, or go back as docs/operate/upgrading.md says; "
            "nothing was changed",
        )
    if format and format not in migrations:
        message = f"{store_name} has format {format}, which no release of Sentinel wrote"
        raise SentinelError(message, hint="restore a backup; nothing was changed")
    return {number: path for number, path in migrations.items() if number <= format}


def open_unmigrated(path: Path) -> Store:
    return Store(partial(SqliteConnection, path), str(path))


def open_sqlite(path: Path, role: Role, copied: int = 0) -> Store:
    return migrate_or_close(open_unmigrated(path), role, copied)


def migrate_or_close(store: Store, role: Role, copied: int = 0) -> Store:
    try:
        migrate(store, migrations_of(role), copied)
    except BaseException:
        store.close()
        raise
    return store


def migrate(store: Store, migrations: Migrations, copied: int = 0) -> None:
    """Apply the missing migrations in one transaction. A current store is only read.

    An existing store is migrated only from the format `copied`, which the caller has backed up.
    """
    try:
        version = format_of(store)
    except StoreError:
        version = 0  # A new store; any other trouble shows again below.
    if _unapplied(store.name, version, migrations, copied):
        with store.transaction() as tx:
            tx.define(
                "CREATE TABLE IF NOT EXISTS counters "
                "(name TEXT PRIMARY KEY, value INTEGER NOT NULL)"
            )
            if missing := _unapplied(store.name, format_of(tx), migrations, copied):
                for step in missing:
                    for statement in step.read_text().split(";\n")[:-1]:
                        tx.define(statement)
                set_counter(tx, "format", max(migrations))
                if copied:
                    store.expel_masters(tx)
    store.require_format(max(migrations))


def _unapplied(store_name: str, format: int, migrations: Migrations, copied: int) -> list[Path]:
    applied = up_to(migrations, format, store_name)
    if format not in (0, copied, max(migrations)):
        raise Outdated(store_name, format, max(migrations))
    return [path for number, path in migrations.items() if number not in applied]


def format_of(db: Reader) -> int:
    return counter(db, "format")


def counter(db: Reader, name: str) -> int:
    return int(scalar(db, "SELECT value FROM counters WHERE name = ?", name, default=0))


def set_counter(tx: Transaction, name: str, value: int) -> None:
    tx.upsert("counters", {"name": name}, value=value)
