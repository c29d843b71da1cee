"""`store migrate`: moves a stopped master between SQLite and PostgreSQL."""

from contextlib import closing

from sentinel.cli.command import Command
from sentinel.core.atomic_write import replace_file
from sentinel.core.config.loader import load_master, settings_files
from sentinel.core.config.setting_kinds import SQLITE, parse_store
from sentinel.core.config.settings import MasterConfig
from sentinel.core.config.yamlfile import read_mapping
from sentinel.core.files import Locked, locked
from sentinel.core.store.location import moved_file, open_postgres, store_url
from sentinel.core.store.schema import store_file
from sentinel.core.store.transfer import is_used, tables_of, transfer
from sentinel.core.store.upgrade import open_upgraded
from sentinel.model.errors import Invalid
from sentinel.model.values import Data, to_json

#: Written when the destination is given on the command line.
_SETTING_FILE = "master.d/store.conf"


def migrate(command: Command) -> int:
    command.option(
        "--to", metavar="URL", help="postgresql://..., or sqlite; by default, the `store` setting"
    )
    args, config = command.parse(), load_master(command.folder)
    configured = store_url(config)
    wanted = parse_store(args.to) if args.to else configured
    if configured == wanted == SQLITE:
        raise Invalid(
            "there is nowhere to migrate to", hint="set `store`, or pass --to postgresql://..."
        )
    if wanted != configured:
        require_free_setting(config)
    try:
        with locked(config.paths.state, timeout=0):
            if wanted == SQLITE:
                report = _to_sqlite(config, configured)
            else:
                report = _to_postgres(config, wanted, switch=wanted != configured)
    except Locked:
        raise Invalid("the master is running", hint="stop it; minions keep their events") from None
    counts = ", ".join(f"{rows:,} {table}" for table, rows in report["rows"].items())
    lines = [f"Moved to {report['store']}: {counts}.", "Start the master again."]
    return command.show(report, lines)


def require_free_setting(config: MasterConfig) -> None:
    own = config.paths.config / _SETTING_FILE
    for path in settings_files(config.paths.config, "master"):
        for key, at in read_mapping(path).places.items():
            # Only a drop-in that is read later could override the one that is written here.
            later = path.parent == own.parent and path > own
            if (later and key.lower() == "store") or (path == own and key != "store"):
                raise Invalid(f"{_SETTING_FILE} cannot be written beside this", at=at)


def switch_store(config: MasterConfig, url: str) -> None:
    replace_file(config.paths.config / _SETTING_FILE, f"store: {to_json(url)}\n".encode())


def _to_postgres(config: MasterConfig, url: str, *, switch: bool) -> Data:
    if not (file := store_file(config.paths)).exists():
        done = moved_file(config).exists()
        raise Invalid(f"there is no {file}", hint="it has been migrated already" if done else None)
    with (
        closing(open_upgraded(file, "master")) as source,
        closing(open_postgres(url)) as destination,
    ):
        rows = transfer(tables_of(source), source, destination)
    if switch:
        switch_store(config, url)
    file.replace(moved_file(config))
    return {"store": destination.name, "rows": rows}


def _to_sqlite(config: MasterConfig, url: str) -> Data:
    with closing(open_postgres(url)) as source:
        # Only here, since it loads the PostgreSQL extra.
        from sentinel.core.store.heartbeat import has_connected_master

        if has_connected_master(source):
            hint = "stop them all; minions keep their events"
            raise Invalid(f"another master is running on {source.name}", hint=hint)
        if not is_used(source):
            raise Invalid(f"{source.name} is empty")
        with closing(open_upgraded(store_file(config.paths), "master")) as destination:
            rows = transfer(tables_of(destination), source, destination)
    switch_store(config, SQLITE)
    return {"store": destination.name, "rows": rows}
