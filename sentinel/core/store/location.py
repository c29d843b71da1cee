"""Opens the store that a master's settings name."""

import importlib.util
from contextlib import closing
from functools import partial
from pathlib import Path

from sentinel.core.config.schema import resolve_indirect
from sentinel.core.config.setting_kinds import SQLITE, parse_store
from sentinel.core.config.settings import MasterConfig
from sentinel.core.secrets.backends import secret_backends
from sentinel.core.store.database import Store
from sentinel.core.store.schema import Outdated, migrate_or_close, open_unmigrated, store_file
from sentinel.core.store.transfer import is_used
from sentinel.core.store.upgrade import open_upgraded, upgrade
from sentinel.model.errors import Invalid, Place, needs_extra, within


def store_url(config: MasterConfig) -> str:
    """Resolve the `store` setting. Only commands that need the store read its credential."""
    at = Place(str(config.paths.config / "master"))
    with within("store", at), secret_backends(config.paths, config.settings).resolving_secrets():
        url = parse_store(resolve_indirect(config.settings.store))
    if url != SQLITE:
        _require_driver()
    return str(url)


def _require_driver() -> None:
    if not importlib.util.find_spec("psycopg"):
        raise needs_extra("A PostgreSQL store", "postgres")


def open_postgres(url: str, copied: int = 0) -> Store:
    _require_driver()
    from sentinel.core.store.postgres_store import PostgresStore

    return migrate_or_close(PostgresStore(url), "master", copied)


def moved_file(config: MasterConfig) -> Path:
    """Where the SQLite store is kept once it has been moved to PostgreSQL."""
    return store_file(config.paths).with_suffix(".db.migrated")


def open_master_store(config: MasterConfig, *, to_serve: bool = False) -> Store:
    """Open the master's store.

    An empty one is refused while the data is in the other kind, or the fleet would be forgotten.
    Migrating PostgreSQL stops the masters on other hosts, so only a starting master (`to_serve`)
    does it.
    """
    url, file = store_url(config), store_file(config.paths)
    if url == SQLITE:
        if not file.exists() and moved_file(config).exists():
            raise Invalid(
                "this master's store was moved to PostgreSQL, but `store` is not set",
                hint=f"set it again, or delete {moved_file(config)} to start afresh",
            )
        return open_upgraded(file, "master")
    try:
        store = open_postgres(url)
    except Outdated as outdated:
        if not to_serve:
            raise
        store = upgrade(url, outdated.format, file, partial(open_postgres, url))
    try:
        if file.exists() and not is_used(store):
            with closing(open_unmigrated(file)) as sqlite_store:
                if is_used(sqlite_store):
                    raise Invalid(
                        f"{store.name} is empty, and this master's data is in {file}",
                        hint="run `sentinel store migrate`, or delete that file to start afresh",
                    )
    except BaseException:
        store.close()
        raise
    return store
