"""A store of an earlier format: it is copied, and then migrated whole or not at all."""

import hashlib
import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from pyrage import x25519

from sentinel.cli.main import main
from sentinel.core.config.loader import load_master
from sentinel.core.store.connection import Expelled, UpgradeCopyFailed
from sentinel.core.store.location import open_master_store
from sentinel.core.store.postgres_store import PostgresStore
from sentinel.core.store.recovery import salvage
from sentinel.core.store.schema import (
    MIGRATIONS,
    Outdated,
    format_of,
    migrate,
    migrations_of,
    open_sqlite,
    open_unmigrated,
    store_file,
)
from sentinel.core.store.upgrade import copies_folder, open_upgraded
from sentinel.model.errors import SentinelError

from support.site import write

pytestmark = pytest.mark.empty_database

STEPS = migrations_of("master")
FIRST = min(STEPS)
KEY = ("00" * 32, "web1", "accepted")
#: Kills itself on reaching a function, as a power cut would.
CRASH = """
import os, pathlib, sys
from sentinel.core.config.loader import load_master
from sentinel.core.store.location import open_master_store
sys.setprofile(lambda at, *_: at.f_code.co_qualname == sys.argv[2] and os.kill(os.getpid(), 9))
open_master_store(load_master(pathlib.Path(sys.argv[1])), to_serve=True)
"""


def test_no_released_migration_is_edited_and_none_is_put_before_one():
    lines = Path(__file__).with_name("released-migrations").read_text().splitlines()
    for digest, name in map(str.split, lines):
        found = hashlib.sha256((MIGRATIONS / name).read_bytes()).hexdigest()
        assert found == digest, f"users have applied {name}; add a new migration instead"
    for steps in (STEPS, migrations_of("minion")):
        assert list(steps) == list(range(min(steps), max(steps) + 1))
        assert all(step.read_text().endswith(";\n") for step in steps.values())


@pytest.fixture
def config(store_url, tmp_path):
    write(tmp_path / "etc/master", f"store: '{store_url}'")
    return load_master(tmp_path / "etc")


@pytest.fixture
def old(config, store_url, cleanup):
    """The store as the first format had it."""
    is_file = store_url == "sqlite"
    store = open_unmigrated(store_file(config.paths)) if is_file else PostgresStore(store_url)
    migrate(cleanup.enter_context(closing(store)), {FIRST: STEPS[FIRST]})
    with store.transaction() as tx:
        tx.execute("INSERT INTO keys (public, minion, state) VALUES (?, ?, ?)", *KEY)
    return store


def held(store):
    return format_of(store), store.query("SELECT public, minion, state FROM keys")


def upgrade(config):
    open_master_store(config, to_serve=True).close()
    (copy,) = copies_folder(store_file(config.paths)).iterdir()
    assert copy.stat().st_mode & 0o777 == 0o600
    with closing(open_unmigrated(copy)) as store:
        return held(store)


def test_a_crash_loses_nothing_and_only_the_last_copy_is_kept(config, old):
    write(copies_folder(store_file(config.paths)) / "store.db", "from the upgrade before")
    # With the copy written but not in place; and with every step applied but not committed.
    for function in ("Path.replace", f"{type(old).__name__}.expel_masters"):
        argv = (sys.executable, "-c", CRASH, config.paths.config, function)
        done = subprocess.run(argv, check=False)
        assert (done.returncode, held(old)) == (-signal.SIGKILL, (FIRST, [KEY]))
    assert upgrade(config) == (FIRST, [KEY])
    assert held(old) == (max(STEPS), [KEY])


def test_nothing_is_migrated_without_a_copy_or_in_part(config, old, tmp_path):
    with pytest.raises(Outdated):
        migrate(old, STEPS)
    (obstacle := copies_folder(store_file(config.paths)) / "store.db").mkdir(parents=True)
    with pytest.raises(UpgradeCopyFailed, match="Is a directory"):
        upgrade(config)
    assert list(obstacle.parent.iterdir()) == [obstacle]
    with pytest.raises(SentinelError, match="syntax error"):
        migrate(old, STEPS | {999: write(tmp_path / "bad.sql", "NONSENSE;\n")}, copied=FIRST)
    assert held(old) == (FIRST, [KEY])
    obstacle.rmdir()
    upgrade(config)
    with pytest.raises(SentinelError, match="upgrade Sentinel"):
        migrate(old, {FIRST: STEPS[FIRST]})


def test_a_format_that_was_never_released_is_refused(old):
    with old.transaction() as tx:
        tx.execute("UPDATE counters SET value = 16 WHERE name = 'format'")
    with pytest.raises(SentinelError, match="no release of Sentinel wrote"):
        migrate(old, STEPS, copied=16)
    assert held(old) == (16, [KEY])


@pytest.mark.backend("postgres")
def test_what_opened_the_earlier_format_writes_no_more(config, old):
    upgrade(config)
    with pytest.raises(Expelled, match="has migrated"), old.transaction() as tx:
        tx.execute("DELETE FROM keys")
    assert held(old)[1] == [KEY]


def test_a_backup_of_an_earlier_format_is_restored(config, old, tmp_path):
    config.paths.keys.mkdir(parents=True)
    write(copies_folder(store_file(config.paths)) / "store.db", "not worth a backup")
    key, file, new = x25519.Identity.generate(), str(tmp_path / "backup.age"), tmp_path / "new"
    recipient, identity = str(key.to_public()), str(write(tmp_path / "key", str(key)))
    assert main(["-c", str(config.paths.config), "backup", file, "--recipient", recipient]) == 0
    assert (
        main(
            [
                "-c",
                str(new),
                "restore",
                file,
                "--identity",
                identity,
                "--store=sqlite",
                "--nothing-revoked",
            ]
        )
        == 0
    )
    assert held(old) == (FIRST, [KEY])
    with closing(open_sqlite(file := store_file(load_master(new).paths), "master")) as store:
        assert held(store) == (max(STEPS), [KEY])
    assert not copies_folder(file).exists()


def test_a_damaged_store_of_an_earlier_format_keeps_its_jobs(tmp_path):
    with closing(open_unmigrated(file := tmp_path / "store.db")) as store:
        migrate(store, {3: migrations_of("minion")[3]})
        with store.transaction() as tx:
            tx.execute("INSERT INTO inbox VALUES (1, 'j', 'reads', 'queued', 0, 0, '', 0, 0, NULL)")
            # The fourth format makes this table wider.
            tx.execute("INSERT INTO beacons (name) VALUES ('b')")
        ((page,),) = store.query("SELECT rootpage FROM sqlite_master WHERE name = 'releases'")
    with file.open("r+b") as damaged:
        os.pwrite(damaged.fileno(), b"\xff" * 4096, (page - 1) * 4096)
    assert salvage(file)
    with closing(open_upgraded(file, "minion")) as store:
        assert store.query("SELECT jid, own FROM inbox") == [("j", None)]
        assert store.query("SELECT name, refusal FROM beacons") == [("b", None)]
