"""Packs a master into an archive, whether or not it is running."""

import contextlib
import shutil
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sentinel import __version__
from sentinel.core.config.setting_kinds import SQLITE
from sentinel.core.config.settings import MasterConfig
from sentinel.core.files import locked, private_dir
from sentinel.core.store.location import store_url
from sentinel.core.store.schema import store_file
from sentinel.core.store.snapshot import snapshot
from sentinel.core.store.upgrade import copies_folder
from sentinel.master.backup import archive
from sentinel.master.backup.archive import Manifest, real
from sentinel.model.errors import Invalid
from sentinel.model.units import format_time


class Packed(NamedTuple):
    plain: BinaryIO
    manifest: Manifest
    #: Files that a restore will need, but that are not in the archive.
    left_out: list[Path]


@contextlib.contextmanager
def _scratch(config: MasterConfig) -> Iterator[Path]:
    """A private folder beside the store. The next backup removes what a killed one left there."""
    home = config.paths.beside_state("backup")
    with locked(home, timeout=0, holder="a backup"):
        shutil.rmtree(folder := home / "scratch", ignore_errors=True)
        try:
            yield private_dir(folder)
        finally:
            shutil.rmtree(folder)


def _roots_elsewhere(config: MasterConfig) -> Iterator[Path]:
    for setting in (config.settings.file_roots, config.settings.pillar_roots):
        for roots in config.paths.roots(setting).values():
            yield from (
                root
                for root in roots
                if ".." in root.parts or not root.is_relative_to(config.paths.config)
            )


@contextlib.contextmanager
def packed(config: MasterConfig, own_files: list[Path]) -> Iterator[Packed]:
    """Yield the unencrypted archive. `own_files`, such as the passphrase file, are left out."""
    paths = config.paths
    if not (paths.keys.is_dir() and paths.state.is_dir()):
        raise Invalid(f"no master has run with {paths.config}", hint="pass the same -c DIR as it")
    manifest = Manifest(archive.FORMAT, __version__, format_time(time.time()))
    trees = {archive.CONFIG: paths.config, archive.KEYS: paths.keys.parent}
    trees[archive.STATE] = paths.state
    store, url = store_file(paths), store_url(config)
    excluded = [*trees.values(), paths.state.parent, paths.run.parent, paths.state / "cache"]
    skip = set(map(real, (*excluded, copies_folder(store), *own_files)))
    skip |= {real(Path(f"{store}{end}")) for end in ("", "-wal", "-shm", "-journal", ".migrated")}
    with _scratch(config) as scratch, tempfile.TemporaryFile(dir=scratch) as plain:
        # The store comes first: a key that it refers to is then on the disk already.
        snapshot(store if url == SQLITE else url, copy := scratch / archive.STORE)
        copy.chmod(0o600)
        left_out = list(_roots_elsewhere(config))
        with tarfile.open(fileobj=plain, mode="w:gz", compresslevel=1, dereference=True) as tar:
            archive.add_manifest(tar, manifest)
            for name, folder in trees.items():
                # A rotation changes several keys under this lock.
                with locked(paths.keys) if name == archive.KEYS else contextlib.nullcontext():
                    left_out += archive.add_tree(tar, name, folder, skip - {real(folder)})
            tar.add(copy, archive.STORE)
        copy.unlink()
        plain.seek(0)
        yield Packed(plain, manifest, left_out)
