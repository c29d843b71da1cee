"""Restores a backup into empty folders, completely or not at all. The master starts paused."""

import os
import shutil
import tarfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec.structs import replace

from sentinel.control.access import revocations
from sentinel.control.audit.entries import record
from sentinel.core.atomic_write import move_into_place, replace_file
from sentinel.core.config.loader import load_master
from sentinel.core.config.setting_kinds import SQLITE
from sentinel.core.config.settings import MasterConfig
from sentinel.core.config.startup_checks import RESTORING
from sentinel.core.files import locked, private_dir
from sentinel.core.store.location import open_postgres, store_url
from sentinel.core.store.schema import (
    format_of,
    migrate,
    migrations_of,
    open_sqlite,
    open_unmigrated,
    store_file,
)
from sentinel.core.store.transfer import is_used, tables_of, transfer
from sentinel.master.backup import access, archive
from sentinel.master.backup.archive import Manifest
from sentinel.master.operations.offline import perform_offline
from sentinel.model.errors import Invalid
from sentinel.model.values import Data


def require_empty(folder: Path) -> None:
    """Raise if the folder holds any file. Empty subfolders are allowed."""
    if folder.is_file() or any(not path.is_dir() for path in folder.rglob("*")):
        raise Invalid(f"{folder} is not empty", hint="stop the master, and move that folder aside")


def _prepare_folder(folder: Path, undo: ExitStack) -> None:
    require_empty(folder)
    if missing := [path for path in (folder, *folder.parents) if not path.exists()]:
        undo.callback(shutil.rmtree, missing[-1], ignore_errors=True)
        private_dir(folder)
    else:
        undo.callback(_delete_contents, folder)


def _delete_contents(folder: Path) -> None:
    for path in folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _pause_rules(staged: MasterConfig, manifest: Manifest) -> Data:
    """Pause the rules in the staged copy, so that no master can ever find this store unpaused."""
    reason = f"restored from the backup of {manifest.taken}"
    (pause,) = perform_offline(staged, "rules.pause", reason=reason)
    (keys,) = perform_offline(staged, "key.list")
    with closing(open_sqlite(store_file(staged.paths), "master")) as db, db.transaction() as tx:
        record(tx, "backup.restored", {"taken": manifest.taken}, user=pause["user"])
    accepted = [key["minion"] for key in keys["keys"] if key["state"] == "accepted"]
    return {"taken": manifest.taken, "master_finger": keys["master"], "accepted": accepted}


def _install_store(config: MasterConfig, copy: Path) -> str:
    if (url := store_url(config)) == SQLITE:
        move_into_place(copy, store_file(config.paths))
        return str(store_file(config.paths))
    with closing(open_sqlite(copy, "master")) as source, closing(open_postgres(url)) as target:
        if is_used(target):
            hint = "pass --store with the URL of an empty database, or --store sqlite"
            raise Invalid(f"{target.name} is not empty", hint=hint)
        transfer(tables_of(source), source, target)
    return target.name


def restore(
    tar: tarfile.TarFile,
    manifest: Manifest,
    folder: Path,
    adjust: Callable[[MasterConfig], None],
    source: access.RevocationSource,
) -> Data:
    """`adjust` may change the settings once they are in place."""
    with ExitStack() as undo:
        _prepare_folder(folder, undo)
        # If the restore crashes, this marker keeps a master from starting.
        replace_file(marker := folder / RESTORING, os.fsencode(f"{folder}\n"))
        archive.extract(tar, archive.CONFIG, folder)
        adjust(load_master(folder))
        paths = (config := load_master(folder)).paths
        for each in (paths.keys.parent, paths.state):
            _prepare_folder(each, undo)
        replace_file(marker, os.fsencode(f"{folder}\n{paths.keys.parent}\n{paths.state}\n"))
        with locked(paths.state, timeout=0, holder="a master"):
            archive.extract(tar, archive.KEYS, paths.keys.parent)
            archive.extract(tar, archive.STATE, paths.state)
            staging = paths._replace(state=private_dir(paths.state / "restoring/master"))
            archive.extract(tar, archive.STORE, store_file(staging))
            with closing(open_unmigrated(store_file(staging))) as db:
                migrate(db, migrations_of("master"), copied=format_of(db))
                with db.transaction() as tx:
                    report = access.apply_revocations(tx, revocations.file_of(paths), source)
            staged = config._replace(settings=replace(config.settings, store=SQLITE), paths=staging)
            report |= _pause_rules(staged, manifest)
            report["store"] = _install_store(config, store_file(staging))
            undo.pop_all()
            shutil.rmtree(staging.state.parent)
        marker.unlink()
    return report
